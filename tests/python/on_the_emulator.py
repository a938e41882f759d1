"""Runs beside the emulator. It plays another library, with arrays and a stream of its own."""

import ctypes as c
import gc

import numpy as np
from bracket_engine import devices, losses, sweep

cuda = c.CDLL("libcuda.so")
DELETER = c.CFUNCTYPE(None, c.c_void_p)
c.pythonapi.PyCapsule_New.restype = c.py_object
c.pythonapi.PyCapsule_GetPointer.restype = c.c_void_p
FRESH, USED = b"dltensor", b"used_dltensor"


class Managed(c.Structure):
    _fields_ = (
        ("data", c.c_uint64),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
        ("context", c.c_void_p),
        ("deleter", DELETER),
    )


def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name


def made(name, *arguments):
    handle = c.c_uint64()
    call(name, c.byref(handle), *arguments)
    return handle


call("cuInit", 0)
call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
STREAM = made("cuStreamCreate", 1)


class OnGpu:
    """A view of an array, whose upload is still queued on a stream that blocks no other."""

    lent = 0

    def __init__(self, whole, view=lambda whole: whole):
        self.whole, self.view = whole, view(whole)
        size = c.c_size_t(whole.nbytes)
        self.address = made("cuMemAlloc_v2", size)
        staged = made("cuMemAlloc_v2", size)
        call("cuMemcpyHtoD_v2", staged, c.c_void_p(whole.ctypes.data), size)
        call("cuMemcpyDtoDAsync_v2", self.address, staged, size, STREAM)
        self.kept = []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        assert stream not in (None, -1, 0)
        event = made("cuEventCreate", 0)
        call("cuEventRecord", event, STREAM)
        call("cuStreamWaitEvent", c.c_void_p(stream), event, 0)

        def delete(_):
            OnGpu.lent -= 1

        view, axes = self.view, c.c_int64 * self.view.ndim
        strides = axes(*(step // view.itemsize for step in view.strides))
        offset = view.ctypes.data - self.whole.ctypes.data
        element = "iuf".index(view.dtype.kind), 8 * view.itemsize, 1
        layout = axes(*view.shape), strides, offset
        self.kept.append(
            Managed(self.address.value, (2, 0), view.ndim, *element, *layout, None, DELETER(delete))
        )
        OnGpu.lent += 1
        return c.pythonapi.PyCapsule_New(c.byref(self.kept[-1]), FRESH, None)

    def __array_namespace__(self):
        return self

    @staticmethod
    def from_dlpack(array):
        """It reads on its own stream, and deletes the tensor before that has ended."""
        assert array.__dlpack_device__() == (2, 0)
        array.__dlpack__()
        capsule = c.py_object(array.__dlpack__(stream=STREAM.value, max_version=(1, 0)))
        address = c.pythonapi.PyCapsule_GetPointer(capsule, FRESH)
        c.pythonapi.PyCapsule_SetName(capsule, USED)
        tensor = Managed.from_address(address)
        shape, strides = tensor.shape[:3], [4 * step for step in tensor.strides[:3]]
        assert (tensor.ndim, tensor.code, tensor.bits) == (3, 2, 32)
        size = c.c_size_t(4 * int(np.prod(shape)))
        copy = made("cuMemAlloc_v2", size)
        call("cuMemcpyDtoDAsync_v2", copy, c.c_uint64(tensor.data), size, STREAM)
        tensor.deleter(address)

        def read():
            values = np.empty(shape, np.float32)
            call("cuStreamSynchronize", STREAM)
            call("cuMemcpyDtoH_v2", c.c_void_p(values.ctypes.data), copy, size)
            return np.lib.stride_tricks.as_strided(values, shape, strides)

        return read


def focal(z, answer, knob):
    log_p = losses.log_softmax(z)[answer]
    return -((1 - losses.exp(log_p)) ** knob) * log_p


assert devices()["device"] == "emulator"
random = np.random.default_rng(0)
y = random.integers(3, size=(70, 2))
for shape, view, net in [
    ((5, 70), lambda whole: whole.T[::-1], {"hidden": [[4], [3, 3, 3]]}),
    (
        (70, 6, 5, 2),
        lambda whole: whole.transpose(0, 3, 1, 2),
        {"layers": [("conv", 3, 2), "relu-pool"]},
    ),
]:
    X = OnGpu(random.normal(size=shape).astype(np.float32), view)
    shared = net | {"loss": focal, "knobs": [1, 2], "epochs": 2, "verbose": False}
    ours = sweep(X, OnGpu(y, lambda whole: whole[:, 1]), validation=(X, y[:, 0]), **shared)
    theirs = sweep(X.view, y[:, 1], validation=(X.view, y[:, 0]), device="cpu", **shared)
    for found, wanted in [
        (ours.losses, theirs.losses),
        (ours.validation_losses, theirs.validation_losses),
        (ours.logits(X)(), theirs.logits(X.view)),
    ]:
        np.testing.assert_allclose(found, wanted, atol=2e-5, equal_nan=False)

for X, options, says in [
    (OnGpu(np.ones((70, 2))), {}, "float32"),
    (OnGpu(np.full((70, 2), np.nan, np.float32)), {}, "140 of the rows' values are NaN"),
    (OnGpu(np.ones((70, 2), np.float32)), {"device": "cpu"}, "Move it"),
]:
    try:
        sweep(X, y[:, 0], **options)
    except ValueError as error:
        assert says in str(error), error
    else:
        raise AssertionError(says)
gc.collect()
assert OnGpu.lent == 0
print("All is well.")
