"""A local model with the big one behind it."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from ._policy import Policy
from ._tables import Table

Model: TypeAlias = Any
"""An estimator, a policy or a function."""


def rows_at(X: Table, places: NDArray[np.int64]) -> Table:
    if isinstance(X, list):
        return [X[place] for place in places]
    return X.iloc[places] if hasattr(X, "iloc") else X[places]


class DeferringModel:
    """Answers locally where it can, and calls the big model once, on the other rows alone.

    `local` is a fitted estimator, a `Pipeline` that ends in one, or a `Policy`. `big` has a
    `predict`, or is a function of rows. `rows` counts all rows so far, and `calls` those that the
    big model saw.

    With `audit_share`, the big model also sees that random share of all rows. After `predict`,
    `audit_rows` has their places and `audit_answers` its answers, for `Policy.audit`.
    """

    def __init__(
        self, local: Model, big: Model, *, audit_share: float = 0.0, random_state: int | None = None
    ) -> None:
        if not 0 <= audit_share <= 1:
            raise ValueError(f"`audit_share` is {audit_share}. Give a share from 0 to 1.")
        self.local = local
        self.big = big
        self.audit_share = audit_share
        self.rows = 0
        self.calls = 0
        self.audit_rows: NDArray[np.int64] = np.empty(0, np.int64)
        self.audit_answers: NDArray[Any] = np.empty(0)
        self._random = np.random.default_rng(random_state)

    def _decide(self, X: Table) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The decisions, and the classes that they index."""
        local = self.local
        if isinstance(local, Pipeline):
            local, X = local[-1], local[:-1].transform(X) if len(local) > 1 else X
        if not isinstance(local, Policy):
            return local.decide(X), local.classes_
        # A policy knows its classes only as text, and the big model may know their own type.
        own = {local.class_of(label): label for label in getattr(self.big, "classes_", ())}
        classes = [own.get(at, name) for at, name in enumerate(local.classes)]
        return local.decide(X), np.array(classes)

    def predict(self, X: Table) -> NDArray[Any]:
        """Each row's label: the local model's where it answers, and else the big model's."""
        decisions, classes = self._decide(X)
        deferred = decisions < 0
        audited = self._random.random(len(decisions)) < self.audit_share
        asked = np.flatnonzero(deferred | audited)
        answers = classes[decisions]
        theirs = answers[:0]
        if len(asked):
            ask: Any = getattr(self.big, "predict", self.big)
            theirs = np.asarray(ask(rows_at(X, asked)))
            if theirs.shape != asked.shape:
                raise ValueError(
                    f"the big model gave the shape {theirs.shape} for {len(asked)} rows."
                )
            if answers.dtype.kind == "U" and theirs.dtype.kind in "iuf":
                answers = classes.astype(theirs.dtype)[decisions]
            answers = answers.astype(np.result_type(answers, theirs))
            answers[deferred] = theirs[deferred[asked]]
        self.rows += len(decisions)
        self.calls += len(asked)
        self.audit_rows, self.audit_answers = np.flatnonzero(audited), theirs[audited[asked]]
        return answers
