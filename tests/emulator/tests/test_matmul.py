"""Our top GEMMs' counts beside those of Triton's, at the same tile and on the same interpreter."""

import json
import subprocess
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from harness import Case, fresh_driver, scratch
from test_triton import described, launch, operands

SIDE = 512


@triton.jit
def product(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    depth = tl.arange(0, BK)
    left, right = a + rows % m * k + depth[None, :], b + depth[:, None] * n + columns % n
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        x = tl.load(left, depth[None, :] < k - start, other=0)
        total = tl.dot(x, tl.load(right, depth[:, None] < k - start, other=0), total)
        left, right = left + BK, right + BK * n
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def tritons_counts(kernel, tile, **options):
    random, (rows, columns, depth) = np.random.default_rng(0), tile
    (a, exact_a), (b, exact_b) = (operands("bf16", (SIDE, SIDE), random) for _ in range(2))
    c = np.full((SIDE, SIDE), np.nan, np.float32)
    constants = {"BM": rows, "BN": columns, "BK": depth}
    if kernel is described:
        boxes = [("bf16", rows, depth), ("bf16", depth, columns), ("fp32", rows, columns)]
        types = ["tensordesc<{}[{},{}]>".format(*box) for box in boxes] + ["i32"]
        constants, arguments = constants | {"B_TRANSPOSED": False}, [a, b, c, SIDE]
    else:
        types, arguments = ["*bf16", "*bf16", "*fp32", *["i32"] * 3], [a, b, c, SIDE, SIDE, SIDE]
    file, grid = scratch("counts"), [SIDE // rows, SIDE // columns]
    options |= {"aligned": kernel is product, "driver": fresh_driver(counts=file)}
    launch(kernel, types, constants, grid, arguments, **options)
    np.testing.assert_allclose(c, exact_a @ exact_b, atol=1e-3)
    return json.loads(file.read_text())


def our_counts(variant):
    script = Path(__file__).parents[3] / "scripts/count"
    words = f"op/matmul-rounded --sizes {SIDE} --precision bf16 --default-only --json".split()
    command = [script, *words, "--variant", f"all={variant}"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return json.loads(output)["cases"][0]["kernels"][-1]


class Matmul(Case):
    def assert_within(self, factor, ours, theirs, fields):
        for field in fields:
            least = min(counts[field] for counts in theirs)
            print(f"{field}: {ours[field]} against Triton's {[one[field] for one in theirs]}")
            self.assertLessEqual(ours[field], factor * least)

    def test_wgmma_does_no_more_than_tritons_with_pointers_or_with_descriptors(self):
        ours = our_counts("wgmma-bf16")
        self.assertEqual(ours["kernel"], "gemm_wgmma_bf16")
        theirs = [
            tritons_counts(kernel, (128, 256, 64), arch=90, num_warps=8, num_stages=stages)
            for kernel, stages in [(product, 3), (product, 4), (described, 2)]
        ]
        self.assert_within(1, ours, theirs, ["instructions", "shared_wavefronts"])

    def test_pipelined_is_near_tritons_and_has_no_bank_conflict(self):
        ours = our_counts("pipelined-bf16")
        self.assertEqual(ours["kernel"], "linear_forward_pipelined_bf16")
        theirs = [
            tritons_counts(product, (128, 128, 32), num_warps=4, num_stages=stages)
            for stages in (3, 4)
        ]
        self.assert_within(1.2, ours, theirs, ["instructions", "shared_wavefronts", "mma"])
        # For 32 of k a warp has 16 ldmatrix and 8 cp.async, of four wavefronts each if no two lanes
        # meet in a bank. The copies run three stages ahead.
        warps, rounds = 4 * (SIDE // 128) ** 2, SIDE // 32
        self.assertEqual(ours["shared_wavefronts"], 4 * warps * (16 * rounds + 8 * (rounds + 3)))
