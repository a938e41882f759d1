"""Tiny local models that answer when they can, and defer to a big model when they cannot."""

from ._deferring import DeferringModel
from ._estimators import EXPECTED_FAILED_CHECKS, BudgetClassifier, CascadeClassifier
from ._policy import DriftWarning, Policy, PolicyWarning, Scores

__all__ = [
    "EXPECTED_FAILED_CHECKS",
    "BudgetClassifier",
    "CascadeClassifier",
    "DeferringModel",
    "DriftWarning",
    "Policy",
    "PolicyWarning",
    "Scores",
]
