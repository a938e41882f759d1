"""Times each feature through each interface, on a small input and on one 100 times as large.

A row has the seconds and the peak memory on the large input, how the time grew, and its ratio to a
peer where there is one. The worst ratio comes first. The tables are drawn from `--seed`. A call in
Python counts the memory that it adds, and a program all of its own. It needs Linux, a C compiler,
`cargo build --release` and `pip install . pandas onnxruntime`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from bracket_engine import (
    BudgetClassifier,
    CascadeClassifier,
    DeferringModel,
    Policy,
    certify,
    sweep,
)
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

ROOT = Path(__file__).parents[1]
Measure = Callable[[], tuple[float, float]]
"""It gives seconds and megabytes."""

# A child's peak memory starts at its parent's, so a small Python stands between.
LAUNCHER = """import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1e3, file=sys.stderr)
sys.exit(status != 0)"""


@dataclass
class Case:
    feature: str
    interface: str
    rows: int
    ours: Measure
    peer_name: str = ""
    peer: Measure | None = None


def call(function: Callable[..., object], *arguments: object) -> Measure:
    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    def measure() -> tuple[float, float]:
        Path("/proc/self/clear_refs").write_text("5")
        before, started, calls = peak(), time.perf_counter(), 0
        while not calls or time.perf_counter() - started < 0.05:
            function(*arguments)
            calls += 1
        return (time.perf_counter() - started) / calls, peak() - before

    return measure


def program(*words: object, times_itself: bool = False) -> Measure:
    def measure() -> tuple[float, float]:
        command = [sys.executable, "-IS", "-c", LAUNCHER, *map(str, words)]
        output = subprocess.PIPE if times_itself else subprocess.DEVNULL
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"error: {words} failed:\n{done.stderr}")
        seconds, megabytes = map(float, done.stderr.split()[-2:])
        return float(done.stdout) if times_itself else seconds, megabytes

    return measure


def drawn(
    seed: int, rows: int, columns: int, classes: int
) -> tuple[NDArray[np.float32], NDArray[Any]]:
    """Overlapping clouds, which are the same for any number of rows."""
    centres = np.random.default_rng(seed).normal(size=(classes, columns)) * 4 / columns**0.5
    random = np.random.default_rng([seed, rows])
    y = random.integers(classes, size=rows)
    X = centres.astype(np.float32)[y] + random.standard_normal((rows, columns), np.float32)
    return X.round(4), y


def table_of(X: NDArray[np.float32], texts: int = 0) -> pd.DataFrame:
    table = pd.DataFrame(X).add_prefix("x")
    for name in table.columns[:texts]:
        table[name] = np.array(["low", "middling", "high"])[np.digitize(table[name], [-1, 1])]
    return table


class Bench:
    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder, self.engine, self.threads = folder, args.engine, args.threads
        self.drawn = partial(drawn, args.seed)
        self.classifier: Callable[..., BudgetClassifier] = partial(
            BudgetClassifier, 0.95, n_jobs=args.threads, device="cpu"
        )
        self.policies: dict[str, Policy] = {}
        cargo = ["cargo", "bench", "--no-run", "--bench", "decide", "--message-format=json"]
        built = subprocess.check_output(cargo, cwd=ROOT, text=True) if not args.rust else ""
        self.rust = args.rust or re.findall(r'"executable":"([^"]*decide-[^"]*)"', built)[0]

    def command(self, name: str, *words: object) -> Measure:
        return program(self.engine, name, *words, "--threads", self.threads, "--device", "cpu")

    def csv(self, X: NDArray[np.float32], y: NDArray[Any]) -> Path:
        path = self.folder / f"{X.shape}.csv"
        pyarrow.csv.write_csv(pa.table(table_of(X).assign(y=y)), path)
        return path

    def policy(
        self, name: str, columns: int, classes: int, texts: int = 0, **options: object
    ) -> Policy:
        """It is fitted once, and saved with its C program."""
        if name not in self.policies:
            X, y = self.drawn(12_000, columns, classes)
            policy = self.classifier(**options).fit(table_of(X, texts), y).policy_
            policy.save(self.folder / name)
            (self.folder / "policy.h").write_text(policy.to_c())
            flags = ["-O2", "-march=native", f"-I{self.folder}"]
            subprocess.check_call(
                ["cc", *flags, ROOT / "benches/decide.c", "-o", self.folder / f"{name}.out"]
            )
            self.policies[name] = policy
        return self.policies[name]

    def deciding(self, scale: int) -> Iterator[Case]:
        for name, rows, columns, classes, options in [
            ("linear", 500 * scale, 384, 77, {"model": "linear", "quick": True}),
            (
                "net",
                5000 * scale,
                16,
                26,
                {"hidden": [128, 64], "methods": ["local-threshold"], "quick": True},
            ),
        ]:
            policy, (X, _) = (
                self.policy(name, columns, classes, 0, **options),
                self.drawn(rows, columns, classes),
            )
            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = 1
            session = onnxruntime.InferenceSession(policy.to_onnx(), settings)
            peer, path = call(session.run, None, {"x": X}), self.folder / "rows"
            X.tofile(path)
            for interface, ours in [
                ("Python", call(policy.decide, X)),
                ("Rust", program(self.rust, self.folder / name, path, times_itself=True)),
                ("C header", program(self.folder / f"{name}.out", path, times_itself=True)),
            ]:
                yield Case(f"decide, {name}", interface, rows, ours, "onnxruntime", peer)

    def small_calls(self, rows: int) -> Iterator[Case]:
        for name, texts in [("numbers", 0), ("mixed", 7)]:
            policy = self.policy(name, 21, 3, texts, model="linear", quick=True)
            table = table_of(self.drawn(rows, 21, 3)[0], texts)
            peer = call(policy.decide, policy.encode(table))
            yield Case(
                f"DataFrame, {name}", "Python", rows, call(policy.decide, table), "an array", peer
            )
        policy, (X, _) = (
            self.policy(
                "classes", 64, 180, model="linear", quick=True, methods=["local-threshold"]
            ),
            self.drawn(rows, 64, 180),
        )
        big = LogisticRegression(max_iter=2).fit(*self.drawn(3000, 64, 180))
        yield Case(
            "DeferringModel",
            "Python",
            rows,
            call(DeferringModel(policy, big).predict, X),
            "its big model",
            call(big.predict, X),
        )

    def monitoring(self, scale: int) -> Iterator[Case]:
        rows, path = 10_000 * scale, self.folder / "numbers"
        policy = self.policy("numbers", 21, 3, model="linear", quick=True)
        X, y = self.drawn(rows, 21, 3)
        table, out = self.csv(X, y), ["--out", self.folder / "out", "--force"]
        reading = call(pyarrow.csv.read_csv, table)
        yield Case(
            "predict", "command", rows, self.command("predict", path, table), "read_csv", reading
        )
        yield Case(
            "audit",
            "command",
            rows,
            self.command("audit", path, table, "--label", "y"),
            "read_csv",
            reading,
        )
        yield Case(
            "recalibrate",
            "command",
            rows,
            self.command("recalibrate", path, table, "--label", "y", *out),
        )
        yield Case("audit", "Python", rows, call(policy.audit, X, y))
        yield Case("recalibrate", "Python", rows, call(policy.recalibrate, X, y))
        yield Case("certify", "Python", rows, call(certify, X[:, 0].copy(), X[:, 0] + X[:, 1] < -2))

    def fitting(self, scale: int) -> Iterator[Case]:
        X, y = self.drawn(1000 * scale, 20, 4)
        given = [self.csv(X, y), "--label", "y", "--out", self.folder / "out", "--force"]
        yield Case("fit", "command", len(X), self.command("fit", *given, "--target", 0.95))
        yield Case("fit", "Python", len(X), call(self.classifier().fit, X, y))
        sensors = [(list(range(first, first + 5)), 1 + first) for first in range(0, 20, 5)]
        flags = [f"--sensor={','.join(f'x{at}' for at in own)}:{cost}" for own, cost in sensors]
        yield Case(
            "fit-cascade",
            "command",
            len(X),
            self.command("fit-cascade", *given, *flags, "--budget", 0.5),
        )
        yield Case(
            "fit-cascade",
            "Python",
            len(X),
            call(CascadeClassifier(sensors, 0.5, n_jobs=self.threads).fit, X, y),
        )
        swept = partial(
            sweep,
            X,
            y,
            hidden=[32],
            random_state=range(64),
            epochs=2,
            n_jobs=self.threads,
            device="cpu",
            verbose=False,
        )
        yield Case("sweep", "Python", len(X), call(swept))
        yield Case("logits", "Python", len(X), call(swept().logits, X))
        X, y = self.drawn(400 * scale, 384, 77)
        peer = call(LogisticRegression(max_iter=500).fit, X, y)
        yield Case(
            "fit, linear",
            "Python",
            len(X),
            call(self.classifier(model="linear").fit, X, y),
            "scikit-learn",
            peer,
        )


def least(measure: Measure) -> tuple[float, float]:
    """A short one is taken three times."""
    first = measure()
    return first if first[0] > 2 else (min(first[0], measure()[0], measure()[0]), first[1])


def main() -> None:
    parts = ["deciding", "small_calls", "monitoring", "fitting"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--engine", type=Path, default=ROOT / "target/release/engine")
    parser.add_argument("--rust", type=Path, help="a build of benches/decide.rs")
    parser.add_argument("--threads", type=int, default=2, help="deciding in memory has one")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    pa.set_cpu_count(args.threads)
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args)
        for part in args.only:
            small, large = (
                [
                    (case, least(case.ours), case.peer and least(case.peer)[0])
                    for case in getattr(bench, part)(scale)
                ]
                for scale in (1, 100)
            )
            for (_, (before, _), first), (case, (seconds, megabytes), peer) in zip(
                small, large, strict=True
            ):
                ratios = [before / first, seconds / peer] if first and peer else []
                beside = f"{case.peer_name}: {ratios[0]:.2f}, {ratios[1]:.2f}" if ratios else ""
                figures = (
                    f"{case.rows:,} | {seconds:.3g} | {megabytes:.0f} | {seconds / before:.0f}"
                )
                lines.append(
                    (
                        max(ratios, default=0),
                        f"| {case.feature} | {case.interface} | {figures} | {beside} |",
                    )
                )
    print("| Feature | Interface | Rows | Seconds | MB | Growth | Over a peer: small, large |")
    print(
        "|---|---|---|---|---|---|---|",
        *(line for _, line in sorted(lines, key=lambda own: -own[0])),
        sep="\n",
    )


if __name__ == "__main__":
    main()
