"""A certified threshold on the confidence of any model."""

import json
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _native, _tables
from ._arrays import Array
from ._policy import PolicyWarning
from ._tables import Column


def one_for_each_row(values: Array, name: str) -> NDArray[Any]:
    array = _arrays.on_the_host(values, name)
    if array.shape[1:] not in ((), (1,)) or array.ndim == 0:
        fix = ", such as `probabilities.max(axis=1)`" if name == "confidence" else ""
        raise ValueError(f"`{name}` has the shape {array.shape}. Give one value for each row{fix}.")
    return array.reshape(-1)


def evidence(confidence: Array, wrong: Array, groups: Column | None) -> "_native.Evidence":
    scores, flags = one_for_each_row(confidence, "confidence"), one_for_each_row(wrong, "wrong")
    if not ((flags == 0) | (flags == 1)).all():
        raise ValueError(
            "`wrong` has values other than 0 and 1. Give Booleans, such as `local != big`."
        )
    numbers = None if groups is None else _tables.factorize(_tables.one_column(groups))[0]
    if numbers is not None and (numbers < 0).any():
        raise ValueError(
            f"`groups` has no value for row {numbers.argmin()}. Give every row a group."
        )
    return (
        np.ascontiguousarray(scores, np.float64),
        np.ascontiguousarray(flags, np.uint8),
        None if numbers is None else np.ascontiguousarray(numbers, np.uint64),
    )


@dataclass(frozen=True)
class Gate:
    """A model may answer where its confidence is above `threshold`.

    `usage`, `agreement` and `local_agreement` are on the rows that certified it. If nothing could
    be certified, `certificate` is None and it always defers.
    """

    threshold: float
    target: float
    target_of: str
    delta: float
    certificate: dict[str, Any] | None
    usage: float
    agreement: float
    local_agreement: float | None
    summary: str

    def __str__(self) -> str:
        return self.summary

    def answers(self, confidence: Array) -> NDArray[np.bool_]:
        """Whether the model may answer each row. It may not where the confidence is NaN."""
        return _arrays.on_the_host(confidence, "confidence").astype(np.float64) > self.threshold

    def audit(
        self, confidence: Array, wrong: Array, *, groups: Column | None = None
    ) -> dict[str, Any]:
        """Tests the promise on a random sample of new rows, from old to new.

        The `verdict` is "holds", "undecided" or "broken". It may be repeated as the rows grow.
        """
        if groups is None and self.certificate and self.certificate.get("by_group"):
            raise ValueError(
                "the certificate is by group. Give `groups`; `range(len(wrong))` says that "
                "each row is its own."
            )
        options = self.target, self.target_of, self.delta, 0
        found: dict[str, Any] = json.loads(
            _native.audit_gate(self.threshold, evidence(confidence, wrong, groups), options)
        )
        return found


def certify(
    confidence: Array,
    wrong: Array,
    target: float = 0.99,
    *,
    delta: float = 0.05,
    target_of: str = "all",
    groups: Column | None = None,
    random_state: int = 0,
) -> Gate:
    """The lowest threshold that keeps the target on new rows, with probability 1 - `delta`.

    The rows must be a random sample that the model has not trained on. `wrong` says where it
    disagrees with the big model, or misses a tolerance. The target is of "all" rows, where a
    deferred one agrees, or of the "answered" ones. Rows that share a value of `groups` count once.
    """
    options = target, target_of, delta, random_state
    threshold, text = _native.certify(evidence(confidence, wrong, groups), options)
    gate = Gate(threshold, target, target_of, delta, **json.loads(text))
    if gate.certificate is None:
        warning = PolicyWarning(gate.summary)
        warning.kind = "uncertified"
        warnings.warn(warning, stacklevel=2)
    return gate
