"""Calls a user's loss once, and names the line that cannot be traced."""

import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import _native, losses

LIBRARIES = [Path(__file__).parent, Path(np.__file__).parent]


def trace(loss: Callable[..., Any] | None, outputs: int, targets: int, knobs: int) -> _native.Loss:
    if loss is None:
        if knobs or targets:
            what = "has no knob" if knobs else "needs classes, and `y` has floats"
            raise ValueError(f"the default loss is cross entropy, which {what}. Give a `loss`.")
        return _native.Loss([outputs, 0, 0], None)
    count = 3 if knobs else 2
    try:
        inspect.signature(loss).bind(*range(count))
    except TypeError as error:
        raise ValueError(
            "`loss` must be a function of (z, answer), or with `knobs` of (z, answer, knob): "
            f"{error}."
        ) from None

    def traced(*given: _native.Traced) -> _native.Traced | float:
        try:
            result = loss(*map(losses.Value, given[:count]))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [f for f in frames if not any(map(Path(f.filename).is_relative_to, LIBRARIES))]
            home = getattr(getattr(loss, "__code__", None), "co_filename", None)
            frame = ([f for f in own if f.filename == home] or own or frames)[-1]
            fix = (
                ""
                if isinstance(error, ValueError)
                else (
                    ". Use the functions of `losses`; losses.constant(table)[answer] looks one up."
                )
            )
            raise ValueError(
                f"{frame.filename}, line {frame.lineno}: `{frame.line}` cannot be traced: "
                f"{error}{fix}"
            ) from error
        if not isinstance(result, losses.Value | int | float):
            raise ValueError(f"the loss returns a {type(result).__name__}. Return one number.")
        return losses.native(result)

    return _native.Loss([outputs, targets, knobs], traced)
