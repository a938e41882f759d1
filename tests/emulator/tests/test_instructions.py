"""Each case of instructions.cu gives on the emulator what it gives on the host."""

import ctypes
import re
import subprocess

import numpy as np
from harness import HERE, NVCC, Case, compiled, fresh_driver, run, scratch

COUNT = 4096
# The largest errors that CUDA's programming guide gives for these functions, and one to spare.
ULPS = 5


def inputs(kind):
    """Three operands for each thread: special values, small ones, and ones of any size."""
    random, shape = np.random.default_rng(0), (COUNT, 3)
    if kind == "int":
        special = np.array(
            [0, 1, 2**64 - 1, 2**31, 2**31 - 1, 2**63, 2**32, 2**15, 0x7C00], np.uint64
        )
        any_size = random.integers(0, 2**64, shape, dtype=np.uint64)
        small = any_size >> random.integers(0, 64, shape, dtype=np.uint64)
    else:
        special = np.array([0, -0.0, 1, -1, 0.5, 2.5, 65520, 448, 2**31, np.inf, -np.inf, np.nan])
        exponents = random.integers(*((-150, 126) if kind == "f32" else (-300, 300)), shape)
        any_size = np.ldexp(random.uniform(-2, 2, shape), exponents)
        small = np.ldexp(random.uniform(-2, 2, shape), random.integers(-26, 18, shape))
    choices = [random.choice(special, shape), small, any_size]
    values = np.choose(random.choice(3, shape, p=[0.2, 0.4, 0.4]), choices)
    return (
        values.astype(np.float32).view(np.uint32).astype(np.uint64)
        if kind == "f32"
        else values.view(np.uint64)
    )


class Instructions(Case):
    def test_every_case_agrees_with_the_host(self):
        library = scratch("host.so")
        flags = "-std=c++17 -O1 -w -shared -fPIC -fwrapv -frounding-math -ffp-contract=off -xc++"
        include = f"-I{NVCC.resolve().parent.parent / 'include'}"
        subprocess.run(
            ["c++", *flags.split(), include, HERE / "instructions.cu", "-o", library], check=True
        )
        # sm_90 has more of these as single instructions, and sm_80 builds them from others.
        host, driver = ctypes.CDLL(str(library)), fresh_driver()
        for target in ("-arch=compute_80", "-arch=compute_90"):
            ptx = compiled("instructions.cu", target)
            module, names = driver.load(ptx), re.findall(r"\.entry (\w+)", ptx)
            self.assertGreater(len(names), 200)
            for name in names:
                with self.subTest(name, target=target):
                    operands = inputs(name[:3])
                    found, expected = np.zeros((2, COUNT), np.uint64)
                    run(driver, driver.function(module, name), COUNT // 128, 128, [operands, found])
                    pointers = (ctypes.c_void_p(a.ctypes.data) for a in (operands, expected))
                    getattr(host, name)(*pointers, COUNT)
                    gaps = np.maximum(found, expected) - np.minimum(found, expected)
                    wrong = (gaps > (ULPS if name.endswith("__near") else 0)).nonzero()[0][:3]
                    shown = [[hex(x) for x in (*operands[i], found[i], expected[i])] for i in wrong]
                    self.assertEqual(shown, [], "a, b, c, found and expected")
