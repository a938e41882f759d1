"""A policy: deciding rows, exporting it, and keeping it honest."""

import json
import warnings
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from . import _native, _tables
from ._tables import Column, Table

ROWS_AT_ONCE = 8192
"""Their text is made into Python's strings together, with the GIL held."""


class PolicyWarning(UserWarning):
    """Something that the owner of a policy should know, such as a class that it gets wrong."""

    kind: str = ""
    """The kind of the note that it comes from."""


class DriftWarning(PolicyWarning):
    """The share of the rows that were deferred is far from the policy's own."""

    kind = "drift"


class Scores(NamedTuple):
    """What each row's decision was made from."""

    decision: NDArray[np.int64]
    best: NDArray[np.int64]
    """The local model's best class, or -1 where it could not score the row."""
    margin: NDArray[np.float64]
    """How far it is over the threshold. The policy answers where this is above 0."""
    stage: NDArray[np.int64]
    """How many sensors a cascade read."""
    cost: NDArray[np.float64]


def warn_of(results: dict[str, Any], stacklevel: int = 3) -> None:
    """Gives a warning for each of the results' notes that limits the certificate."""
    for note in results.get("note_details", ()):
        if note["severity"] == "warning":
            warning = (DriftWarning if note["kind"] == "drift" else PolicyWarning)(note["text"])
            warning.kind = note["kind"]
            warnings.warn(warning, stacklevel=stacklevel)


class Policy:
    """A local model with the rule that says when it defers, or a cascade of sensors.

    A DataFrame's columns are matched by name. An array has the policy's columns in their order,
    with a category as its value or its code. `classes` has the classes' names, and `labels` has
    them in the type that they had in training.
    """

    def __init__(self, native: _native.Policy) -> None:
        self._native = native
        about = self.inspect()
        self.columns: list[str] = about["columns"]
        self.classes: list[str] = about["classes"]
        self.certificate: dict[str, Any] | None = about["certificate"]
        self.labels: NDArray[Any] = np.array(about["labels"])
        self._codes: dict[int, dict[str, float]] = {
            place: dict(zip(own["categories"], own["codes"], strict=True))
            for place, own in enumerate(about["inputs"])
            if own["categories"]
        }
        self._places: tuple[object, list[tuple[int, bool] | None] | None] = None, None

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Policy":
        """Reads a policy.safetensors of any format."""
        Path(path).open("rb").close()
        return cls(_native.Policy.load(path))

    @classmethod
    def from_bytes(cls, contents: bytes) -> "Policy":
        return cls(_native.Policy.from_bytes(contents))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the file whole, or not at all."""
        self._native.save(path)

    def to_bytes(self) -> bytes:
        return self._native.to_bytes()

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<Policy of {len(self.columns)} columns and {len(self.classes)} classes>"

    def to_c(self) -> str:
        """The C header."""
        return self._native.to_c()

    def to_onnx(self) -> bytes:
        """The ONNX model, whose input is what `encode` gives."""
        return self._native.to_onnx()

    def inspect(self) -> dict[str, Any]:
        """What `engine inspect --json` prints."""
        about: dict[str, Any] = json.loads(self._native.inspect())
        return about

    def class_of(self, label: object) -> int | None:
        """The index of the class that a label spells."""
        return self._native.class_of(_tables.spelled(label))

    def _names(self, table: Table) -> list[str]:
        """A policy whose columns had no names takes a DataFrame's in their order."""
        names = _tables.names_of(table)
        if names is None:
            return self.columns
        is_unnamed = self.columns == _tables.numbered(len(names))
        return self.columns if is_unnamed and set(names) != set(self.columns) else names

    def _plain_rows(self, table: Table) -> NDArray[np.float32] | None:
        """A DataFrame whose names, numbers and categories need no reading."""
        known, places = self._places
        if table.columns is not known:
            names, places = self._names(table), None
            own = {name: (place, place in self._codes) for place, name in enumerate(self.columns)}
            is_clear = len({name.strip().lower() for name in names}) == len(names)
            if is_clear and own.keys() <= set(names):
                places = [own.get(name) for name in names]
            self._places = table.columns, places
        rows = np.empty((len(table.index), len(self.columns)), np.float32)
        if places is None or not rows.size:
            return None
        for first in range(0, len(rows), ROWS_AT_ONCE):
            some = slice(first, first + ROWS_AT_ONCE)
            part = table.iloc[some] if len(rows) > ROWS_AT_ONCE else table
            # The blocks are no public part of pandas, so the reader serves if they are not there.
            blocks = getattr(getattr(part, "_mgr", None), "blocks", None)
            if blocks is None or not self._native.take_blocks(blocks, places, rows[some]):
                return None
        return rows

    def encode(self, X: Table) -> NDArray[np.float32]:
        """The rows as float32 in C order, with categories as codes. Such an array is not copied."""
        if _tables.is_pandas(X) and X.ndim == 2 and (plain := self._plain_rows(X)) is not None:
            return plain
        table = _tables.checked(X)
        table, width = table.toarray() if issparse(table) else table, len(self.columns)
        if _tables.is_numeric(table):
            if table.shape[1] != width:
                raise ValueError(f"X has {table.shape[1]} columns, and the policy takes {width}.")
            with np.errstate(over="ignore"):
                rows: NDArray[np.float32] = np.require(table, np.float32, ["C", "A"])
            # Large numbers that float32 takes for one may be different categories.
            for place in self._codes if table.dtype != np.float32 else ():
                large = np.abs(rows[:, place]) >= 2**24
                values, indices = np.unique(table[large, place], return_inverse=True)
                codes = np.array([self._native.code(place, str(value)) for value in values])
                rows[large, place] = codes[indices]
            return rows
        if len(table) == 0:
            return np.empty((0, width), np.float32)
        frame = _tables.to_frame(table, self._names(table))
        return np.frombuffer(self._native.rows_of(frame), np.float32).reshape(-1, width)

    def _rows(self, X: Table) -> tuple["_native.Rows", int]:
        """What the engine decides, and how many rows that has. Sparse rows stay sparse."""
        if not issparse(X):
            rows = self.encode(X)
            return rows, len(rows)
        count, width = _tables.checked(X).shape
        if width != len(self.columns):
            raise ValueError(f"X has {width} columns, and the policy takes {len(self.columns)}.")
        return _tables.to_sparse(X), count

    def decide(self, X: Table) -> NDArray[np.int64]:
        """Each row's index into `classes`, or -1 to defer. It may give a `DriftWarning`."""
        rows, count = self._rows(X)
        decisions = np.empty(count, np.int64)
        if count:
            self._native.decide(rows, decisions)
        if note := self._native.drift_note(count, int(np.count_nonzero(decisions < 0))):
            warnings.warn(note, DriftWarning, stacklevel=2)
        return decisions

    def probabilities(self, X: Table) -> NDArray[np.float32]:
        """The softmax of the local model's logits, or NaN for a row that it cannot score."""
        rows, count = self._rows(X)
        out = np.empty((count, len(self.classes)), np.float32)
        if count:
            self._native.probabilities(rows, out)
        return out

    def scores(self, X: Table) -> Scores:
        rows, count = self._rows(X)
        out = np.empty((count, len(Scores._fields)))
        if count:
            self._native.scores(rows, out)
        decision, best, margin, stage, cost = out.T
        return Scores(
            decision.astype(np.int64), best.astype(np.int64), margin, stage.astype(np.int64), cost
        )

    def _labelled(
        self, X: Table, y: Column, groups: Column | None, group: str | None
    ) -> tuple[_native.Frame, str, str | None]:
        """A frame, and the names of its labels and its groups."""
        table = _tables.checked(X)
        if _tables.is_numeric(table) and self._codes:
            table = self._decoded(table)
        names = self._names(table)
        frame, taken = _tables.to_frame(table, names), [*names, *_tables.index_names(table)]
        label = _tables.push_beside(frame, "y", taken, y)
        return frame, label, _tables.push_groups(frame, taken, groups, group)

    def _decoded(self, table: Table) -> Table:
        """An array of numbers, with each category's text in place of its code."""
        rows = self.encode(table)
        decoded = rows.astype(object)
        for place, codes in self._codes.items():
            for name, code in codes.items():
                decoded[rows[:, place] == code, place] = name
        return decoded

    def audit(
        self,
        X: Table,
        y: Column,
        *,
        target: float | None = None,
        delta: float | None = None,
        window: int | None = None,
        groups: Column | None = None,
        group: str | None = None,
        page: str | PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """What `engine audit --json` prints, with its `verdict`.

        The rows are a random sample of all rows, from old to new, and `y` has the big model's
        answers. Rows that share a value of `groups`, or of the column `group`, count once. With
        `page`, it also writes the agreement over time to that HTML file.
        """
        frame, label, group = self._labelled(X, y, groups, group)
        text, html = self._native.audit(frame, label, group, (target, delta, window))
        if page is not None:
            partial = Path(f"{page}.part")
            partial.write_text(html, encoding="utf-8")
            partial.replace(page)
        results: dict[str, Any] = json.loads(text)
        warn_of(results)
        return results

    def recalibrate(
        self,
        X: Table,
        y: Column,
        *,
        target: float | None = None,
        delta: float | None = None,
        target_of: str | None = None,
        per_class: bool | None = None,
        groups: Column | None = None,
        group: str | None = None,
        random_state: int = 0,
    ) -> "Policy":
        """A policy of these weights, with biases, thresholds and a certificate from new rows."""
        frame, label, group = self._labelled(X, y, groups, group)
        native, text = self._native.recalibrate(
            frame, label, group, (target, delta, per_class, random_state), target_of
        )
        warn_of(json.loads(text))
        return Policy(native)
