"""Tiny local models that answer when they can, and defer to a big model when they cannot."""

from . import losses
from ._deferring import DeferringModel
from ._estimators import EXPECTED_FAILED_CHECKS, BudgetClassifier, CascadeClassifier
from ._gate import Gate, certify
from ._machine import devices
from ._policy import DriftWarning, Policy, PolicyWarning, Scores
from ._sweep import Nets, sweep

__all__ = [
    "EXPECTED_FAILED_CHECKS",
    "BudgetClassifier",
    "CascadeClassifier",
    "DeferringModel",
    "DriftWarning",
    "Gate",
    "Nets",
    "Policy",
    "PolicyWarning",
    "Scores",
    "certify",
    "devices",
    "losses",
    "sweep",
]
