"""The functions of a loss, which `sweep` traces.

A loss takes one row's outputs, its answer and the model's knob, and returns one number. Each is a
`Value`: a number or a vector, of which a number stands for every element.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from . import _native

__all__ = [
    "Value",
    "abs",
    "clip",
    "constant",
    "detach",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "one_hot",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "stack",
    "sum",
    "tanh",
    "where",
]

Operand: TypeAlias = "Value | float | Sequence[Any] | np.ndarray[Any, Any]"


def native(x: Operand) -> _native.Traced | float:
    if isinstance(x, Value):
        return x.traced
    if isinstance(x, list | tuple) and any(isinstance(element, Value) for element in x):
        return stack(x).traced
    array = np.asarray(x, np.float64)
    if array.ndim > 1:
        raise ValueError("a loss has only numbers and vectors. Take one row of the matrix.")
    return _native.lookup(array.tolist(), len(array), 0) if array.ndim else float(array)


def apply(name: str, *operands: Operand) -> "Value":
    return Value(_native.apply(name, [native(operand) for operand in operands]))


def binary(name: str, swapped: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda a, b: apply(name, b, a) if swapped else apply(name, a, b)


class Value:
    """A number or a vector. A comparison gives 0 or 1, and `&`, `|` and `~` combine those."""

    def __init__(self, traced: _native.Traced) -> None:
        self.traced = traced

    __add__, __radd__ = binary("add"), binary("add", True)
    __sub__, __rsub__ = binary("subtract"), binary("subtract", True)
    __mul__, __rmul__ = binary("multiply"), binary("multiply", True)
    __truediv__, __rtruediv__ = binary("divide"), binary("divide", True)
    __pow__, __rpow__ = binary("power"), binary("power", True)
    __lt__, __gt__ = binary("less"), binary("less", True)
    __and__ = __rand__ = binary("multiply")

    def __eq__(self, other: Operand) -> "Value":  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: Operand) -> "Value":  # type: ignore[override]
        return ~(self == other)

    def __le__(self, other: Operand) -> "Value":
        return (self < other) + (self == other)

    def __ge__(self, other: Operand) -> "Value":
        return (self > other) + (self == other)

    def __or__(self, other: Operand) -> "Value":
        return where(self, 1, other)

    def __invert__(self) -> "Value":
        return self == 0

    def __neg__(self) -> "Value":
        return apply("negative", self)

    def __abs__(self) -> "Value":
        return abs(self)

    def __matmul__(self, other: Operand) -> "Value":
        return sum(self * other)

    __rmatmul__ = __matmul__

    def __len__(self) -> int:
        return len(self.traced)

    def __iter__(self) -> Iterator["Value"]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, index: "Value | int | slice") -> "Value":
        if isinstance(index, Value):
            return apply("at", self, index)
        places = range(len(self))[index]
        if isinstance(places, int):
            return apply("at", self, places)
        if places.step == 1:
            return apply("slice", self, places.start, places.stop)
        return stack([self[at] for at in places])

    def sum(self) -> "Value":
        return sum(self)

    def mean(self) -> "Value":
        return mean(self)

    def max(self) -> "Value":
        return max(self)

    def min(self) -> "Value":
        return min(self)

    def __bool__(self) -> NoReturn:
        raise ValueError(
            "`if`, `and`, `or`, `max` and `min` would branch on a value that differs by row. Use "
            "losses.where, `&`, `|`, losses.maximum or losses.max."
        )

    def __float__(self) -> NoReturn:
        raise ValueError(
            "a traced value has no number. Use the functions of `losses`, and to look one up by "
            "the answer, losses.constant(table)[answer]."
        )

    __int__ = __index__ = __float__

    def __array__(self, *_: object, **__: object) -> NoReturn:
        self.__float__()

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Operand, **options: object
    ) -> "Value":
        """This is what `array * value` calls, and `numpy.exp(value)`."""
        function = UFUNCS.get(ufunc.__name__)
        if function is None or method != "__call__" or options:
            raise ValueError(f"numpy.{ufunc.__name__} is not among the functions of `losses`.")
        return function(*(x if isinstance(x, Value) else apply("add", x, 0) for x in inputs))


class Table:
    """A matrix of constants. `table[answer]` is one of its rows."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array = array

    def __getitem__(self, index: "Value | int | tuple[Value | int, Value | int | slice]") -> Value:
        if isinstance(index, tuple):
            return self[index[0]][index[1]]
        row = index.traced if isinstance(index, Value) else range(len(self.array))[index]
        return Value(_native.lookup(self.array.ravel().tolist(), self.array.shape[1], row))


def constant(values: "float | Sequence[Any] | np.ndarray[Any, Any]") -> Value | Table:
    """A number, a vector or a matrix, which a traced value such as the answer can index."""
    array = np.asarray(values, np.float64)
    return Table(array) if array.ndim == 2 else apply("add", array, 0)


def stack(numbers: Sequence[Operand]) -> Value:
    """The vector of these numbers."""
    return apply("stack", *numbers)


def one_hot(index: Value, classes: int) -> Value:
    return apply("equal", index, np.arange(classes))


def where(condition: Operand, yes: Operand, no: Operand) -> Value:
    """The branch that is passed over may be NaN, and spoils no gradient."""
    return apply("where", condition, yes, no)


def detach(x: Operand) -> Value:
    """The same value, through which no gradient passes."""
    return apply("detach", x)


def exp(x: Operand) -> Value:
    return apply("exp", x)


def log(x: Operand) -> Value:
    return apply("log", x)


def expm1(x: Value) -> Value:
    return where(abs(x) < 0.03, x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24))), exp(x) - 1)


def log1p(x: Value) -> Value:
    return where(abs(x) < 0.03, x * (1 - x * (1 / 2 - x * (1 / 3 - x / 4))), log(1 + x))


def sqrt(x: Operand) -> Value:
    return apply("sqrt", x)


def square(x: Value) -> Value:
    return x * x


def sigmoid(x: Operand) -> Value:
    return apply("sigmoid", x)


def softplus(x: Operand) -> Value:
    return apply("softplus", x)


def log_sigmoid(x: Value) -> Value:
    return -softplus(-x)


def tanh(x: Value) -> Value:
    return 2 * sigmoid(2 * x) - 1


def abs(x: Value) -> Value:
    return x * ((x > 0) - (x < 0))


def relu(x: Value) -> Value:
    return where(x <= 0, 0, x)


def clip(x: Value, low: "Operand | None" = None, high: "Operand | None" = None) -> Value:
    x = x if low is None else where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def maximum(a: Operand, b: Operand) -> Value:
    """At a tie the two share the gradient, as in PyTorch."""
    return where(apply("less", b, a), a, where(apply("less", a, b), b, apply("add", a, b) / 2))


def minimum(a: Operand, b: Operand) -> Value:
    return -maximum(apply("negative", a), apply("negative", b))


def sum(x: Operand) -> Value:
    return apply("sum", x)


def mean(x: Value) -> Value:
    return sum(x) / len(x)


def max(x: Operand) -> Value:
    return apply("max", x)


def min(x: Value) -> Value:
    return -max(-x)


def log_softmax(x: Operand) -> Value:
    return apply("log_softmax", x)


def softmax(x: Operand) -> Value:
    return exp(log_softmax(x))


def logsumexp(x: Value) -> Value:
    top = detach(max(x))
    return top + log(sum(exp(x - top)))


UFUNCS: dict[str, Callable[..., Value]] = {
    **{
        name: binary(name)
        for name in ("add", "subtract", "multiply", "divide", "power", "less", "equal")
    },
    **{
        function.__name__: function
        for function in (exp, log, expm1, log1p, sqrt, square, tanh, maximum, minimum)
    },
    "absolute": abs,
    "negative": Value.__neg__,
    "greater": Value.__gt__,
    "less_equal": Value.__le__,
    "greater_equal": Value.__ge__,
    "not_equal": Value.__ne__,
    "matmul": Value.__matmul__,
}
