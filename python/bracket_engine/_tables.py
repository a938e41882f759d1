"""Hands arrays and DataFrames to the engine, which reads their cells as it would a file's."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native

Table: TypeAlias = Any
"""A DataFrame, or whatever NumPy makes an array of. Those libraries share no type."""
Column: TypeAlias = Any
"""The same in one dimension."""

NUMERIC_KINDS = "biuf"


def checked(table: Table) -> Table:
    """A DataFrame as it is, and anything else as an array of two dimensions."""
    if hasattr(table, "columns"):
        return table
    if hasattr(table, "toarray"):
        raise TypeError("X is sparse. Give X.toarray().")
    array = np.asarray(table)
    if array.ndim < 2:
        raise ValueError(f"X has the shape {array.shape}. Give it a row for each example.")
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def names_of(table: Table) -> list[str] | None:
    return [str(name) for name in table.columns] if hasattr(table, "columns") else None


def numbered(count: int) -> list[str]:
    return [str(place) for place in range(count)]


def is_numeric(table: Table) -> bool:
    return not hasattr(table, "columns") and table.dtype.kind in NUMERIC_KINDS


def factorize(column: Column) -> tuple[NDArray[np.int64], list[Any]]:
    """Each row's index among the different values, and those values. None has the index -1."""
    if hasattr(column, "factorize"):
        indices, values = column.factorize()
        return np.asarray(indices, np.int64), list(values)
    column = np.asarray(column)
    if column.shape[1:] == (1,):
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(f"a column has the shape {column.shape}. Give it one value for each row.")
    if column.dtype != object:
        values, indices = np.unique(column, return_inverse=True)
        return indices.astype(np.int64), list(values)
    places: dict[Any, int] = {}
    indices = [-1 if cell is None else places.setdefault(cell, len(places)) for cell in column]
    return np.array(indices, np.int64), list(places)


def push_text(frame: _native.Frame, name: str, column: Column) -> None:
    indices, values = factorize(column)
    frame.push_text(name, [spelled(value) for value in values], indices)


def spelled(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def to_frame(table: Table, names: Sequence[str], as_text: Collection[str] = ()) -> _native.Frame:
    """The columns in `as_text` keep all of their digits, which float32 would not."""
    if table.shape[1] != len(names):
        raise ValueError(f"X has {table.shape[1]} columns, where {len(names)} are expected.")
    frame = _native.Frame()
    for place, name in enumerate(names):
        is_pandas = hasattr(table, "iloc")
        column = table.iloc[:, place] if is_pandas else np.asarray(table[:, place])
        if column.dtype.kind not in NUMERIC_KINDS or name in as_text:
            push_text(frame, name, column)
            continue
        if is_pandas:
            column = column.to_numpy(np.float64, na_value=np.nan)
        # The engine names the cell that is too large.
        with np.errstate(over="ignore"):
            frame.push_numbers(name, np.ascontiguousarray(column, np.float32))
    return frame


def push_beside(frame: _native.Frame, name: str, taken: Collection[str], column: Column) -> str:
    """Adds labels or groups under a name that no feature has, and returns that name."""
    while name in {other.strip().lower() for other in taken}:
        name += "_"
    push_text(frame, name, column)
    return name
