"""Runs each tensor and Hopper instruction once, and compares its lanes with the interpreter's.

The inputs are small whole numbers, so every sum is exact and the lanes must be equal bit for bit.
The interpreter's lanes are kept in tensor-lanes.json beside this file, so that the machine with the
card needs no emulator. A test holds that file to the interpreter.
"""

import argparse
import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import hopper_probes
from cuda_driver import Argument, Driver, DriverError
from lane_probe import WARP, Probe, from_tile, numbers, vector

RECORDED = Path(__file__).resolve().with_name("tensor-lanes.json")
# Of CUtensorMapDataType.
UINT32 = 2


def bits_of(kind: str) -> int:
    return int(kind.lstrip("bfstu"))


def mma(m: int, k: int, a: str, b: str, sums: str) -> Probe:
    instruction = f"mma.sync.aligned.m{m}n8k{k}.row.col.{sums}.{a}.{b}.{sums}"
    inputs, loads, vectors = b"", [], []
    for name, kind, elements in [("a", a, m * k), ("b", b, k * 8), ("c", sums, m * 8)]:
        count = elements * bits_of(kind) // 32 // WARP
        loads += [
            f"ld.global.b32 %{name}{i}, [%own+{len(inputs) + 128 * i}];" for i in range(count)
        ]
        inputs += numbers(instruction + name, kind, 128 * count)
        vectors.append(vector(name, count))
    body = f"{' '.join(loads)}\n{instruction} {vector('d', count)}, {', '.join(vectors)};"
    return Probe(instruction, inputs, body, count)


def wmma(k: int, kind: str, layouts: tuple[str, str]) -> Probe:
    """A fragment's lanes are unspecified, so the product is stored and then read."""
    shape, size = f"m16n16k{k}", 16 * k * bits_of(kind) // 8
    types = "f32.f32" if kind == "f16" else f"f32.{kind}.{kind}.f32"
    instruction = f"wmma.mma.sync.aligned.{'.'.join(layouts)}.{shape}.{types}"
    a, b = (vector(name, 8 if kind == "f16" else 4) for name in "ab")
    c = vector("c", 8)
    body = f"""wmma.load.a.sync.aligned.{layouts[0]}.{shape}.global.{kind} {a}, [%in];
wmma.load.b.sync.aligned.{layouts[1]}.{shape}.global.{kind} {b}, [%in+{size}];
wmma.load.c.sync.aligned.row.{shape}.global.f32 {c}, [%in+{2 * size}];
{instruction} {c}, {a}, {b}, {c};
wmma.store.d.sync.aligned.row.{shape}.shared.f32 [%tile], {c};
{from_tile(8)}"""
    inputs = numbers(instruction, kind, 2 * size) + numbers(shape, "f32", 1024)
    return Probe(instruction, inputs, body, 8)


def moves() -> Iterator[Probe]:
    """Each half holds its own index, and the lanes give their rows in a scrambled order."""
    halves = struct.pack("<256H", *range(256))
    rows = "mul.lo.u32 %row, %lane, 5; and.b32 %row, %row, 31; mad.lo.u32 %row, %row, 16, %tile;"
    copy = f"""mad.wide.u32 %own, %lane, 16, %in; mad.lo.u32 %row, %lane, 16, %tile;
cp.async.cg.shared.global [%row], [%own], 16; cp.async.wait_all; bar.sync 0; {rows}"""
    for transposed in ("", ".trans"):
        for count in (1, 2, 4):
            load = f"ldmatrix.sync.aligned.m8n8.x{count}{transposed}.shared.b16"
            yield Probe(load, halves, f"{copy}\n{load} {vector('d', count)}, [%row];", count)
        store = f"stmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16"
        words = " ".join(f"ld.global.b32 %a{i}, [%own+{128 * i}];" for i in range(4))
        body = f"{words} {rows}\n{store} [%row], {vector('a', 4)};\n{from_tile(4)}"
        yield Probe(store, halves, body, 4, target="90")
    move = "movmatrix.sync.aligned.m8n8.trans.b16"
    yield Probe(move, halves, f"ld.global.b32 %a0, [%own];\n{move} %d0, %a0;", 1)


def probes() -> Iterator[Probe]:
    for k in (8, 16):
        yield from (mma(16, k, kind, kind, "f32") for kind in ("f16", "bf16"))
        yield mma(16, k, "f16", "f16", "f16")
        yield mma(16, k // 2, "tf32", "tf32", "f32")
    for m, k in [(8, 16), (16, 16), (16, 32)]:
        yield from (mma(m, k, a, b, "s32") for a in ("s8", "u8") for b in ("s8", "u8"))
    yield from moves()
    for k, kind in [(16, "f16"), (16, "bf16"), (8, "tf32")]:
        yield from (wmma(k, kind, layouts) for layouts in [("row", "col"), ("col", "row")])
    yield from hopper_probes.probes()


def run(driver: Driver, probe: Probe) -> list[str]:
    """Each register's lanes, in hexadecimal."""
    lanes = probe.threads * probe.blocks
    inputs, outputs = driver.upload(probe.inputs), driver.upload(bytes(4 * lanes * probe.outputs))
    arguments: list[Argument] = [inputs, outputs]
    if probe.swizzle is not None:
        shape, box = [16, inputs.size // 64], [8, 4 << probe.swizzle]
        arguments.insert(0, driver.tensor_map(inputs, UINT32, shape, box, probe.swizzle))
    function, sizes = (
        driver.function(driver.load(probe.ptx()), "probe"),
        ([probe.blocks], [probe.threads]),
    )
    for launch in range(probe.launches):
        driver.launch(function, *sizes, arguments, cluster=probe.blocks, overlaps=launch > 0)
    registers = struct.iter_unpack(f"<{lanes}I", driver.download(outputs))
    return [" ".join(f"{lane:x}" for lane in register) for register in registers]


def check(driver: Driver, probe: Probe, expected: list[str]) -> tuple[str, str]:
    if not driver.runs(probe.target):
        return "skipped", f"it needs sm_{probe.target}"
    try:
        found = run(driver, probe)
    except DriverError as error:
        return "failed", str(error)
    for register, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if ours != theirs:
            return "failed", f"register {register} holds {ours}; the interpreter has {theirs}"
    return "passed", "exact"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="the libcuda to load [default: the system's]")
    parser.add_argument("--card", type=int, default=0, help="the card's ordinal")
    parser.add_argument("--record", action="store_true", help="print tensor-lanes.json instead")
    args = parser.parse_args()
    try:
        driver = Driver(args.library, args.card)
    except (OSError, AttributeError, DriverError) as error:
        sys.exit(f"error: the CUDA driver does not start: {error}. `engine devices` says why.")
    if args.record:
        print(json.dumps({probe.instruction: run(driver, probe) for probe in probes()}, indent=1))
        return 0
    recorded, checks = json.loads(RECORDED.read_text()), []
    for probe in probes():
        status, detail = check(driver, probe, recorded[probe.instruction])
        checks.append({"name": probe.instruction, "status": status, "detail": detail})
    print(json.dumps({"hardware": driver.name(), "checks": checks}, indent=1))
    return int(any(each["status"] == "failed" for each in checks))


if __name__ == "__main__":
    sys.exit(main())
