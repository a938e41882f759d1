"""Estimators that follow scikit-learn's conventions."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from . import _native, _tables
from ._machine import machine
from ._policy import Policy, Scores, warn_of
from ._preprocessing import Preprocessor, Transformer, as_table
from ._tables import Column, Table

Seed: TypeAlias = int | np.random.RandomState | None
Columns: TypeAlias = Sequence[str | int] | NDArray[Any] | str | int
"""Columns by their names, by their places if they are integers, or by a Boolean for each."""

EXPECTED_FAILED_CHECKS: dict[str, str] = {
    f"check_sample_weight_equivalence_on_{kind}_data": (
        "A weighted row is not a repeated one: the rows are split at random, and copies count once."
    )
    for kind in ("dense", "sparse")
}
"""The checks of scikit-learn's `check_estimator` that `BudgetClassifier` fails, and why."""


def named(columns: Columns | None, names: list[str]) -> list[str]:
    if columns is None:
        return []
    given: list[Any] = [columns] if isinstance(columns, str | int | np.integer) else list(columns)
    if given and all(isinstance(own, bool | np.bool_) for own in given):
        if len(given) != len(names):
            raise ValueError(f"a mask has {len(given)} Booleans, and X {len(names)} columns.")
        return [name for name, is_meant in zip(names, given, strict=True) if is_meant]
    places = range(-len(names), len(names))
    return [
        names[own] if isinstance(own, int | np.integer) and int(own) in places else str(own)
        for own in given
    ]


def floats(values: Table | None, name: str, dimensions: int) -> NDArray[np.float32] | None:
    if values is None:
        return None
    with np.errstate(over="ignore"):
        array: NDArray[np.float32] = np.require(values, np.float32, ["C", "A"])
    if not 1 <= array.ndim <= dimensions:
        raise ValueError(f"`{name}` has the shape {array.shape}. Give it one entry for each row.")
    return array


class Fitted(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What both estimators do with their policy."""

    # With metadata routing on, a search or a cross-validation hands its `groups` on unasked.
    __metadata_request__fit = {"groups": True}

    categorical: Columns | None
    group: str | int | None
    merge: Mapping[Any, Any] | None
    missing: str
    random_state: Seed
    device: str
    verbose: bool
    drop_bad_rows: bool
    methods: Sequence[str] | str | None
    quick: bool
    grid: int | None
    n_jobs: int | None
    variants: Mapping[str, str] | None
    tune: bool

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
        if table.shape[1] == 0:
            raise ValueError(
                f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
            )
        if (y.ndim if hasattr(y, "ndim") else np.asarray(y).ndim) == 2:
            y = column_or_1d(y, warn=True)
        names = _tables.names_of(table) or _tables.numbered(table.shape[1])
        frame, taken = _tables.to_frame(table, names), [*names, *_tables.index_names(table)]
        group = None if self.group is None else named(self.group, names)[0]
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        shared = {
            "label": _tables.push_beside(frame, "y", taken, y),
            "group": _tables.push_groups(frame, taken, groups, group),
            "categorical": named(self.categorical, names),
            "ignore": [],
            "keep": [],
            "merge": [list(map(_tables.spelled, pair)) for pair in (self.merge or {}).items()],
            "missing": self.missing,
            "seed": int(seed),
            "machine": machine(self.device, self.n_jobs, self.verbose)
            | {"variants": list((self.variants or {}).items()), "tune": bool(self.tune)},
            "truth": None,
            "drop_bad_rows": bool(self.drop_bad_rows),
            "methods": [self.methods]
            if isinstance(self.methods, str)
            else list(self.methods or ()),
            "quick": bool(self.quick),
            "grid": self.grid,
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
        if hasattr(X, "columns") and all(
            isinstance(name, str) for name in getattr(X, "column_names", X.columns)
        ):
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        # The classes are y's own values, in the policy's order.
        indices, values = _tables.factorize(_tables.one_column(y))
        counts, policy = np.bincount(indices), self.policy_
        by_class = dict(enumerate(policy.labels))
        for value in (values[at] for at in np.argsort(counts)):
            place = policy.class_of(value)
            if place is not None and value not in (self.merge or {}):
                by_class[place] = value
        self.classes_ = _tables.array_of(list(by_class.values()))
        places = [policy.class_of(value) or 0 for value in values]
        self._shares = np.bincount(places, counts, len(self.classes_)) / counts.sum()
        self._commonest = int(self._shares.argmax())
        warn_of(self.results_, stacklevel=4)

    def _rows(self, X: Table) -> Table:
        """An array has the columns that `fit` was given, of which the policy may lack some."""
        check_is_fitted(self)
        table = _tables.checked(X)
        names = _tables.names_of(table)
        if names is not None and (
            self._names != _tables.numbered(len(self._names))
            or set(self.policy_.columns) <= set(names) <= set(self._names)
        ):
            return table
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if names is None and len(self.policy_.columns) == self.n_features_in_:
            return table
        trimmed = [name.strip() for name in self._names]
        table = table.toarray() if issparse(table) else table
        places = {name: place for place, name in enumerate(trimmed)}
        if _tables.is_numeric(table) and set(self.policy_.columns) <= places.keys():
            return table[:, [places[name] for name in self.policy_.columns]]
        return _tables.renamed(table, trimmed)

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

    def predict_proba(self, X: Table) -> NDArray[np.float64]:
        """The local model's probability of each of `classes_`, which no certificate covers either.

        A row that it cannot score gets each class's share of `y`.
        """
        rows = self._rows(X)
        found = self.policy_.probabilities(rows).astype(np.float64)
        found[np.isnan(found[:, 0])] = self._shares
        found /= found.sum(axis=1, keepdims=True)
        return found


class BudgetClassifier(Fitted):
    """Learns a big model's answers `y`, and certifies when it may give them in its place.

    The parameters are the flags of `engine fit`. After `fit`, it has `policy_`, `classes_`, the
    test rows' `usage_`, `agreement_` and `local_agreement_`, `notes_`, and all of `results.json` as
    `results_`.

    `preprocess` is a transformer, of which a clone is fitted on the training rows alone and kept as
    `preprocess_`. `policy_` then takes what that makes of a row.
    """

    def __init__(
        self,
        target: float = 0.99,
        *,
        target_of: str = "all",
        delta: float = 0.05,
        model: str | None = None,
        hidden: Sequence[int] | None = None,
        image: Sequence[int] | None = None,
        window: Sequence[int] | None = None,
        max_parameters: int | None = None,
        max_bytes: int | None = None,
        weights: str | None = None,
        split: Sequence[float] | None = None,
        guard: bool = True,
        per_class: bool = False,
        call_cost: float | None = None,
        error_cost: float | None = None,
        categorical: Columns | None = None,
        ignore: Columns | None = None,
        keep: Columns | None = None,
        group: str | int | None = None,
        merge: Mapping[Any, Any] | None = None,
        preprocess: Transformer | None = None,
        missing: str = "fill",
        random_state: Seed = 0,
        device: str = "auto",
        verbose: bool = False,
        drop_bad_rows: bool = False,
        methods: Sequence[str] | str | None = None,
        quick: bool = False,
        grid: int | None = None,
        select: str = "certified",
        truth: str | int | None = None,
        epochs: int | None = None,
        batch: int | None = None,
        rate: float | None = None,
        fuse: bool = True,
        n_jobs: int | None = None,
        variants: Mapping[str, str] | None = None,
        tune: bool = True,
        precision: str = "f32",
        profile: bool = False,
    ) -> None:
        self.target = target
        self.target_of = target_of
        self.delta = delta
        self.model = model
        self.hidden = hidden
        self.image = image
        self.window = window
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
        self.keep = keep
        self.group = group
        self.merge = merge
        self.preprocess = preprocess
        self.missing = missing
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.drop_bad_rows = drop_bad_rows
        self.methods = methods
        self.quick = quick
        self.grid = grid
        self.select = select
        self.truth = truth
        self.epochs = epochs
        self.batch = batch
        self.rate = rate
        self.fuse = fuse
        self.n_jobs = n_jobs
        self.variants = variants
        self.tune = tune
        self.precision = precision
        self.profile = profile

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Table,
        y: Column,
        groups: Column | None = None,
        *,
        sample_weight: Column | None = None,
        probabilities: Table | None = None,
    ) -> "BudgetClassifier":
        """Rows that share a value of `groups` stay on one side of every split.

        `sample_weight` steers training and the choice of a model. The certificate and the figures
        count every row alike. `probabilities` are the big model's, to learn from: a column for
        each class in the sorted order, as its `predict_proba` gives them.
        """
        if (self.call_cost is None) != (self.error_cost is None):
            raise ValueError("give both `call_cost` and `error_cost`, or neither.")
        table = X if self.preprocess is None else as_table(X)
        frame, names, shared = self._prepare(table, y, groups)
        shared |= {"ignore": named(self.ignore, names), "keep": named(self.keep, names)}
        shared["machine"] |= {"precision": self.precision, "profile": bool(self.profile)}
        shared["truth"] = None if self.truth is None else named(self.truth, names)[0]
        shape = getattr(table, "shape", ())
        is_shaped = self.image is None and self.window is None and len(shape) > 2
        settings = self.get_params() | {
            "image": shape[1:] if is_shaped else self.image,
            "prices": None if self.call_cost is None else (self.call_cost, self.error_cost),
        }
        split, self._preprocessor = None, None
        if self.preprocess is not None:
            # X may have no column that the engine would take for a feature.
            constant = np.zeros(table.shape[0], np.float32)
            _tables.push_beside(frame, "constant", [*names, *_tables.index_names(table)], constant)
            split = _native.Split(frame, shared, settings)
            dropped = {*shared["ignore"], shared["group"], shared["truth"]} & set(names)
            preprocessor = Preprocessor(self.preprocess, dropped, split.identifiers)
            self._preprocessor = preprocessor.fit(X, y, split.training_rows)
            self.preprocess_ = preprocessor.transformer
            features = _tables.checked(preprocessor.transform(X))
            frame, _, again = self._prepare(features, y, None)
            shared["label"] = again["label"]
        beside = (
            floats(sample_weight, "sample_weight", 1),
            floats(probabilities, "probabilities", 2),
        )
        self._keep(_native.fit_policy(frame, shared, settings, split, beside), X, y, names)
        row = self.results_["results"][0]
        self.usage_: float = row["usage"]
        self.agreement_: float = row["agreement"]
        self.local_agreement_: float | None = row.get("local_agreement")
        return self

    def _rows(self, X: Table) -> Table:
        check_is_fitted(self)
        preprocessor = getattr(self, "_preprocessor", None)
        return super()._rows(X) if preprocessor is None else preprocessor.transform(X)


class CascadeClassifier(Fitted):
    """Reads sensors in their order, and stops buying them once it is sure enough.

    `sensors` has each one's columns and its cost. `budget` runs from 0 for the first sensor alone
    to 1 for all. `policy_.certificate` bounds the error and the mean cost, unless `certified` is
    off. After `fit`, it also has the test rows' `error_` and `cost_`.
    """

    def __init__(
        self,
        sensors: Sequence[tuple[Columns, float]] = (),
        budget: float = 0.5,
        *,
        certified: bool = True,
        delta: float = 0.05,
        categorical: Columns | None = None,
        group: str | int | None = None,
        merge: Mapping[Any, Any] | None = None,
        missing: str = "fill",
        random_state: Seed = 0,
        device: str = "auto",
        verbose: bool = False,
        drop_bad_rows: bool = False,
        methods: Sequence[str] | str | None = None,
        quick: bool = False,
        grid: int | None = None,
        train_rows: int | None = None,
        n_jobs: int | None = None,
        variants: Mapping[str, str] | None = None,
        tune: bool = True,
    ) -> None:
        self.sensors = sensors
        self.budget = budget
        self.certified = certified
        self.delta = delta
        self.categorical = categorical
        self.group = group
        self.merge = merge
        self.missing = missing
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.drop_bad_rows = drop_bad_rows
        self.methods = methods
        self.quick = quick
        self.grid = grid
        self.train_rows = train_rows
        self.n_jobs = n_jobs
        self.variants = variants
        self.tune = tune

    def fit(self, X: Table, y: Column, groups: Column | None = None) -> "CascadeClassifier":
        frame, names, shared = self._prepare(X, y, groups)
        sensors = [(named(columns, names), cost) for columns, cost in self.sensors]
        delta = self.delta if self.certified else None
        fitted = _native.fit_cascade(frame, shared, sensors, self.budget, delta, self.train_rows)
        self._keep(fitted, X, y, names)
        row = self.results_["results"][0]
        self.error_: float = row["error"]
        self.cost_: float = row["cost"]
        return self
