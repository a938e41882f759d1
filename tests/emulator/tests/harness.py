"""What the emulator's tests share. They use it through the driver API, as any program would.

tests/engine/emulator.rs runs them, and sets LIBCUDA to the library and NVCC to the compiler.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
from cuda_driver import Driver, DriverError

HERE = Path(__file__).resolve().parent
NVCC = Path(os.environ["NVCC"])
SCRATCH = tempfile.TemporaryDirectory()


def scratch(name):
    return Path(tempfile.mkdtemp(dir=SCRATCH.name)) / name


def fresh_driver(**settings):
    """A copy of the library has state of its own, and reads the EMULATOR_ variables anew."""
    copy = shutil.copy(os.environ["LIBCUDA"], scratch("libcuda.so"))
    variables = {f"EMULATOR_{name.upper()}": str(value) for name, value in settings.items()}
    with mock.patch.dict(os.environ, variables):
        return Driver(str(copy))


@functools.cache
def compiled(name, target="-arch=compute_80"):
    """The PTX of a CUDA file in this folder."""
    out = scratch("out.ptx")
    command = [NVCC, "--ptx", "-std=c++17", "-lineinfo", target, HERE / name]
    subprocess.run([*command, "-o", out], check=True)
    return out.read_text()


def kernel(body, declarations="", target="sm_80"):
    """An entry `k` with a buffer at %buffer, and its thread's number in %t."""
    return f""".version 8.0
.target {target}
.address_size 64
{declarations}
.visible .entry k(.param .u64 buffer) {{
.reg .b32 %t, %r<9>;
.reg .b64 %buffer, %rd<4>;
.reg .pred %p<3>;
ld.param.u64 %buffer, [buffer];
mov.u32 %t, %tid.x;
{body}
ret;
}}"""


def run(driver, function, grid, block, arguments, shared=0):
    """Launches and waits. Each array is uploaded, and afterwards holds what the kernel left."""
    values = [driver.upload(a.tobytes()) if isinstance(a, np.ndarray) else a for a in arguments]
    driver.launch(
        function, np.atleast_1d(grid).tolist(), np.atleast_1d(block).tolist(), values, shared
    )
    driver.synchronise()
    for array, value in zip(arguments, values, strict=True):
        if isinstance(array, np.ndarray):
            array[...] = np.frombuffer(driver.download(value), array.dtype).reshape(array.shape)


@contextlib.contextmanager
def standard_error():
    """Gives a list, which gets what the library has written when the block ends."""
    said, saved = [], os.dup(2)
    with tempfile.TemporaryFile() as file:
        sys.stderr.flush()
        os.dup2(file.fileno(), 2)
        try:
            yield said
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            said.append(file.read().decode())


class Case(unittest.TestCase):
    @contextlib.contextmanager
    def refused(self, status, *parts):
        with standard_error() as said, self.assertRaises(DriverError) as caught:
            yield
        self.assertEqual(caught.exception.status, status, said[0])
        for part in parts:
            self.assertIn(part, said[0])
