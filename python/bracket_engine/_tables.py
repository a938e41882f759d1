"""Hands arrays and DataFrames to the engine as Arrow's arrays, which it reads like Parquet."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse

from . import _native

Table: TypeAlias = Any
"""A DataFrame, an Arrow table, a sparse matrix, or whatever NumPy makes an array of."""
Column: TypeAlias = Any
"""The same in one dimension."""

NUMERIC_KINDS = "biuf"


def is_pandas(table: Table) -> bool:
    return hasattr(table, "iloc")


def checked(table: Table) -> Table:
    """A pandas DataFrame, an Arrow table, a sparse matrix, or else an array of two dimensions."""
    if hasattr(table, "columns"):
        return table if is_pandas(table) else pa.table(table)
    array = table if issparse(table) else np.asarray(table)
    if array.ndim < 2 or (issparse(array) and array.ndim > 2):
        raise ValueError(
            f"X has the shape {array.shape}. Reshape your data to have a row for each example."
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give X.real and X.imag as columns.")
    return array if array.ndim == 2 else array.reshape(len(array), int(np.prod(array.shape[1:])))


def to_sparse(matrix: Table) -> _native.Sparse:
    entries = matrix.tocoo()
    places = [entries.row.astype(np.uintp), entries.col.astype(np.uintp)]
    with np.errstate(over="ignore"):
        return _native.Sparse(list(matrix.shape), places, entries.data.astype(np.float32))


def names_of(table: Table) -> list[str] | None:
    if isinstance(table, np.ndarray) or issparse(table):
        return None
    return [str(name) for name in (table.columns if is_pandas(table) else table.column_names)]


def numbered(count: int) -> list[str]:
    return [str(place) for place in range(count)]


def is_numeric(table: Table) -> bool:
    return isinstance(table, np.ndarray) and table.dtype.kind in NUMERIC_KINDS


def columns_of(table: Table) -> Iterable[Column]:
    if is_pandas(table):
        return (column for _, column in table.items())
    columns: Iterable[Column] = table.T if isinstance(table, np.ndarray) else table.columns
    return columns


def rows_at(X: Table, places: NDArray[np.int64]) -> Table:
    """These rows, in whatever type X has."""
    if isinstance(X, list | tuple):
        return [X[place] for place in places]
    if isinstance(X, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        return X.take(places)
    if issparse(X):
        return X.tocsr()[places]
    return X.iloc[places] if is_pandas(X) else X[places]


def one_column(column: Column) -> Column:
    """A value for each row, though they may have come in the shape (n, 1)."""
    if is_pandas(column) and column.ndim == 1:
        return column
    array = np.asarray(column)
    if array.shape[1:] == (1,):
        return array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"a column has the shape {array.shape}. Give it one value for each row.")
    return array


def factorize(column: Column) -> tuple[NDArray[np.int64], list[Any]]:
    """Each row's index among the different values, and those values. None has the index -1."""
    if hasattr(column, "factorize"):
        indices, values = column.factorize()
        return np.asarray(indices, np.int64), list(values)
    if column.dtype != object:
        values, indices = np.unique(column, return_inverse=True)
        return indices.astype(np.int64), list(values)
    places: dict[Any, int] = {}
    indices = [-1 if cell is None else places.setdefault(cell, len(places)) for cell in column]
    return np.array(indices, np.int64), list(places)


def array_of(values: Sequence[Any]) -> NDArray[Any]:
    """NumPy would make text of the numbers that stand beside text."""
    is_mixed = len({isinstance(value, str) for value in values}) > 1
    return np.array(values, object if is_mixed else None)


def spelled(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_text(column: Column) -> pa.Array:
    texts = [None if cell is None else spelled(cell) for cell in column]
    return pa.array(texts, pa.large_string())


def to_arrow(column: Column) -> pa.Array:
    """What Arrow has no one type for, such as numbers among text, is text."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            column = as_text(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if getattr(column.type, "extension_name", None) == "pandas.period":
        return column.storage.view(pa.timestamp("s"))
    return column


def renamed(table: Table, names: Sequence[str]) -> pa.Table:
    return pa.table([to_arrow(column) for column in columns_of(table)], names=names)


def to_frame(table: Table, names: Sequence[str]) -> _native.Frame:
    """A DataFrame's index comes too if it has a name, as it would in a Parquet file."""
    if table.shape[1] != len(names):
        raise ValueError(f"X has {table.shape[1]} columns, where {len(names)} are expected.")
    if issparse(table):
        return _native.Frame(to_sparse(table))
    frame, indices = _native.Frame(None), index_names(table)
    for name, column in zip(names, columns_of(table), strict=True):
        (frame.push_index if name in indices else frame.push)(name, to_arrow(column))
    for level, name in enumerate(table.index.names if is_pandas(table) else ()):
        if str(name) in indices:
            frame.push_index(str(name), to_arrow(table.index.get_level_values(level)))
    return frame


def index_names(table: Table) -> list[str]:
    if is_pandas(table):
        taken = {str(name).strip().lower() for name in table.columns}
        names = [str(name) for name in table.index.names if name is not None]
        return [name for name in names if name.strip().lower() not in taken]
    about = table.schema.pandas_metadata if isinstance(table, pa.Table) else None
    return [name for name in (about or {}).get("index_columns", ()) if isinstance(name, str)]


def push_beside(frame: _native.Frame, name: str, taken: Collection[str], column: Column) -> str:
    """Adds labels or groups under a name that no other column has, and returns that name."""
    while name in {other.strip().lower() for other in taken}:
        name += "_"
    column = one_column(column)
    array = to_arrow(column)
    frame.push(name, as_text(column) if pa.types.is_temporal(array.type) else array)
    return name


def push_groups(
    frame: _native.Frame, taken: Collection[str], groups: Column | None, group: str | None
) -> str | None:
    """The name of the column of groups, which is added if `groups` has its values."""
    if groups is not None and group is not None:
        raise ValueError("give either `groups` or `group`, and not both.")
    return group if groups is None else push_beside(frame, "groups", taken, groups)
