"""`fit`, with no flags but a target and any budget, beside what its user would have written.

The rivals are logistic regression, an MLP and LightGBM, each with a threshold on its top
probability. Each is tuned on validation rows, and then trains on four fifths of the rows that are
no test rows, since it too would need the rest for a certificate. Every figure is the usage at the
target's agreement on the same test rows. Under a budget a rival's weight counts as one byte, a
split as four and a leaf as two, which flatters it.

Run it after `pip install . pandas lightgbm`. `--jobs-dir` has the jobs that docs/search.md lists.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from bracket_engine import BudgetClassifier
from lightgbm import LGBMClassifier, early_stopping
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

UCI = Path(__file__).parents[1] / "data/uci"
VOCABULARY = 4096

Table: TypeAlias = Any
Classifier: TypeAlias = Any


@dataclass(frozen=True)
class Job:
    name: str
    target: float
    X: Table
    y: NDArray[Any]
    test_rows: int
    """They are the last ones."""
    max_bytes: int | None = None
    probabilities: NDArray[Any] | None = None


def of_table(name: str, target: float, path: Path, test_rows: int) -> Job:
    table = pd.read_csv(path)
    return Job(name, target, table.iloc[:, :-1], table.iloc[:, -1].to_numpy(str), test_rows)


def jobs(folder: Path | None) -> Iterator[Job]:
    yield of_table("letter", 0.98, UCI / "letter.csv.gz", 4000)
    yield of_table("landsat", 0.95, UCI / "landsat.csv.gz", 2000)
    pixels, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    yield Job("digits", 0.99, pixels[order], digits[order], 500)
    if folder is None:
        return
    banking = np.load(folder / "banking77.npz")
    embeddings = Job("embeddings", 0.98, banking["x"].astype(np.float32), banking["answer"], 3000)
    yield embeddings
    probabilities = np.load(folder / "banking77-probabilities.npz")["p"]
    yield replace(embeddings, name="probabilities", probabilities=probabilities)
    hashing = HashingVectorizer(n_features=VOCABULARY, alternate_sign=False, norm=None)
    counts = hashing.transform(pd.read_csv(folder / "banking77.csv.gz").text)
    words = TfidfTransformer().fit(counts[:-3000]).transform(counts)
    yield replace(embeddings, name="words", X=words)
    adult = of_table("adult", 0.99, folder / "adult.csv.gz", 8000)
    yield from (replace(adult, name=f"adult-{size}", max_bytes=size) for size in (1024, 4096))
    yield replace(of_table("shuttle-1024", 0.999, folder / "shuttle.csv.gz", 20000), max_bytes=1024)


def usage_at(target: float, confidence: NDArray[Any], wrong: NDArray[np.bool_]) -> float:
    """The least share to defer, from the least confident up, for this agreement on these rows."""
    confidence = np.nan_to_num(confidence, nan=-np.inf, neginf=-np.inf)
    errors = np.sort(confidence[wrong])[::-1]
    allowed = int((1 - target) * len(wrong) + 1e-9)
    # No threshold parts equal confidences.
    return float(np.mean(confidence <= (errors[allowed] if len(errors) > allowed else -np.inf)))


def usage_of(model: Classifier, target: float, X: Table, y: NDArray[Any]) -> float:
    chances = model.predict_proba(X)
    others = np.sort(chances, axis=1)[:, :-1].sum(axis=1)
    return usage_at(target, -others, model.classes_[chances.argmax(axis=1)] != y)


def logistic(job: Job, width: int, classes: int, seed: int) -> list[Classifier]:
    fits = job.max_bytes is None or (width + 1) * (1 if classes == 2 else classes) <= job.max_bytes
    return [LogisticRegression(C=c, max_iter=500) for c in (0.03, 0.3, 3, 10, 30, 100) if fits]


def mlp(job: Job, width: int, classes: int, seed: int) -> list[Classifier]:
    each = width + 1 + (1 if classes == 2 else classes)
    units = 128 if job.max_bytes is None else min((job.max_bytes - classes) // each, 128)
    layers = [(units,), (units, units)] if job.max_bytes is None and width < 100 else [(units,)]
    rounds = 30 if width > 300 else 200
    return [
        MLPClassifier(
            sizes, alpha=alpha, learning_rate_init=3e-3, max_iter=rounds, random_state=seed
        )
        for sizes, alpha in product(layers, (1e-3, 3e-2))
    ]


def lightgbm(job: Job, width: int, classes: int, seed: int) -> list[Classifier]:
    def trees(leaves: int) -> int:
        size = (4 * (leaves - 1) + 2 * leaves) * (1 if classes == 2 else classes)
        return 500 if job.max_bytes is None else job.max_bytes // size

    grid = product((4, 8, 16), (0.3, 0.6, 1.0)) if job.max_bytes else product((8, 31), [0.1])
    shared = {"min_child_samples": 5, "colsample_bytree": 0.1 if width > 300 else 1}
    shared |= {"reg_lambda": 1, "random_state": seed, "verbose": -1}
    return [
        LGBMClassifier(n_estimators=trees(leaves), num_leaves=leaves, learning_rate=rate, **shared)
        for leaves, rate in grid
        if trees(leaves)
    ]


def rival(job: Job, models: Callable[[Job, int, int, int], list[Classifier]], seed: int) -> float:
    X = pd.get_dummies(job.X).to_numpy(np.float32) if hasattr(job.X, "columns") else job.X
    rows = np.random.default_rng(seed).permutation(len(job.y) - job.test_rows)
    rows = rows[: len(rows) * 4 // 5]
    train, validation = np.split(rows, [len(rows) * 4 // 5])
    # Words and embeddings are on one scale already.
    if not issparse(X) and X.shape[1] < 300:
        X = StandardScaler().fit(X[rows]).transform(X)
    known = validation[np.isin(job.y[validation], job.y[train])]

    def tried(model: Classifier) -> float:
        if models is lightgbm:
            stop = early_stopping(30, verbose=False)
            model.fit(X[train], job.y[train], eval_set=[(X[known], job.y[known])], callbacks=[stop])
            model.set_params(n_estimators=model.best_iteration_)
        else:
            model.fit(X[train], job.y[train])
        return usage_of(model, job.target, X[validation], job.y[validation])

    best = min(models(job, X.shape[1], len(set(job.y)), seed), key=tried, default=None)
    if best is None:
        return 1.0
    test = slice(-job.test_rows, None)
    return usage_of(best.fit(X[rows], job.y[rows]), job.target, X[test], job.y[test])


def ours(job: Job, seed: int) -> float:
    rest, test = slice(-job.test_rows), slice(-job.test_rows, None)
    probabilities = None if job.probabilities is None else job.probabilities[rest]
    local = BudgetClassifier(job.target, max_bytes=job.max_bytes, random_state=seed)
    scores = local.fit(job.X[rest], job.y[rest], probabilities=probabilities).scores(job.X[test])
    return usage_at(job.target, scores.margin, local.classes_[scores.best] != job.y[test])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs-dir", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", help="the jobs to run")
    parser.add_argument("--sides", nargs="+", default=["ours", "logistic", "mlp", "lightgbm"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rivals = {"logistic": logistic, "mlp": mlp, "lightgbm": lightgbm}
    for job in jobs(args.jobs_dir):
        # The rivals cannot learn from probabilities.
        for side in (own for own in args.sides if own == "ours" or job.probabilities is None):
            if args.only and job.name not in args.only:
                continue
            started, seeds = time.perf_counter(), range(args.seeds)
            usages = [
                ours(job, seed) if side == "ours" else rival(job, rivals[side], seed)
                for seed in seeds
            ]
            seconds = (time.perf_counter() - started) / args.seeds
            each = ", ".join(f"{usage:.3f}" for usage in usages)
            print(
                f"{job.name:14} {side:9} {np.mean(usages):.3f} ({each}) {seconds:5.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
