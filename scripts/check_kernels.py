"""Assembles every kernel for sm_80 and sm_90, prints its resources, and checks its machine code.

It fails if any kernel spills or uses local memory; if a `pipelined` kernel's inner loop lacks LDSM
or LDGSTS, or a linear layer's has under 35% HMMA; if a `tiled-8x8` or `warp-tiled` one's lacks
128-bit loads or is under 70% FFMA; if a `vector` kernel has no 128-bit global load; if a
`tensor` kernel has no HMMA in a loop; if an `integer` or `cluster` sweep lacks its tensor
instruction, LDSM or LDGSTS; if a `wgmma` kernel has no HGMMA in a loop or no bulk copy, if its MMAs
wait for each other, or if it starts with fewer registers than its warpgroups ask for; or if a
default kernel of selection spins on a compare-and-swap. Nothing is run, so it needs no GPU.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

KERNELS = Path(__file__).resolve().parent.parent / "kernels"
# The shared memory of one multiprocessor, by architecture.
SHARED_BYTES = {80: 164 << 10, 90: 228 << 10}
REGISTERS, WARPS, BLOCKS, RESERVED_SHARED_BYTES = 65536, 64, 32, 1024
LEAST_FFMA, LEAST_HMMA = 0.7, 0.35

TOP_F32, VECTOR = ("_tiled_8x8", "_warp_tiled"), "_vector"
TENSOR, PIPELINED, WGMMA = "_tensor_", "_pipelined_", "gemm_wgmma_"
FED_BY_LDMATRIX = {
    "narrow_sweep_mma",
    *(f"resnet_on_chip_{name}" for name in ("bf16", "f16", "f32", "cluster_f32")),
}
LAYERS = [
    f"{layer}_{name}"
    for layer in ("conv", "linear")
    for name in ("forward", "input_gradient", "weight_gradient")
]
PADDED = [f"padded_{layer}" for layer in LAYERS if layer.startswith("conv")]
INTEGER = {"linear_sweep_integer_4", "linear_sweep_integer_8"}
CLUSTER = {f"linear_sweep_cluster_{w}{kind}" for w in ("", "wide_") for kind in ("bytes", "floats")}
NATIVE_ATOMICS = {"top_scores_radix", "threshold_sweep_halves"}
# The rules go by name, so a renamed kernel must not slip out from under them.
REQUIRED = {
    *INTEGER,
    *CLUSTER,
    *NATIVE_ATOMICS,
    f"method_loss{VECTOR}",
    *FED_BY_LDMATRIX,
    *(WGMMA + tile + p for tile in ("", "small_") for p in ("f32", "tf32", "bf16", "f16")),
    *(layer + top for layer in LAYERS for top in TOP_F32),
    *(op + PIPELINED + p for op in [*LAYERS, *PADDED] for p in ("tf32", "bf16", "f16")),
    *(f"norm_{name}{VECTOR}" for name in ("moments", "forward", "sums", "backward")),
    f"shortcut_backward{VECTOR}",
    *(f"{net}_sweep{TENSOR}{planes}" for net in ("mlp", "conv") for planes in (1, 2, 3)),
    *(f"narrow_sweep{TENSOR}{name}" for name in ("tf32", "bf16", "f16")),
    *(op + TENSOR + p for op in [*LAYERS, "linear_sweep"] for p in ("tf32", "bf16", "f16")),
    *(op + TENSOR + p for op in PADDED for p in ("tf32", "bf16", "f16")),
}


@dataclass(frozen=True)
class Kernel:
    name: str
    architecture: int
    threads: int
    registers: int
    shared_bytes: int
    local_bytes: int
    opcodes: list[str]
    loops: list[list[str]]
    repeated: list[str]
    """The opcodes in any loop, whether or not it has another inside."""

    def inner_loop(self) -> list[str]:
        """Of the loops with no loop inside them, the one with the most multiply-adds."""
        return max(self.loops, key=lambda loop: count(loop, "FFMA|HMMA"), default=[])

    def share(self, opcode: str) -> float:
        loop = self.inner_loop()
        return count(loop, opcode) / max(len(loop), 1)

    def occupancy(self) -> float:
        """The share of a multiprocessor's warps that can be resident, by static resources."""
        warps = -(-self.threads // 32)
        # Each of the four schedulers has a quarter of the registers, given out 256 at a time.
        by_registers = REGISTERS // 4 // (-(-self.registers // 8) * 256) * 4 // warps
        by_shared = SHARED_BYTES[self.architecture] // (self.shared_bytes + RESERVED_SHARED_BYTES)
        return min(by_registers, by_shared, WARPS // warps, BLOCKS) * warps / WARPS

    def faults(self) -> list[str]:
        found = []
        loop = self.inner_loop()
        if self.local_bytes or count(self.opcodes, "LDL|STL"):
            found.append(f"spills or uses local memory ({self.local_bytes} bytes)")
        if self.name.endswith(TOP_F32):
            for load in ("LDG", "LDS"):
                if not count(loop, rf"{load}\S*\.128"):
                    found.append(f"has no 128-bit {load} in its inner loop")
            if self.share("FFMA") < LEAST_FFMA:
                found.append(f"has {self.share('FFMA'):.1%} FFMA, under {LEAST_FFMA:.0%}")
        if PIPELINED in self.name:
            lacking = [opcode for opcode in ("HMMA", "LDSM", "LDGSTS") if not count(loop, opcode)]
            found += [f"has no {opcode} in its inner loop" for opcode in lacking]
            if self.name.startswith("linear") and self.share("HMMA") < LEAST_HMMA:
                found.append(f"has {self.share('HMMA'):.1%} HMMA, under {LEAST_HMMA:.0%}")
        if self.name.startswith(WGMMA):
            # Where ptxas has to serialise the MMAs, it puts a wait after each.
            if not count(self.repeated, "HGMMA"):
                found.append("has no HGMMA in a loop")
            if count(self.opcodes, r"WARPGROUP\.DEPBAR") >= count(self.opcodes, "HGMMA"):
                found.append("waits after each HGMMA")
            if not count(self.opcodes, "UBLKCP"):
                found.append("has no bulk copy")
            if self.registers != {384: 168, 256: 128}[self.threads]:
                found.append(f"starts with {self.registers} registers, so setmaxnreg would hang")
        if self.name in FED_BY_LDMATRIX:
            if not any(count(each, "HMMA") and count(each, "LDSM") for each in self.loops):
                found.append("has no loop with HMMA and LDSM")
        if self.name.endswith(VECTOR) and not count(self.opcodes, r"LDG\S*\.128"):
            found.append("has no 128-bit LDG")
        if TENSOR in self.name and not any(count(each, "HMMA") for each in self.loops):
            found.append("has no HMMA in a loop")
        if self.name in INTEGER | CLUSTER:
            needed = ("IMMA" if self.name in INTEGER else "HMMA", "LDSM", "LDGSTS")
            found += [f"has no {opcode}" for opcode in needed if not count(self.opcodes, opcode)]
        if self.name in NATIVE_ATOMICS and count(self.opcodes, r"ATOMS\.CAS\w*"):
            found.append("emulates a shared atomic with a compare-and-swap")
        return [f"{self.name} on sm_{self.architecture} {fault}" for fault in found]


def count(opcodes: list[str], pattern: str) -> int:
    return sum(1 for opcode in opcodes if re.match(rf"(?:{pattern})\b", opcode))


def run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        sys.exit(f"error: there is no {command[0]}; run scripts/install-nvcc")
    if done.returncode != 0:
        sys.exit(f"error: {' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout + done.stderr


def number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    if not found:
        sys.exit(f"error: cannot find {pattern!r} in:\n{text}")
    return int(found[1])


def parse_code(text: str) -> tuple[list[str], list[list[str]], list[str]]:
    """A function's opcodes, those of each innermost loop, and those in any loop."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    spans = []
    for line in text.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?([\w.]+)", line):
            opcodes.append(instruction[1])
            target = re.search(r"\bBRA\b.*`\((\.L\w+)\)", line)
            if target and target[1] in labels:
                spans.append((labels[target[1]], len(opcodes)))
    innermost = [
        (start, end)
        for start, end in spans
        if not any(start <= s and e <= end and (s, e) != (start, end) for s, e in spans)
    ]
    repeated = [opcode for start, end in spans for opcode in opcodes[start:end]]
    return opcodes, [opcodes[start:end] for start, end in innermost], repeated


def architectures(file: Path) -> list[int]:
    return [90] if file.stem.endswith(("_sm90", "_sm90a")) else list(SHARED_BYTES)


def compile_file(source: Path, tools: Path, folder: Path) -> None:
    """Makes the files that build.rs makes of it."""
    ptx = folder / f"{source.stem}.ptx"
    suffix = "a" if source.stem.endswith("_sm90a") else ""
    virtual = f"-arch=compute_{architectures(source)[0]}{suffix}"
    flags = ["--ptx", "-std=c++17", "-O3", "-lineinfo", virtual]
    run(tools / "nvcc", *flags, source, "-o", ptx)
    for architecture in architectures(source):
        cubin = ptx.with_suffix(f".{architecture}.cubin")
        report = run(tools / "ptxas", "-v", f"-arch=sm_{architecture}{suffix}", ptx, "-o", cubin)
        cubin.with_suffix(".txt").write_text(report)


def inspect(ptx: Path, tools: Path) -> list[Kernel]:
    entries = re.findall(r"\.entry (\w+)\((.*?)\{", ptx.read_text(), re.DOTALL)
    kernels = []
    for architecture in architectures(ptx):
        cubin = ptx.with_suffix(f".{architecture}.cubin")
        report = cubin.with_suffix(".txt").read_text()
        code = run(tools / "nvdisasm", "--print-code", "--no-dataflow", cubin)
        for name, header in entries:
            usage = report.split(f"Function properties for {name}\n")[1].split("Compiling entry")[0]
            body = code.split(f"\n.text.{name}:\n")[1].split(".section")[0]
            opcodes, loops, repeated = parse_code(body)
            kernel = Kernel(
                name,
                architecture,
                threads=number(r"\.maxntid (\d+)", header),
                registers=number(r"Used (\d+) registers", usage),
                shared_bytes=number(r"(\d+) bytes smem", usage) if "smem" in usage else 0,
                local_bytes=max(
                    number(r"(\d+) bytes stack frame", usage),
                    number(r"(\d+) bytes spill stores", usage),
                ),
                opcodes=opcodes,
                loops=loops,
                repeated=repeated,
            )
            kernels.append(kernel)
    return kernels


def print_table(kernels: list[Kernel]) -> None:
    width = max(len(kernel.name) for kernel in kernels)
    print(f"{'kernel':{width}}  target  threads  registers  shared  local  occupancy  FFMA  HMMA")
    for k in sorted(kernels, key=lambda k: (k.name, k.architecture)):
        print(
            f"{k.name:{width}}  sm_{k.architecture}   {k.threads:7}  {k.registers:9}"
            f"  {k.shared_bytes:6}  {k.local_bytes:5}  {k.occupancy():9.0%}"
            f"  {k.share('FFMA'):4.0%}  {k.share('HMMA'):4.0%}"
        )
    print("\nShared memory is static, in bytes; occupancy leaves dynamic shared memory out.")
    print("FFMA and HMMA are shares of the inner loop's instructions.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="the folder of nvcc, ptxas and nvdisasm")
    parser.add_argument("files", type=Path, nargs="*", help="only these .cu files")
    parser.add_argument("--built", type=Path, help="the ptx folder of a default build's OUT_DIR")
    args = parser.parse_args()

    sources = args.files or sorted(KERNELS.glob("*.cu"))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = args.built or Path(scratch)
        if not args.built:
            list(pool.map(lambda source: compile_file(source, args.tools, folder), sources))
        files = pool.map(lambda source: inspect(folder / f"{source.stem}.ptx", args.tools), sources)
        kernels = [kernel for file in files for kernel in file]
    print_table(kernels)
    faults = [fault for kernel in kernels for fault in kernel.faults()]
    if not args.files:
        faults += [f"{name} is missing" for name in sorted(REQUIRED - {k.name for k in kernels})]
    if faults:
        sys.exit("\n".join(f"error: {fault}" for fault in faults))


if __name__ == "__main__":
    main()
