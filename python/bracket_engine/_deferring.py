"""A local model with the big one behind it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from . import _tables
from ._gate import Gate, one_for_each_row
from ._policy import Policy
from ._preprocessing import learns_from_answers
from ._tables import Table

Model: TypeAlias = Any
"""An estimator, a policy or a function."""
Convert: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


def unwrapped(local: Model) -> tuple[list[Model], Model]:
    """The steps that come before the local model, and that model. A search gives its best."""
    local = getattr(local, "best_estimator_", local)
    if not isinstance(local, Pipeline):
        return [], local
    inner, last = unwrapped(local[-1])
    steps = [step for _, step in local.steps[:-1] if step not in (None, "passthrough")]
    return steps + inner, last


def in_own_type(theirs: NDArray[Any], classes: NDArray[Any], policy: Policy) -> NDArray[Any]:
    """The big model's answers, with each that the policy knows in the type of its classes."""
    if theirs.dtype.kind == classes.dtype.kind:
        return theirs
    indices, values = _tables.factorize(theirs)

    def own(value: object) -> object:
        is_text = isinstance(value, str) and classes.dtype.kind == "U"
        place = None if is_text else policy.class_of(value)
        return value if place is None else classes[place]

    known = [own(value) for value in values] + [None] * bool((indices < 0).any())
    return _tables.array_of(known)[indices]


def answers_of(model: Model, X: Table, rows: int, name: str) -> NDArray[Any]:
    ask: Any = getattr(model, "predict", model)
    answers = np.asarray(ask(X))
    if answers.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"the {name} model gave the shape {answers.shape} for {rows} rows.")
    return answers.reshape(-1)


class DeferringModel:
    """Answers locally where it can, and calls the big model once, on the other rows alone.

    `local` is a fitted estimator, a `Policy`, or a `Pipeline` that ends in one and whose earlier
    steps have not seen the answers. `big` has a `predict`, or is a function of rows. `rows` counts
    all rows so far, and `calls` those that the big model saw.

    With a `gate` from `certify`, `local` is any model with a `predict`, or a function of rows.
    `confidence` is then the function of rows that the gate was certified on.

    With `audit_share`, the big model also sees that random share of all rows. After `predict`,
    `audit_rows` has their places and `audit_answers` its answers, for `Policy.audit`.
    """

    def __init__(
        self,
        local: Model,
        big: Model,
        *,
        gate: Gate | None = None,
        confidence: Callable[[Table], Any] | None = None,
        audit_share: float = 0.0,
        random_state: int | None = None,
    ) -> None:
        if not 0 <= audit_share <= 1:
            raise ValueError(f"`audit_share` is {audit_share}. Give a share from 0 to 1.")
        if (gate is None) != (confidence is None) or isinstance(local, Gate):
            raise ValueError(
                "a gate needs the confidence that it was certified on: DeferringModel(local, big, "
                "gate=gate, confidence=lambda X: local.predict_proba(X).max(axis=1))."
            )
        for step in filter(learns_from_answers, [] if gate else unwrapped(local)[0]):
            raise ValueError(
                f"the pipeline's {type(step).__name__} has seen the answers of the rows that "
                "certified the policy, so the certificate is false. Give it to BudgetClassifier as "
                "`preprocess`, or fit it on other rows and wrap it in FrozenEstimator."
            )
        self.local = local
        self.big = big
        self.gate = gate
        self.confidence = confidence
        self.audit_share = audit_share
        self.rows = 0
        self.calls = 0
        self.audit_rows: NDArray[np.int64] = np.empty(0, np.int64)
        self.audit_answers: NDArray[Any] = np.empty(0)
        self._known: tuple[Policy, Any, NDArray[Any]] | None = None
        self._random = np.random.default_rng(random_state)

    def _decide(self, X: Table) -> tuple[NDArray[np.int64], NDArray[Any], Policy]:
        """The decisions, the classes that they index, and the policy that made them."""
        steps, local = unwrapped(self.local)
        for step in steps:
            X = step.transform(X)
        if not isinstance(local, Policy):
            return local.decide(X), local.classes_, local.policy_
        return local.decide(X), self._classes_of(local), local

    def _classes_of(self, policy: Policy) -> NDArray[Any]:
        """A policy that was fitted to text cannot know the type that the big model has for it."""
        theirs = getattr(self.big, "classes_", ())
        if self._known is None or self._known[0] is not policy or self._known[1] is not theirs:
            own = {policy.class_of(label): label for label in theirs}
            classes = [own.get(at, label) for at, label in enumerate(policy.labels)]
            self._known = policy, theirs, _tables.array_of(classes)
        return self._known[2]

    def _answer(self, X: Table) -> tuple[NDArray[Any], NDArray[np.bool_], Convert]:
        """The local answers, where it defers, and what gives the big model's answers their type."""
        if self.gate is None or self.confidence is None:
            decisions, classes, policy = self._decide(X)
            return classes[decisions], decisions < 0, lambda all: in_own_type(all, classes, policy)
        deferred = ~self.gate.answers(one_for_each_row(self.confidence(X), "confidence"))
        return answers_of(self.local, X, len(deferred), "local"), deferred, np.asarray

    def predict(self, X: Table) -> NDArray[Any]:
        """Each row's label: the local model's where it answers, and else the big model's."""
        answers, deferred, convert = self._answer(X)
        audited = self._random.random(len(deferred)) < self.audit_share
        asked = np.flatnonzero(deferred | audited)
        theirs = answers[:0]
        if len(asked):
            theirs = convert(answers_of(self.big, _tables.rows_at(X, asked), len(asked), "big"))
            is_mixed = (answers.dtype.kind == "U") != (theirs.dtype.kind == "U")
            answers = answers.astype(object if is_mixed else np.result_type(answers, theirs))
            answers[deferred] = theirs[deferred[asked]]
        self.rows += len(deferred)
        self.calls += len(asked)
        self.audit_rows, self.audit_answers = np.flatnonzero(audited), theirs[audited[asked]]
        return answers
