"""Everything that needs a real GPU, in under eight minutes, from a prebuilt engine.

It needs the driver, the CUDA toolkit (for compute-sanitizer), PyTorch and a C++ compiler, and no
Rust. A part that fails does not stop the rest. The JSON file is rewritten after each part, so
what has finished survives a kill. The exit status is 0 only if every part passed.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOTAL_SECONDS = 470.0
Part = dict[str, object]


def find_sanitizer() -> str:
    homes = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"


class Checker:
    def __init__(self, engine: Path, device: str, scratch: str) -> None:
        self.engine, self.device, self.scratch = engine, device, scratch
        self.deadline = time.monotonic() + TOTAL_SECONDS

    def scrub(self, text: str) -> str:
        """Takes this machine's paths out of what will be committed."""
        names = {self.scratch: "TMP", str(self.engine): "engine", str(ROOT): "."}
        for path, name in (names | {f"{Path.home()}/": "~/"}).items():
            text = text.replace(path, name) if len(path) > 2 else text
        return text

    def run(self, words: str, limit: float, under: tuple[str, ...] = ()) -> Part:
        command = [*under, str(self.engine), *words.split(), "--device", self.device, "--json"]
        part: Part = {"command": f"engine {words}", "status": "failed"}
        started = time.monotonic()
        try:
            process = subprocess.Popen(
                command,
                cwd=self.scratch,
                env=os.environ | {"ENGINE_CACHE_DIR": f"{self.scratch}/cache"},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            return part | {"log": self.scrub(f"cannot start {command[0]}: {error.strerror}")}
        try:
            out, log = process.communicate(timeout=max(0.0, min(limit, self.deadline - started)))
            part["status"] = "passed" if process.returncode == 0 else "failed"
        except subprocess.TimeoutExpired:
            part["status"] = "timed out"
        finally:
            # The compiler and libtorch are its children, and must go too.
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                out, log = process.communicate()

        # compute-sanitizer's findings share standard output with the engine's JSON.
        lines = self.scrub(out).splitlines()
        findings = [line for line in lines if line.startswith("=========")]
        try:
            result = json.loads("\n".join(line for line in lines if not line.startswith("====")))
        except json.JSONDecodeError:
            result = None
            part["status"] = "failed" if part["status"] == "passed" else part["status"]
        if result and "checks" in result:
            # Hundreds pass; only their number is worth keeping.
            others = [check for check in result["checks"] if check["status"] != "passed"]
            result |= {"passed": len(result["checks"]) - len(others), "checks": others}
        said = "\n".join(findings[:60] + self.scrub(log).splitlines()[-20:])
        return part | {"seconds": time.monotonic() - started, "log": said, "result": result}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, default=ROOT / "target/release/engine")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--device", default="cuda", help="cpu rehearses without a card")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, for a rehearsal")
    args = parser.parse_args()
    if not args.engine.is_file():
        sys.exit(f"error: {args.engine} is not there. Build it with nvcc, or give --engine.")
    parts: dict[str, Part] = {}

    def record(name: str, part: Part) -> None:
        parts[name] = part
        print(f"{name}: {part['status']}", file=sys.stderr)
        if part["status"] != "passed":
            print(part["log"], file=sys.stderr)
        summary = {"format": 1, "date": time.strftime("%Y-%m-%d"), "quick": args.quick}
        partial = args.out.with_name(args.out.name + ".partial")
        try:
            args.out.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(json.dumps(summary | {"parts": parts}, indent=1) + "\n")
            partial.replace(args.out)
        except OSError as error:
            sys.exit(f"error: {args.out} cannot be written: {error.strerror}. Give another --out.")

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(4) as pool:
        checker = Checker(args.engine.resolve(), args.device, scratch)
        quick, only = (" --quick", " op/linear-f") if args.quick else ("", "")
        record("devices", checker.run("devices", 20))

        # Nothing is timed yet, so these share the machine. The last builds the libtorch baseline.
        running = {"check": pool.submit(checker.run, f"check{only}", 150)}
        for tool in ("memcheck", "racecheck"):
            under = (find_sanitizer(), "--tool", tool, "--error-exitcode", "1")
            running[tool] = pool.submit(checker.run, f"check{only} --no-guards", 150, under)
        warm_up = "bench op/sgd --quick --no-tune --against libtorch"
        running["baseline"] = pool.submit(checker.run, warm_up, 150)
        for name, future in running.items():
            record(name, future.result())

        # Without a working baseline, our own timings are still worth having.
        against = " --against libtorch" if parts["baseline"]["status"] == "passed" else ""
        record("tune", checker.run("tune", 60))
        record("run", checker.run(f"run mnist-odd-even{quick}", 100))
        # The headline cases first, in case the whole benchmark runs out of time.
        record("steps", checker.run(f"bench step/{quick}{against}", 160))
        record("bench", checker.run(f"bench{quick}{against} --samples 11", TOTAL_SECONDS))
    return int(any(part["status"] != "passed" for part in parts.values()))


if __name__ == "__main__":
    sys.exit(main())
