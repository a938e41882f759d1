"""Measures the latencies that the counts assume (docs/counts.md), and what a launch costs.

Each instruction is timed by the multiprocessor's clock, in a chain where each link needs the last.
Two chains of different lengths cancel what starts and ends them. On the emulator, while it
counts, the clock is the critical path, and so it gives back the assumed figures.
"""

import argparse
import json
import statistics
import struct
import sys
from ctypes import byref, c_float, c_uint64, c_void_p
from dataclasses import dataclass

from cuda_driver import Driver, DriverError

UNROLLED, LAUNCHES = 16, 200
FOUR = "{%x, %y, %z, %w}"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"


@dataclass(frozen=True)
class Chain:
    """%x starts as a float near 1, and %n as 0. The memory at %zeros and %cells holds zeros.

    `assumed` is for the whole link, so it includes any arithmetic that keeps ptxas from folding it.
    """

    name: str
    assumed: int
    link: str
    target: str = "80"
    threads: int = 32
    blocks: int = 1

    def ptx(self) -> str:
        has_cluster = self.blocks > 1
        links = (self.link.replace("PARITY", str(turn % 2)) for turn in range(UNROLLED))
        return f""".version 8.1
.target sm_{self.target}
.address_size 64
.visible .entry chain(.param .u64 zeros, .param .u64 result, .param .u32 turns) {{
.reg .b32 %x, %y, %z, %w, %n, %t, %turns, %cells, %other, %full, %tries;
.reg .b64 %zeros, %result, %start, %end, %matrix;
.reg .pred %p;
.shared .align 1024 .b8 cells[2048];
.shared .align 8 .b64 full;
ld.param.u64 %zeros, [zeros]; ld.param.u64 %result, [result]; ld.param.u32 %turns, [turns];
mov.u32 %t, %tid.x; mov.u32 %cells, cells; ld.global.u32 %n, [%zeros];
mad.lo.u32 %other, %t, 16, %cells; st.shared.v4.u32 [%other], {{%n, %n, %n, %n}};
mov.b32 %y, %n; mov.b32 %z, %n; mov.b32 %w, %n; add.u32 %x, %n, %t; add.u32 %x, %x, 0x3f800000;
bfe.u32 %other, %cells, 4, 14; cvt.u64.u32 %matrix, %other;
setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 [full], 1;
{"fence.proxy.async;" * (self.target != "80")} bar.sync 0;
{f"mov.u32 %other, %cluster_ctarank; xor.b32 %other, %other, 1; {MEET}" * has_cluster}
{"mapa.shared::cluster.u32 %full, full, %other;" * has_cluster}
{"mapa.shared::cluster.u32 %cells, cells, %other;" * has_cluster}
mov.u64 %start, %clock64;
again: {" ".join(f"{{ {link} }}" for link in links)}
sub.u32 %turns, %turns, 1; setp.ne.u32 %p, %turns, 0; @%p bra again;
mov.u64 %end, %clock64;
sub.u64 %end, %end, %start; st.global.u64 [%result], %end;
xor.b32 %x, %x, %n; st.global.v4.u32 [%result+16], {FOUR};
{MEET * has_cluster}
ret;
}}
"""


SEND = """mbarrier.arrive.expect_tx.shared.b64 _, [full], 4; mov.u32 %tries, 0;
st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%cells + 4 * PARITY], %n, [%full];
wait: mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p, [full], PARITY;
add.u32 %tries, %tries, 1; setp.lt.and.u32 %p, %tries, 2000, !%p; @%p bra wait;"""
WGMMA = f"""wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {FOUR}, %matrix, %matrix, 1, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
LDMATRIX = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%n}, [%cells];"
CHASE = "add.u32 %cells, %cells, %n;"
CHAINS = [
    Chain("arithmetic", 4, "fma.rn.f32 %x, %x, %x, %y;"),
    Chain("special function", 20, "rsqrt.approx.ftz.f32 %x, %x;"),
    Chain("conversion", 20, "cvt.rn.f32.s32 %x, %x;"),
    Chain("division", 50, "div.rn.f32 %x, 0f3F8CCCCD, %x;"),
    Chain("square root", 50, "sqrt.rn.f32 %x, %x;"),
    Chain("shuffle, and an add", 29, "add.u32 %n, %n, %t; shfl.sync.bfly.b32 %n, %n, 1, 31, -1;"),
    Chain("redux, and an add", 29, "add.u32 %n, %n, %t; redux.sync.max.u32 %n, %n, -1;"),
    Chain("movmatrix", 25, "movmatrix.sync.aligned.m8n8.trans.b16 %x, %x;"),
    Chain("mma.sync", 25, f"{MMA} {FOUR}, {{%n, %n, %n, %n}}, {{%n, %n}}, {FOUR};"),
    Chain("shared memory, and an add", 34, f"ld.volatile.shared.u32 %n, [%cells]; {CHASE}"),
    Chain("ldmatrix, and an add", 34, f"{LDMATRIX} {CHASE}"),
    Chain("L2, and an add", 284, "ld.global.cg.u64 %end, [%zeros]; add.u64 %zeros, %zeros, %end;"),
    Chain("barrier of 128 threads", 25, "bar.sync 0;", threads=128),
    Chain("cluster barrier", 200, MEET, "90", blocks=2),
    Chain(
        "another block's shared memory, and an add",
        204,
        f"ld.volatile.shared::cluster.u32 %n, [%cells]; {CHASE}",
        "90",
        blocks=2,
    ),
    Chain("st.async, and its mbarrier", 225, SEND, "90", threads=1, blocks=2),
    Chain("wgmma of 8 columns, and its wait", 59, WGMMA, "90a", threads=128),
]

TOUCH = """.version 8.0
.target sm_{}
.address_size 64
.visible .entry touch(.param .u64 counter) {{
.reg .b64 %counter; .reg .b32 %t; .reg .pred %p;
{} ld.param.u64 %counter, [counter]; mov.u32 %t, %tid.x; setp.eq.u32 %p, %t, 0;
@%p red.global.add.u32 [%counter], 1; ret;
}}
"""


def cycles(driver: Driver, chain: Chain, turns: int) -> float:
    function = driver.function(driver.load(chain.ptx()), "chain")
    zeros, result = driver.upload(bytes(8)), driver.upload(bytes(32))

    def clock(times: int) -> int:
        sizes = [chain.blocks], [chain.threads]
        driver.launch(function, *sizes, [zeros, result, times], cluster=chain.blocks)
        return int(struct.unpack_from("<Q", driver.download(result))[0])

    gaps = [clock(2 * turns) - clock(turns) for _ in range(5)]
    return statistics.median(gaps) / (turns * UNROLLED)


def launch_microseconds(driver: Driver, overlaps: bool) -> float:
    """Each launch of a graph, in which each needs the last."""
    wait = "griddepcontrol.wait; griddepcontrol.launch_dependents;" * overlaps
    function = driver.function(driver.load(TOUCH.format(90 if overlaps else 80, wait)), "touch")
    counter = driver.upload(bytes(4))
    stream, graph, replay, start, end = (c_void_p() for _ in range(5))
    driver.call("cuStreamCreate", byref(stream), 1)
    driver.call("cuStreamBeginCapture_v2", stream, 1)
    for _ in range(LAUNCHES):
        driver.launch(function, [64], [32], [counter], stream=stream, overlaps=overlaps)
    driver.call("cuStreamEndCapture", stream, byref(graph))
    driver.call("cuGraphInstantiateWithFlags", byref(replay), graph, c_uint64(0))
    for event in (start, end):
        driver.call("cuEventCreate", byref(event), 0)
        driver.call("cuGraphLaunch", replay, stream)
        driver.call("cuEventRecord", event, stream)
    driver.synchronise()
    milliseconds = c_float()
    driver.call("cuEventElapsedTime", byref(milliseconds), start, end)
    return 1e3 * milliseconds.value / LAUNCHES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="the libcuda to load [default: the system's]")
    parser.add_argument("--card", type=int, default=0, help="the card's ordinal")
    args = parser.parse_args()
    try:
        driver = Driver(args.library, args.card)
        turns = 2 if driver.name() == "emulator" else 64
        latencies = [
            {"name": chain.name, "assumed": chain.assumed, "cycles": cycles(driver, chain, turns)}
            for chain in CHAINS
            if driver.runs(chain.target)
        ]
        kinds = {"in a graph": False} | ({"overlapped": True} if driver.runs("90") else {})
        launches = {name: launch_microseconds(driver, kind) for name, kind in kinds.items()}
    except (OSError, AttributeError, DriverError) as error:
        sys.exit(f"error: the CUDA driver failed: {error}. `engine devices` may say why.")
    result = {"hardware": driver.name(), "latencies": latencies, "launch_microseconds": launches}
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
