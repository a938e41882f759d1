"""Builds the stand-in driver for one build's PTX, and prints the folder that holds it.

The folder gets `libcuda.so`, the `planted` program, and a file `environment` with the variables
that make a process use them. It is named for everything that went into it, and built once.
"""

import argparse
import fcntl
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
KERNELS = HERE.parent.parent / "kernels"
COMPILER = os.environ.get("CXX", "g++")

FLAGS = [
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-fcf-protection=none",
]
WARNINGS = ["-Wall", "-Wno-unknown-pragmas"]
FAST = ["-O3", "-march=native", "-fno-math-errno"]
# Fibers hide their stacks from AddressSanitizer; the bounds checks cover local arrays instead.
SANITISED = [
    "-O1",
    "-g1",
    "-fsanitize=address,undefined,bounds-strict",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",
]


def run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        sys.exit(f"error: the stand-in driver needs {command[0]}; install it and try again")
    if done.returncode != 0:
        sys.exit(f"error: {' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout + done.stderr


def number(pattern: str, text: str, default: int) -> int:
    found = re.search(pattern, text)
    return int(found[1]) if found else default


def registration(ptx_file: Path) -> str:
    """C++ that compiles one kernel file, and registers it with the facts of its real PTX."""
    ptx = ptx_file.read_text()
    architecture = number(r"\.target sm_(\d+)", ptx, 0)
    version = 1000 * number(r"release (\d+)\.", ptx, 0) + 10 * number(r"release \d+\.(\d+)", ptx, 0)
    report = ptx_file.with_suffix(".txt").read_text()
    kernels = []
    for name, header in re.findall(r"\.entry (\w+)\((.*?)\{", ptx, re.DOTALL):
        usage = report.split(f"Function properties for {name}\n")[1].split("Compiling entry")[0]
        facts = [
            number(r"_param_0\[(\d+)\]", header, 0),
            number(r"\.maxntid (\d+)", header, 1024),
            number(r"Used (\d+) registers", usage, 256),
            number(r"(\d+) bytes smem", usage, 0),
        ]
        kernels.append(f'emulator::kernel<{name}>({{"{name}", {", ".join(map(str, facts))}}})')
    return f"""#define __CUDA_ARCH__ {10 * architecture}
#include "cuda_shim.h"
namespace {ptx_file.stem}_module {{
#include "{ptx_file.stem}.cu"
const bool added = emulator::add_module(
    {{R"ptx({ptx})ptx", {version}, {architecture}, {{{", ".join(kernels)}}}}});
}}
"""


def build(ptx_files: list[Path], flags: list[str], out: Path) -> None:
    def compile_file(source: Path) -> Path:
        if source.suffix == ".ptx":
            generated = out / f"{source.stem}_module.cpp"
            generated.write_text(registration(source))
            source = generated
        result = out / f"{source.stem}.o"
        run(COMPILER, *flags, *WARNINGS, f"-I{HERE}", f"-I{KERNELS}", "-c", source, "-o", result)
        return result

    sources = [HERE / f"{name}.cpp" for name in ("driver", "scheduler", "planted")] + ptx_files
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        driver, scheduler, planted, *modules = pool.map(compile_file, sources)
    run(COMPILER, *flags, "-shared", driver, scheduler, *modules, "-o", out / "libcuda.so")
    run(COMPILER, *flags, driver, scheduler, planted, "-o", out / "planted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, help="the OUT_DIR of the crate's build script")
    parser.add_argument("cache", type=Path, help="where built drivers are kept")
    parser.add_argument("--sanitise", action="store_true", help="with AddressSanitizer and UBSan")
    args = parser.parse_args()

    ptx_files = sorted(args.out_dir.glob("ptx/*.ptx"))
    if not ptx_files:
        sys.exit("error: this build has no CUDA kernels; run scripts/install-nvcc and build again")
    flags = FLAGS + (SANITISED if args.sanitise else FAST)

    # The predefined macros name the compiler's version and this processor's instruction sets.
    digest = hashlib.sha256(run(COMPILER, *flags, "-dM", "-E", "-xc++", os.devnull).encode())
    for path in ptx_files + sorted(KERNELS.iterdir()) + sorted(HERE.glob("*.*")):
        digest.update(path.read_bytes())
    out = args.cache.resolve() / digest.hexdigest()[:16]
    out.mkdir(parents=True, exist_ok=True)

    with (out / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (out / "environment").exists():
            print("Building the stand-in driver", file=sys.stderr)
            build(ptx_files, flags, out)
            environment = f"LD_LIBRARY_PATH={out}\n"
            if args.sanitise:
                runtime = run(COMPILER, "-print-file-name=libasan.so").strip()
                environment += f"LD_PRELOAD={runtime}\nASAN_OPTIONS=detect_leaks=0\n"
            (out / "environment.partial").write_text(environment)
            (out / "environment.partial").replace(out / "environment")
    print(out)


if __name__ == "__main__":
    main()
