"""Our top GEMM's counts beside those of Triton's, at the same tile and on the same interpreter."""

import json
import subprocess
from ctypes import c_uint64
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from harness import Case, fresh_driver, run, scratch
from test_triton import operands
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SIDE = 512


@triton.jit
def product(a, b, c, m, n, k):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    depth = tl.arange(0, 32)
    left, right = a + rows % m * k + depth[None, :], b + depth[:, None] * n + columns % n
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, k, 32):
        x = tl.load(left, depth[None, :] < k - start, other=0)
        total = tl.dot(x, tl.load(right, depth[:, None] < k - start, other=0), total)
        left, right = left + 32, right + 32 * n
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def tritons_counts(stages):
    types = dict(zip(product.arg_names, ["*bf16", "*bf16", "*fp32", *["i32"] * 3], strict=True))
    source = ASTSource(product, types, {}, {(i,): [["tt.divisibility", 16]] for i in range(6)})
    options = {"num_warps": 4, "num_stages": stages}
    built = triton.compile(source, target=GPUTarget("cuda", 80, 32), options=options)
    file = scratch(f"counts-{stages}")
    driver = fresh_driver(counts=file)
    entry = driver.function(driver.load(built.asm["ptx"]), built.metadata.name)
    driver.allow_shared(entry, built.metadata.shared)
    random = np.random.default_rng(0)
    (a, exact_a), (b, exact_b) = (operands("bf16", (SIDE, SIDE), random) for _ in range(2))
    c = np.full((SIDE, SIDE), np.nan, np.float32)
    arguments = [a, b, c, SIDE, SIDE, SIDE, c_uint64(0), c_uint64(0)]
    run(driver, entry, [SIDE // 128] * 2, 128, arguments, built.metadata.shared)
    np.testing.assert_allclose(c, exact_a @ exact_b, atol=1e-3)
    return json.loads(file.read_text())


class Matmul(Case):
    def test_it_does_no_more_than_tritons_and_has_no_bank_conflict(self):
        script = Path(__file__).parents[3] / "scripts/count"
        words = f"op/matmul --sizes {SIDE} --precision bf16 --default-only --json".split()
        output = subprocess.run([script, *words], capture_output=True, check=True).stdout
        ours = json.loads(output)["cases"][0]["kernels"][-1]
        self.assertEqual(ours["kernel"], "linear_forward_pipelined_bf16")
        theirs = [tritons_counts(stages) for stages in (3, 4)]
        for field in ("instructions", "shared_wavefronts", "mma"):
            least = min(counts[field] for counts in theirs)
            print(f"{field}: {ours[field]} against Triton's {least}")
            self.assertLessEqual(ours[field], 1.2 * least)
        # For 32 of k a warp has 16 ldmatrix and 8 cp.async, of four wavefronts each if no two lanes
        # meet in a bank. The copies run three stages ahead.
        warps, rounds = 4 * (SIDE // 128) ** 2, SIDE // 32
        self.assertEqual(ours["shared_wavefronts"], 4 * warps * (16 * rounds + 8 * (rounds + 3)))
