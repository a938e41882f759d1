"""Just enough of the CUDA driver API to run PTX from Python, on a card or on the emulator."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Union

COMPUTE_CAPABILITY = (75, 76)
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CLUSTER_DIMENSION, PROGRAMMATIC_STREAM_SERIALIZATION = 4, 6


class DriverError(Exception):
    def __init__(self, call: str, status: int) -> None:
        super().__init__(f"{call} failed with error {status}")
        self.status = status


@dataclass(frozen=True)
class Buffer:
    address: int
    size: int


class Attribute(ctypes.Structure):
    _fields_ = (("id", c_uint), ("padding", c_uint), ("value", c_uint * 16))


class Config(ctypes.Structure):
    _fields_ = (
        ("sizes", c_uint * 6),
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(Attribute)),
        ("count", c_uint),
    )


# An int is passed as 32 bits, and a float as f32.
Argument = Union[Buffer, int, float, c_uint64, "ctypes.Array[c_uint8]"]


class Driver:
    def __init__(self, library: str | None = None, ordinal: int = 0) -> None:
        # The emulator has the first name. A driver without a toolkit has only the second.
        try:
            self.library = ctypes.CDLL(library or "libcuda.so")
        except OSError:
            self.library = ctypes.CDLL(library or "libcuda.so.1")
        self.device, context = c_int(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(self.device), ordinal)
        self.call("cuDevicePrimaryCtxRetain", byref(context), self.device)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise DriverError(name, status)

    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), self.device)
        return text.value.decode()

    def architecture(self) -> int:
        """90 for sm_90."""
        major, minor = c_int(), c_int()
        for value, attribute in zip((major, minor), COMPUTE_CAPABILITY, strict=True):
            self.call("cuDeviceGetAttribute", byref(value), attribute, self.device)
        return 10 * major.value + minor.value

    def runs(self, target: str) -> bool:
        """Whether it takes PTX for a target such as 80, or 90a, which serves no later card."""
        own, least = self.architecture(), int(target.removesuffix("a"))
        return own == least if target.endswith("a") else own >= least

    def allocate(self, size: int) -> Buffer:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return Buffer(address.value, size)

    def upload(self, data: bytes) -> Buffer:
        buffer = self.allocate(len(data))
        self.call("cuMemcpyHtoD_v2", c_uint64(buffer.address), data, c_size_t(len(data)))
        return buffer

    def download(self, buffer: Buffer) -> bytes:
        data = ctypes.create_string_buffer(buffer.size)
        self.call("cuMemcpyDtoH_v2", data, c_uint64(buffer.address), c_size_t(buffer.size))
        return data.raw

    def load(self, ptx: str) -> c_void_p:
        module = c_void_p()
        self.call("cuModuleLoadData", byref(module), c_char_p(ptx.encode()))
        return module

    def function(self, module: c_void_p, name: str) -> c_void_p:
        function = c_void_p()
        self.call("cuModuleGetFunction", byref(function), module, name.encode())
        return function

    def allow_shared(self, function: c_void_p, size: int) -> None:
        self.call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, size)

    def launch(
        self,
        function: c_void_p,
        grid: Sequence[int],
        block: Sequence[int],
        arguments: Sequence[Argument],
        shared: int = 0,
        stream: c_void_p | None = None,
        cluster: int = 1,
        overlaps: bool = False,
    ) -> None:
        values = [as_c_value(argument) for argument in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        sizes = [*grid, 1, 1][:3] + [*block, 1, 1][:3]
        wanted = [Attribute(CLUSTER_DIMENSION, 0, (cluster, 1, 1))] * (cluster > 1)
        wanted += [Attribute(PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1, 0, 0))] * overlaps
        attributes = (Attribute * len(wanted))(*wanted)
        config = Config(tuple(sizes), shared, stream, attributes, len(wanted))
        self.call("cuLaunchKernelEx", byref(config), function, pointers, None)

    def tensor_map(
        self, buffer: Buffer, element: int, shape: Sequence[int], box: Sequence[int], swizzle: int
    ) -> ctypes.Array[c_uint8]:
        """For a dense tensor. Sizes go as in NumPy, and `element` is a CUtensorMapDataType."""
        room, rank = (c_uint8 * 192)(), len(shape)
        result = (c_uint8 * 128).from_buffer(room, -ctypes.addressof(room) % 64)
        strides = [buffer.size // math.prod(shape[:axis]) for axis in range(rank - 1, 0, -1)]
        self.call(
            "cuTensorMapEncodeTiled",
            *(result, element, rank, c_uint64(buffer.address)),
            *((c_uint64 * rank)(*shape[::-1]), (c_uint64 * rank)(*strides)),
            *((c_uint * rank)(*box[::-1]), (c_uint * rank)(*[1] * rank), 0, swizzle, 0, 0),
        )
        return result

    def synchronise(self) -> None:
        self.call("cuCtxSynchronize")


def as_c_value(argument: Argument) -> c_uint64 | c_int | c_float | ctypes.Array[c_uint8]:
    if isinstance(argument, Buffer):
        return c_uint64(argument.address)
    if isinstance(argument, int):
        return c_int(argument)
    return c_float(argument) if isinstance(argument, float) else argument
