"""Runs one command of gpu_check.py under its part's deadline, and keeps what it said."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
Json = dict[str, Any]
# A file, and what to do whenever the command has replaced it.
Watch = tuple[Path, Callable[[], None]]


def find_sanitizer() -> str:
    homes = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"


class Runner:
    def __init__(self, binary: Path, device: str, scratch: Path, cache: Path) -> None:
        self.binary, self.device, self.scratch, self.cache = binary, device, scratch, cache
        self.deadline = 0.0

    def scrub(self, text: str) -> str:
        """Takes this machine's paths out of what will be committed."""
        names = {self.scratch: "TMP", self.cache: "CACHE", self.binary: "engine", ROOT: "."}
        for path, name in [*names.items(), (f"{Path.home()}/", "~/")]:
            text = text.replace(str(path), name) if len(str(path)) > 2 else text
        return text

    def engine(
        self, words: Sequence[str], under: Sequence[str] = (), watch: Watch | None = None
    ) -> Json:
        part = self.run(
            [*under, str(self.binary), *words, "--device", self.device, "--json"], watch
        )
        return part | {"command": self.scrub(" ".join(["engine", *words]))}

    def wait(self, process: "subprocess.Popen[str]", watch: Watch | None) -> tuple[str, str]:
        seen = 0
        while True:
            left = self.deadline - time.monotonic()
            try:
                return process.communicate(timeout=max(0.0, min(left, 0.5)))
            except subprocess.TimeoutExpired:
                if left <= 0:
                    raise
            if watch and watch[0].exists() and (changed := watch[0].stat().st_mtime_ns) != seen:
                seen = changed
                watch[1]()

    def run(self, command: Sequence[str], watch: Watch | None = None) -> Json:
        """The command prints one JSON object, which becomes the result."""
        part: Json = {"command": self.scrub(" ".join(command[1:])), "status": "failed"}
        started = time.monotonic()
        try:
            process = subprocess.Popen(
                command,
                cwd=self.scratch,
                env=os.environ | {"ENGINE_CACHE_DIR": str(self.cache)},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            return part | {"log": self.scrub(f"cannot start {command[0]}: {error.strerror}")}
        out = log = ""
        try:
            out, log = self.wait(process, watch)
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
            findings += [f"{c['name']}: {c['detail']}" for c in others if c["status"] == "failed"]
        said = "\n".join(findings[:60] + self.scrub(log).splitlines()[-20:])
        return part | {"seconds": time.monotonic() - started, "log": said, "result": result}
