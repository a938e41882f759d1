"""Estimators that follow scikit-learn's conventions."""

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from . import _native, _tables
from ._policy import Policy, Scores, warn_of
from ._tables import Column, Table

Seed: TypeAlias = int | np.random.RandomState | None
Columns = Sequence[str | int]
"""Columns by their names or, if they are integers, by their places."""


def named(columns: Columns | str | None, names: list[str]) -> list[str]:
    if columns is None or isinstance(columns, str):
        return [] if columns is None else [columns]
    places = range(len(names))
    return [names[own] if isinstance(own, int) and own in places else str(own) for own in columns]


class Fitted(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What both estimators do with their policy."""

    categorical: Columns | None
    missing: str
    random_state: Seed
    device: str
    verbose: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "fill"
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "policy_")

    def _prepare(
        self, X: Table, y: Column, groups: Column | None
    ) -> tuple[_native.Frame, list[str], dict[str, Any]]:
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        table = _tables.checked(X)
        names = _tables.names_of(table) or _tables.numbered(table.shape[1])
        categorical = named(self.categorical, names)
        frame = _tables.to_frame(table, names, categorical)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        shared = {
            "label": _tables.push_beside(frame, "y", names, y),
            "group": None
            if groups is None
            else _tables.push_beside(frame, "groups", names, groups),
            "categorical": categorical,
            "ignore": [],
            "missing": self.missing,
            "seed": int(seed),
            "device": self.device,
            "verbose": bool(self.verbose),
        }
        return frame, names, shared

    def _keep(
        self, fitted: tuple[_native.Policy, str], X: Table, y: Column, names: list[str]
    ) -> None:
        self.policy_ = Policy(fitted[0])
        self.results_: dict[str, Any] = json.loads(fitted[1])
        self.notes_: list[str] = self.results_["notes"]
        self._names = names
        self.n_features_in_ = len(names)
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        # The classes are y's own values, in the policy's order.
        indices, values = _tables.factorize(y)
        counts = np.bincount(indices)
        by_class = {self.policy_.class_of(values[at]): values[at] for at in np.argsort(counts)}
        self.classes_ = np.array([by_class[at] for at in range(len(self.policy_.classes))])
        self._commonest = self.policy_.class_of(values[int(counts.argmax())])
        warn_of(own for own in self.notes_ if own.startswith("warning: ") or "left out" in own)

    def _rows(self, X: Table) -> Table:
        """An array has the columns that `fit` was given, of which the policy may lack some."""
        check_is_fitted(self)
        table = _tables.checked(X)
        if hasattr(table, "columns") and self._names != _tables.numbered(len(self._names)):
            return table
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        trimmed = [name.strip() for name in self._names]
        if trimmed == self.policy_.columns:
            return table
        return np.asarray(table)[:, [trimmed.index(name) for name in self.policy_.columns]]

    def decide(self, X: Table) -> NDArray[np.int64]:
        """Each row's index into `classes_`, or -1 to defer."""
        rows = self._rows(X)
        return self.policy_.decide(rows)

    def scores(self, X: Table) -> Scores:
        """What each decision was made from."""
        rows = self._rows(X)
        return self.policy_.scores(rows)

    def predict(self, X: Table) -> NDArray[Any]:
        """The local model's best class for every row, even for those that `decide` defers.

        A row that it cannot score gets the commonest class. No certificate covers this: see
        `DeferringModel` for the answers that one does.
        """
        best = self.scores(X).best
        return self.classes_[np.where(best < 0, self._commonest, best)]


class BudgetClassifier(Fitted):
    """Learns a big model's answers `y`, and certifies when it may give them in its place.

    The parameters are the flags of `engine fit`. After `fit`, it has `policy_`, `classes_`, the
    test rows' `usage_` and `agreement_`, `notes_`, and all of `results.json` as `results_`.
    """

    def __init__(
        self,
        target: float = 0.99,
        *,
        delta: float = 0.05,
        model: str | None = None,
        hidden: Sequence[int] | None = None,
        image: Sequence[int] | None = None,
        max_parameters: int | None = None,
        max_bytes: int | None = None,
        weights: str | None = None,
        split: Sequence[float] | None = None,
        guard: bool = False,
        per_class: bool = False,
        call_cost: float | None = None,
        error_cost: float | None = None,
        categorical: Columns | None = None,
        ignore: Columns | None = None,
        missing: str = "fill",
        random_state: Seed = 0,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.target = target
        self.delta = delta
        self.model = model
        self.hidden = hidden
        self.image = image
        self.max_parameters = max_parameters
        self.max_bytes = max_bytes
        self.weights = weights
        self.split = split
        self.guard = guard
        self.per_class = per_class
        self.call_cost = call_cost
        self.error_cost = error_cost
        self.categorical = categorical
        self.ignore = ignore
        self.missing = missing
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _model(self) -> str:
        if self.hidden is not None and self.model not in (None, "mlp"):
            raise ValueError('`hidden` needs model="mlp".')
        if self.model is not None or self.hidden is not None:
            return self.model or "mlp"
        is_bounded = self.max_parameters is not None or self.max_bytes is not None
        return "search" if is_bounded or self.weights == "int8" else "linear"

    def fit(self, X: Table, y: Column, groups: Column | None = None) -> "BudgetClassifier":
        """Rows that share a value of `groups` stay on one side of every split."""
        if (self.call_cost is None) != (self.error_cost is None):
            raise ValueError("give both `call_cost` and `error_cost`, or neither.")
        frame, names, shared = self._prepare(X, y, groups)
        shared["ignore"] = named(self.ignore, names)
        shape = getattr(X, "shape", ())
        settings = self.get_params() | {
            "model": self._model(),
            "image": shape[1:] if self.image is None and len(shape) > 2 else self.image,
            "prices": None if self.call_cost is None else (self.call_cost, self.error_cost),
        }
        self._keep(_native.fit_policy(frame, shared, settings), X, y, names)
        row = self.results_["results"][0]
        self.usage_: float = row["usage"]
        self.agreement_: float = row["agreement"]
        if self.policy_.certificate is None:
            warn_of(["nothing could be certified, so the policy always defers."])
        return self


class CascadeClassifier(Fitted):
    """Reads sensors in their order, and stops buying them once it is sure enough.

    `sensors` has each one's columns and its cost. `budget` runs from 0 for the first sensor alone
    to 1 for all. With `certified`, `policy_.certificate` bounds the error and the mean cost. After
    `fit`, it also has the test rows' `error_` and `cost_`.
    """

    def __init__(
        self,
        sensors: Sequence[tuple[Columns | str, float]] = (),
        budget: float = 0.5,
        *,
        certified: bool = False,
        delta: float = 0.05,
        categorical: Columns | None = None,
        missing: str = "fill",
        random_state: Seed = 0,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.sensors = sensors
        self.budget = budget
        self.certified = certified
        self.delta = delta
        self.categorical = categorical
        self.missing = missing
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Table, y: Column, groups: Column | None = None) -> "CascadeClassifier":
        frame, names, shared = self._prepare(X, y, groups)
        sensors = [(named(columns, names), cost) for columns, cost in self.sensors]
        delta = self.delta if self.certified else None
        self._keep(_native.fit_cascade(frame, shared, sensors, self.budget, delta), X, y, names)
        row = self.results_["results"][0]
        self.error_: float = row["error"]
        self.cost_: float = row["cost"]
        return self
