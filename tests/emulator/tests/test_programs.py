"""The kernels of programs.cu against NumPy. None may be taken for a mistake."""

import numpy as np
from harness import Case, compiled, fresh_driver, run, standard_error
from numpy.testing import assert_array_equal

VALUES = np.random.default_rng(3).integers(1, 1000, 512, dtype=np.int32) * np.resize(
    np.int32([1, -1, -1]), 512
)


def as_mask(flags):
    return np.packbits(flags, bitorder="little").view(np.int32)[0]


def collatz_steps(value):
    return 0 if value <= 1 else 1 + collatz_steps(3 * value + 1 if value % 2 else value // 2)


class Programs(Case):
    @classmethod
    def setUpClass(cls):
        cls.driver = fresh_driver()
        cls.module = cls.driver.load(compiled("programs.cu"))

    def launch(self, name, grid, block, *arguments, shared=0):
        run(self.driver, self.driver.function(self.module, name), grid, block, arguments, shared)

    def test_cub(self):
        out = np.zeros(1024 + 257, np.int32)
        self.launch("with_cub", 1, 128, VALUES, out)
        ordered, bins = np.sort(VALUES), np.bincount(VALUES & 255, minlength=256)
        assert_array_equal(out, [*ordered, *ordered.cumsum(), *bins, ordered[-1]])

    def test_work_across_lanes(self):
        out = np.zeros((64, 14), np.int32)
        self.launch("across_lanes", 1, 64, VALUES, out)
        for t, row in enumerate(out):
            warp, eight, lane = VALUES[t // 32 * 32 :][:32], VALUES[t // 8 * 8 :][:8], t % 32
            odd = warp & 1 == 1
            expected = [
                eight.sum(),
                eight[: t % 8 + 1].sum(),
                VALUES[t + 3 * (t % 16 < 13)],
                eight[5],
            ]
            expected += [as_mask(warp < 0), as_mask(warp & 3 == warp[lane] & 3), warp.min()]
            expected += [(warp > -990).all() + 2 * (warp > 990).any(), (VALUES[:64] < 0).sum(), 1]
            expected += (
                [odd[:lane].sum(), warp[odd].max(), 0] if odd[lane] else [0, 0, as_mask(~odd)]
            )
            assert_array_equal(row, [*expected, VALUES[t ^ 1]])

    def test_atomics_and_a_lock(self):
        totals = np.zeros(
            1, [("ints", np.int32, 7), ("real", "f4"), ("wide", "f8"), ("large", "u8")]
        )
        self.launch("atomics", 8, 64, VALUES, totals)
        ints, *others = totals[0]
        assert_array_equal(
            ints,
            [VALUES.sum(), VALUES.min(), VALUES.max(), np.bitwise_xor.reduce(VALUES), 12, 24, 0],
        )
        self.assertEqual(others, [VALUES.sum(), VALUES.sum(), 512 << 33])

    def test_a_textbook_reduction(self):
        out = np.zeros(1, np.int32)
        self.launch("textbook_sum", 1, [16, 8], VALUES, out, shared=512)
        self.assertEqual(out[0], VALUES[:128].sum())

    def test_calls_switches_and_generic_addresses(self):
        out, primes = np.full(128, -7, np.int32), [2, 3, 5, 7, 11, 13]
        self.launch("calls_and_switches", 1, 128, VALUES, out)
        for t, v in enumerate(np.abs(VALUES[:128]).tolist()):
            cases = [
                collatz_steps(v),
                v % primes[t % 6],
                v * v,
                -7,
                -v,
                v >> 2,
                v ^ t,
                primes[v % 6],
            ]
            self.assertEqual(out[t], cases[v % 8])

    def test_what_only_looks_like_a_mistake(self):
        out, values = np.zeros((128, 3), np.int32), VALUES[:128]
        self.launch("allowed", 1, 128, VALUES, out)
        signs = np.where(values & 1, 1, -1)
        partners = (signs * values)[np.arange(128) ^ 32]
        sums = values.reshape(2, 64).sum(1).repeat(64)
        assert_array_equal(out.T, [values, values.max() + signs * partners, sums])

    def test_printf(self):
        with standard_error() as said:
            self.launch("prints", 1, 32, np.int32([10]))
        self.assertEqual(said, ["thread 2:  1.25% of 10000000000\n"])

    def test_the_other_shapes_and_types_of_wmma(self):
        random = np.random.default_rng(4)
        for name, (m, n, k), operand, sums in [
            ("wmma_wide", (8, 32, 16), np.float16, np.float32),
            ("wmma_tall", (32, 8, 16), np.float16, np.float16),
            ("wmma_bytes", (16, 16, 16), np.int8, np.int32),
            ("wmma_doubles", (8, 8, 4), np.float64, np.float64),
        ]:
            a, b, c = (random.integers(-9, 10, shape) for shape in [(m, k), (n, k), (n, m)])
            found = c.astype(sums)
            self.launch(name, 1, 32, a.astype(operand), b.astype(operand), found)
            assert_array_equal(found, c + b @ a.T, name)
