from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

class Sparse:
    def __init__(
        self, shape: list[int], places: list[NDArray[np.uintp]], values: NDArray[np.float32]
    ) -> None: ...

Rows: TypeAlias = NDArray[np.float32] | Sparse

class Frame:
    def __init__(self, sparse: Sparse | None) -> None: ...
    def push(self, name: str, array: object) -> None: ...
    def push_index(self, name: str, array: object) -> None: ...

class Split:
    training_rows: list[int]
    identifiers: list[str]
    def __init__(self, frame: Frame, shared: dict[str, Any], settings: dict[str, Any]) -> None: ...

class Policy:
    @staticmethod
    def load(path: str | PathLike[str]) -> Policy: ...
    @staticmethod
    def from_bytes(bytes: bytes) -> Policy: ...
    def save(self, path: str | PathLike[str]) -> None: ...
    def to_bytes(self) -> bytes: ...
    def to_c(self) -> str: ...
    def to_onnx(self) -> bytes: ...
    def inspect(self) -> str: ...
    def class_of(self, label: str) -> int | None: ...
    def code(self, column: int, text: str) -> float: ...
    def drift_note(self, rows: int, deferred: int) -> str | None: ...
    def take_blocks(
        self,
        all: tuple[object, ...],
        places: list[tuple[int, bool] | None],
        out: NDArray[np.float32],
    ) -> bool: ...
    def rows_of(self, frame: Frame) -> bytes: ...
    def decide(self, rows: Rows, out: NDArray[np.int64]) -> None: ...
    def scores(self, rows: Rows, out: NDArray[np.float64]) -> None: ...
    def probabilities(self, rows: Rows, out: NDArray[np.float32]) -> None: ...
    def audit(
        self,
        frame: Frame,
        label: str,
        group: str | None,
        options: tuple[float | None, float | None, int | None],
        /,
    ) -> tuple[str, str]: ...
    def recalibrate(
        self,
        frame: Frame,
        label: str,
        group: str | None,
        options: tuple[float | None, float | None, bool | None, int],
        target_of: str | None,
        /,
    ) -> tuple[Policy, str]: ...

def fit_policy(
    frame: Frame,
    shared: dict[str, Any],
    settings: dict[str, Any],
    split: Split | None,
    beside: tuple[NDArray[np.float32] | None, NDArray[np.float32] | None],
) -> tuple[Policy, str]: ...
def fit_cascade(
    frame: Frame,
    shared: dict[str, Any],
    sensors: list[tuple[list[str], float]],
    budget: float,
    delta: float | None,
    train_rows: int | None,
) -> tuple[Policy, str]: ...
def devices() -> str: ...
def unusable_gpu() -> str | None: ...

Evidence: TypeAlias = tuple[NDArray[np.float64], NDArray[np.uint8], NDArray[np.uint64] | None]

def certify(given: Evidence, options: tuple[float, str, float, int]) -> tuple[float, str]: ...
def audit_gate(
    threshold: float, given: Evidence, options: tuple[float, str, float, int]
) -> str: ...

class Traced:
    def __len__(self) -> int: ...

def apply(name: str, operands: list[Traced | float]) -> Traced: ...
def lookup(table: list[float], width: int, index: Traced | float) -> Traced: ...

class Loss:
    def __init__(
        self, sizes: list[int], function: Callable[..., Traced | float] | None
    ) -> None: ...

class Borrowed:
    shape: list[int]
    element: tuple[int, int]
    ordinal: int
    def __init__(self, capsule: object) -> None: ...

class GpuArray:
    shape: tuple[int, int, int]

class Net:
    def __init__(
        self,
        row: Sequence[int],
        layers: list[tuple[str, list[int]]],
        start: int | NDArray[np.float32],
    ) -> None: ...
    def tensors(self) -> list[tuple[str, list[int], bytearray]]: ...

Data: TypeAlias = tuple[NDArray[np.float32] | Borrowed, NDArray[np.uint32] | NDArray[np.float32]]

def train(
    machine: dict[str, Any],
    data: tuple[Data, Data | None],
    loss: Loss,
    members: list[tuple[Net, list[float], float, float]],
    schedule: tuple[int, int, bool, bool, int | None],
    /,
) -> list[tuple[Net, list[float], list[float]]]: ...
def logits(
    machine: dict[str, Any],
    nets: list[Net],
    rows: NDArray[np.float32] | Borrowed,
    shape: tuple[int, int, int],
    ordinal: int,
    /,
) -> GpuArray | bytearray: ...
def download(machine: dict[str, Any], array: Borrowed, /) -> bytes: ...
