"""What comes before the local model, and must not learn from the rows that certify it."""

import dis
import inspect
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from . import _tables
from ._tables import Column, Table

Transformer: TypeAlias = Any
"""Whatever has scikit-learn's `fit` and `transform`."""


def reads_answers(step: Transformer) -> bool:
    """Whether its `fit` looks at its second argument at all."""
    fit = inspect.unwrap(type(step).fit)
    if not hasattr(fit, "__code__"):
        return True
    second = set(list(inspect.signature(fit).parameters)[2:3])
    loads = (own.argval for own in dis.get_instructions(fit) if own.opname.startswith("LOAD_FAST"))
    return any(second & set(own if isinstance(own, tuple) else [own]) for own in loads)


def learns_from_answers(step: Transformer) -> bool:
    """Whether a step of a pipeline, or any estimator within it, learns from `y`."""
    if isinstance(step, list | tuple):
        return any(learns_from_answers(part) for part in step)
    if isinstance(step, FrozenEstimator | type) or not hasattr(step, "fit"):
        return False
    if hasattr(step, "__sklearn_tags__") and hasattr(step, "get_params"):
        if get_tags(step).target_tags.required or hasattr(step, "score_func"):
            return True
    # Only scikit-learn's own can be trusted to have those tags.
    if not type(step).fit.__module__.startswith("sklearn.") and reads_answers(step):
        return True
    parts = step.get_params(deep=False).values() if hasattr(step, "get_params") else ()
    return learns_from_answers(list(parts))


def as_table(X: Table) -> Table:
    """Whatever a transformer takes, as a table in which ids and copies can be sought."""
    if issparse(X):
        return X
    if isinstance(X, list | tuple) and X and isinstance(X[0], str | dict):
        return np.array([[str(row)] for row in X], object)
    if hasattr(X, "columns") or np.ndim(X) > 1:
        return _tables.checked(X)
    return np.asarray(X, object)[:, None]


class Preprocessor:
    """A transformer, with the columns that are hidden from it.

    A DataFrame loses those that are `dropped`. Others become 0, so that the rest keep their places.
    """

    def __init__(
        self, transformer: Transformer, dropped: Collection[str], blanked: Collection[str]
    ) -> None:
        self.transformer = clone(transformer)
        self._dropped = set(dropped)
        self._hidden = self._dropped | set(blanked)

    def _shown(self, X: Table) -> Table:
        if not self._hidden:
            return X
        if hasattr(X, "columns"):
            X = X if _tables.is_pandas(X) else _tables.checked(X).to_pandas()
            X = X.drop(columns=[name for name in X.columns if str(name) in self._dropped])
            X[[name for name in X.columns if str(name).strip() in self._hidden]] = 0
            return X
        X = np.array(X)
        X.reshape(len(X), -1)[:, [int(name) for name in self._hidden]] = 0
        return X

    def fit(self, X: Table, y: Column, rows: list[int]) -> "Preprocessor":
        places = np.sort(rows)
        answers = _tables.rows_at(_tables.one_column(y), places)
        self.transformer.fit(_tables.rows_at(self._shown(X), places), answers)
        return self

    def transform(self, X: Table) -> Table:
        return self.transformer.transform(self._shown(X))
