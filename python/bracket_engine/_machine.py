"""The device, and how it is used."""

import json
import warnings
from typing import Any

from joblib import cpu_count

from . import _native


def devices() -> dict[str, Any]:
    """What `engine devices --json` prints. `device` is the one that "auto" takes."""
    listing: dict[str, Any] = json.loads(_native.devices())
    return listing


def threads(n_jobs: int) -> int:
    """As in scikit-learn, -1 is every core, and -2 all but one."""
    if n_jobs == 0:
        raise ValueError("`n_jobs` is 0. Give a number of threads, or -1 for all.")
    return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)


def machine(device: str, n_jobs: int | None, verbose: bool) -> dict[str, Any]:
    if device == "auto" and (why := _native.unusable_gpu()):
        text = f"this machine has a GPU, but the CPU is used, because {why}"
        warnings.warn(text, RuntimeWarning, stacklevel=3)
    return {
        "device": device,
        "verbose": bool(verbose),
        "threads": None if n_jobs is None else threads(n_jobs),
        "precision": "f32",
        "variants": [],
        "tune": True,
        "profile": False,
    }
