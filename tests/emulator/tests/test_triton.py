"""Triton's PTX is known to be right on hardware, so it checks our reading of the PTX manual."""

import itertools
import math
import os
from ctypes import c_uint64

import numpy as np
import triton
import triton.language as tl
from harness import Case, fresh_driver, scratch
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST
from triton.compiler import ASTSource

os.environ.setdefault("TRITON_CACHE_DIR", str(scratch("triton")))


@triton.jit
def matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, k, BK):
        across, down = start + tl.arange(0, BK)[None, :], start + tl.arange(0, BK)[:, None]
        left = a + (across * m + rows if A_TRANSPOSED else rows * k + across)
        right = b + (columns * k + down if B_TRANSPOSED else down * n + columns)
        x = tl.load(left, (rows < m) & (across < k), other=0)
        y = tl.load(right, (down < k) & (columns < n), other=0)
        total = tl.dot(x, y, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def attention(q, k, v, out, length, BLOCK: tl.constexpr, WIDTH: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    features = tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + rows[:, None] * WIDTH + features)
    largest, sums = tl.full((BLOCK,), -float("inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, WIDTH), tl.float32)
    for start in range(0, length, BLOCK):
        places = (start + tl.arange(0, BLOCK))[:, None] * WIDTH + features
        scores = tl.dot(queries, tl.trans(tl.load(k + places))) / tl.sqrt(WIDTH * 1.0)
        larger = tl.maximum(largest, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - larger[:, None]), tl.exp(largest - larger)
        sums, largest = sums * shrink + tl.sum(weights, 1), larger
        total = tl.dot(weights.to(tl.float16), tl.load(v + places), total * shrink[:, None])
    tl.store(out + rows[:, None] * WIDTH + features, (total / sums[:, None]).to(tl.float16))


@triton.jit
def row_statistics(x, ordered, running, best, histogram, total, WIDTH: tl.constexpr):
    places = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + places)
    tl.store(ordered + places, tl.sort(row))
    tl.store(running + places, tl.cumsum(tl.sigmoid(row) * tl.log(1 + row * row), 0))
    tl.store(best + tl.program_id(0), tl.argmax(row, 0))
    bins = tl.minimum(tl.abs(row) * 4, 15).to(tl.int32)
    tl.atomic_add(histogram + tl.arange(0, 16), tl.histogram(bins, 16))
    tl.atomic_add(total, tl.sum(tl.cos(row)))


@triton.jit
def described(
    a, b, c, k, B_TRANSPOSED: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        right = b.load([n, start]).T if B_TRANSPOSED else b.load([start, n])
        total = tl.dot(a.load([m, start]), right, total)
    c.store([m, n], total)


@triton.jit
def self_described(a, b, c, m, n, k):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [64, 32])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [32, 64])
    sums = tl.make_tensor_descriptor(c, [m, n], [n, 1], [64, 64])
    row, column, start = tl.program_id(0) * 64, tl.program_id(1) * 64, tl.program_id(2) * 32
    sums.atomic_add([row, column], tl.dot(left.load([row, start]), right.load([start, column])))


def launch(
    function, types, constants, grid, arguments, aligned=True, arch=80, driver=None, **options
):
    """Returns the PTX. An array of the type `tensordesc` is passed as Triton's launcher does."""
    signature = dict(zip(function.arg_names, types, strict=False))
    source = ASTSource(
        function,
        signature | dict.fromkeys(constants, "constexpr"),
        constants,
        {(i,): [["tt.divisibility", 16]] for i, t in enumerate(types) if aligned and "<" not in t},
    )
    built = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
    about, driver = built.metadata, driver or fresh_driver()
    entry = driver.function(driver.load(built.asm["ptx"]), about.name)
    driver.allow_shared(entry, about.shared)
    maps, values, arrays = iter(about.tensordesc_meta or []), [], []
    for kind, value in zip(types, arguments, strict=True):
        if not isinstance(value, np.ndarray):
            values.append(value)
            continue
        buffer = driver.upload(value.tobytes())
        arrays.append((value, buffer))
        if "<" not in kind:
            values.append(buffer)
            continue
        tile = next(maps)
        element = TMA_DTYPE_DEVICE_TO_HOST[tile["elem_type"]]
        values.append(
            driver.tensor_map(buffer, element, value.shape, tile["block_size"], tile["swizzle"])
        )
        values += [*value.shape, *(c_uint64(step // value.itemsize) for step in value.strides)]
    # Triton adds two pointers to scratch memory.
    grid = np.atleast_1d(grid).tolist()
    values += [driver.allocate(1 + about.global_scratch_size * math.prod(grid)), c_uint64(0)]
    grid[0] *= about.num_ctas
    driver.launch(entry, grid, [32 * about.num_warps], values, about.shared)
    for array, buffer in arrays:
        array[...] = np.frombuffer(driver.download(buffer), array.dtype).reshape(array.shape)
    return built.asm["ptx"]


def operands(kind, shape, random):
    """What is stored, and its exact values."""
    if kind == "i8":
        stored = random.integers(-128, 128, shape, dtype=np.int8)
        return stored, stored.astype(np.float64)
    values = random.standard_normal(shape, dtype=np.float32)
    if kind == "fp16":
        return values.astype(np.float16), values.astype(np.float16).astype(np.float64)
    kept = values.view(np.uint32) & np.uint32(0xFFFF0000 if kind == "bf16" else 0xFFFFE000)
    stored = (kept >> 16).astype(np.uint16) if kind == "bf16" else kept.view(np.float32)
    return stored, kept.view(np.float32).astype(np.float64)


class Triton(Case):
    def product(self, kind, transposed, sizes, tile, **options):
        (m, n, k), random = sizes, np.random.default_rng(0)
        (a, exact_a), (b, exact_b) = operands(kind, (m, k), random), operands(kind, (k, n), random)
        a, b = (
            np.ascontiguousarray(x.T if flip else x)
            for x, flip in zip((a, b), transposed, strict=True)
        )
        c = np.full((m, n), -1, np.int32) if kind == "i8" else np.full((m, n), np.nan, np.float32)
        types = [f"*{kind}", f"*{kind}", "*i32" if kind == "i8" else "*fp32", "i32", "i32", "i32"]
        constants = dict(zip(matmul.arg_names[6:], [*transposed, *tile], strict=True))
        grid = [-(-m // tile[0]), -(-n // tile[1])]
        ptx = launch(matmul, types, constants, grid, [a, b, c, m, n, k], **options)
        self.assert_product(c, exact_a, exact_b)
        return ptx

    def assert_product(self, c, a, b):
        # The operands are exact, so only the f32 sums round.
        bound = 0 if c.dtype == np.int32 else 2e-6 * (np.abs(a) @ np.abs(b))
        self.assertTrue(np.all(np.abs(c - a @ b) <= bound))

    def test_products_of_each_type_and_layout_match_f64(self):
        names = {"bf16": ".bf16.bf16", "fp16": ".f16.f16", "fp32": ".tf32.tf32", "i8": ".s8.s8"}
        for (kind, name), *transposed in itertools.product(names.items(), (0, 1), (0, 1)):
            with self.subTest(kind=kind, transposed=transposed):
                ptx = self.product(kind, transposed, (80, 112, 208), (64, 64, 32 << (kind == "i8")))
                for form in ("mma.sync", name, "cp.async"):
                    self.assertIn(form, ptx)
                if kind.endswith("16"):
                    self.assertIn("ldmatrix", ptx)
                    self.assertEqual(".trans" in ptx, transposed != [0, 1])

    def test_other_tiles_and_unaligned_sizes(self):
        self.product("bf16", (0, 0), (144, 128, 160), (128, 128, 32), num_warps=8, num_stages=4)
        self.product("fp16", (0, 1), (16, 32, 48), (16, 16, 16), num_stages=2)
        self.product("fp16", (1, 0), (37, 29, 45), (32, 32, 16), num_warps=1, aligned=False)

    def test_hoppers_products_of_each_type_layout_and_swizzle_match_f64(self):
        # A tile's contiguous side sets its swizzle: 32, 64 or 128 bytes.
        for kind, transposed, tile, options in [
            ("bf16", (0, 0), (128, 128, 64), {"num_warps": 8}),
            ("bf16", (1, 1), (64, 32, 32), {}),
            ("fp16", (1, 0), (64, 16, 16), {}),
            ("fp16", (0, 1), (128, 64, 16), {"num_ctas": 2}),
            ("fp16", (0, 0), (64, 32, 32), {"aligned": False}),
            ("fp32", (0, 1), (64, 64, 32), {}),
            ("fp32", (1, 0), (64, 32, 16), {}),
            ("i8", (0, 1), (64, 64, 64), {}),
        ]:
            with self.subTest(kind=kind, transposed=transposed, tile=tile):
                ptx = self.product(kind, transposed, (144, 112, 272), tile, arch=90, **options)
                self.assertIn("wgmma.mma_async", ptx)

    def test_hoppers_products_with_tensor_descriptors_match_f64(self):
        (m, n, k), random = (200, 72, 264), np.random.default_rng(4)
        for kind, transposed, (rows, columns, depth) in [
            ("bf16", False, (128, 64, 64)),
            ("fp16", True, (64, 16, 32)),
            ("fp32", True, (64, 32, 16)),
        ]:
            (a, exact_a), (b, exact_b) = (
                operands(kind, shape, random) for shape in [(m, k), (k, n)]
            )
            boxes = [
                [rows, depth],
                [columns, depth] if transposed else [depth, columns],
                [rows, columns],
            ]
            types = [
                f"tensordesc<{t}{box}>".replace(" ", "")
                for t, box in zip([kind, kind, "fp32"], boxes, strict=True)
            ]
            c, grid = np.full((m, n), np.nan, np.float32), [-(-m // rows), -(-n // columns)]
            arguments = [a, b.T.copy() if transposed else b, c, k]
            with self.subTest(kind=kind):
                ptx = launch(
                    described,
                    [*types, "i32"],
                    {"B_TRANSPOSED": transposed, "BM": rows, "BN": columns, "BK": depth},
                    grid,
                    arguments,
                    aligned=False,
                    arch=90,
                )
                for form in ("wgmma.mma_async", "cp.async.bulk.tensor.2d", "mbarrier.try_wait"):
                    self.assertIn(form, ptx)
                self.assert_product(c, exact_a, exact_b)

    def test_descriptors_that_the_kernel_makes_and_a_sum_over_blocks(self):
        (m, n, k), random = (80, 96, 80), np.random.default_rng(5)
        (a, exact_a), (b, exact_b) = (operands("bf16", shape, random) for shape in [(m, k), (k, n)])
        c, types = np.zeros((m, n), np.float32), ["*bf16", "*bf16", "*fp32", "i32", "i32", "i32"]
        ptx = launch(self_described, types, {}, [2, 2, 3], [a, b, c, m, n, k], arch=90)
        self.assertIn("tensormap.replace", ptx)
        self.assertIn("cp.reduce.async.bulk.tensor", ptx)
        self.assert_product(c, exact_a, exact_b)

    def test_attention(self):
        for arch, block, width, warps in [(80, 64, 32, 4), (90, 64, 32, 4), (90, 128, 64, 8)]:
            q, k, v = np.random.default_rng(1).standard_normal((3, 256, width)).astype(np.float16)
            out, types = np.full_like(q, np.nan), ["*fp16"] * 4 + ["i32"]
            sizes, arguments = {"BLOCK": block, "WIDTH": width}, [q, k, v, out, 256]
            with self.subTest(arch=arch, block=block):
                ptx = launch(
                    attention, types, sizes, 256 // block, arguments, arch=arch, num_warps=warps
                )
                self.assertEqual("wgmma.mma_async" in ptx, arch == 90)
                weights = np.exp(q.astype(np.float64) @ k.T / np.sqrt(width))
                self.assertLess(
                    np.abs(out - weights @ v / weights.sum(1, keepdims=True)).max(), 1e-3
                )

    def test_sorts_scans_reductions_and_atomics(self):
        x = np.random.default_rng(2).standard_normal((5, 256), dtype=np.float32)
        ordered, running = np.full((2, *x.shape), np.nan, np.float32)
        best, histogram, total = (
            np.zeros(5, np.int32),
            np.zeros(16, np.int32),
            np.zeros(1, np.float32),
        )
        types = ["*fp32"] * 3 + ["*i32", "*i32", "*fp32"]
        launch(
            row_statistics, types, {"WIDTH": 256}, 5, [x, ordered, running, best, histogram, total]
        )
        exact = x.astype(np.float64)
        np.testing.assert_array_equal(ordered, np.sort(x))
        np.testing.assert_array_equal(best, x.argmax(1))
        bins = np.minimum(np.abs(x) * 4, 15).astype(int)
        np.testing.assert_array_equal(histogram, np.bincount(bins.ravel(), minlength=16))
        terms = np.log1p(exact**2) / (1 + np.exp(-exact))
        np.testing.assert_allclose(running, terms.cumsum(1), rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(total, np.cos(exact).sum(), rtol=1e-5)
