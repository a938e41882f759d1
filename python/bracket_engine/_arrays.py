"""Arrays of any library that has DLPack. Those on a GPU stay there."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from . import _native
from ._machine import machine

Array: TypeAlias = Any
"""Anything with `__dlpack__`, or that NumPy takes."""

ON_THE_HOST, ON_A_GPU = (1, 3), (2, 13)
LEGACY_STREAM = 1
KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}


def taken(array: Array, name: str) -> NDArray[Any] | _native.Borrowed:
    if issparse(array):
        raise ValueError(f"`{name}` is sparse. Give `{name}.toarray()`.")
    try:
        if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
            return np.asarray(array)
        array = array.detach() if getattr(array, "requires_grad", False) else array
        kind = array.__dlpack_device__()[0]
        if kind in ON_A_GPU:
            return _native.Borrowed(array.__dlpack__(stream=LEGACY_STREAM))
        if kind in ON_THE_HOST:
            return np.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"`{name}` cannot be read ({error}). Give an array of float32.") from error
    raise ValueError(
        f"`{name}` is on a device of DLPack's type {kind}. Move it to the CPU or to CUDA."
    )


def on_the_host(array: Array, name: str) -> NDArray[Any]:
    """Its elements are real numbers or Booleans."""
    own = taken(array, name)
    if isinstance(own, _native.Borrowed):
        code, bits = own.element
        if code not in KINDS:
            raise ValueError(f"NumPy lacks the type of `{name}`. Convert it to float32 or int64.")
        raw = _native.download(machine(f"cuda:{own.ordinal}", 1, False), own)
        return np.frombuffer(raw, f"{KINDS[code]}{bits // 8}").reshape(own.shape)
    if own.dtype == object:
        own = np.array(own.tolist())
    if own.dtype.kind not in KINDS.values():
        raise ValueError(
            f"`{name}` has the type {own.dtype}. Give numbers; "
            "numpy.unique(labels, return_inverse=True) numbers the classes."
        )
    return own


def floats(array: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ["C", "A"])


def rows_of(X: Array, name: str) -> NDArray[np.float32] | _native.Borrowed:
    rows = taken(X, name)
    if not 2 <= len(rows.shape) <= 4 or 0 in rows.shape:
        raise ValueError(
            f"`{name}` has the shape {tuple(rows.shape)}. Give rows x columns, rows x channels x "
            "samples, or rows x channels x height x width, with no empty axis."
        )
    return rows if isinstance(rows, _native.Borrowed) else floats(on_the_host(rows, name))


def answers_of(y: Array, name: str, rows: int) -> NDArray[np.uint32] | NDArray[np.float32]:
    """Integers are classes. Floats are targets, of which a row may have several."""
    answers = on_the_host(y, name)
    if answers.shape[:1] != (rows,) or answers.ndim > 2 or answers.size == 0:
        raise ValueError(
            f"`{name}` has the shape {answers.shape}. Give one answer for each of the {rows} rows."
        )
    if answers.dtype.kind == "f" or answers.size > rows:
        return floats(answers.reshape(rows, -1))
    if answers.min() < 0 or answers.max() >= 1 << 24:
        raise ValueError(
            f"`{name}` has integers from {answers.min()} to {answers.max()}. Number the classes "
            "from 0, or give floats."
        )
    return np.ascontiguousarray(answers.reshape(rows), np.uint32)


def in_library_of(X: Array, array: _native.GpuArray) -> Array:
    if hasattr(X, "__array_namespace__"):
        library = X.__array_namespace__()
    else:
        library = sys.modules.get(type(X).__module__.partition(".")[0])
    take = getattr(library, "from_dlpack", None)
    return take(array) if take else array
