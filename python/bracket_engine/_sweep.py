"""A sweep of the user's own nets and loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _native
from ._arrays import Array
from ._machine import machine
from ._tracing import trace

Layer: TypeAlias = str | tuple[Any, ...]
Layers: TypeAlias = list[tuple[str, list[int]]]
Given: TypeAlias = Any
"""An argument that has not been checked yet."""
Module: TypeAlias = Any
Weights: TypeAlias = dict[str, NDArray[np.float32]]


def is_whole(value: object, least: int) -> bool:
    return isinstance(value, int | np.integer) and least <= int(value) < 1 << 63


def whole(value: Given, name: str, least: int) -> int:
    if not is_whole(value, least):
        raise ValueError(f"`{name}` has {value!r}. Give a whole number from {least} up.")
    return int(value)


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def bodies_of(hidden: Given, layers: Given) -> list[Layers]:
    """All layers but the last, for one model or for each."""
    if layers is None:
        widths = [] if hidden is None else list(hidden) if is_list(hidden) else [hidden]
        each = widths if widths and all(map(is_list, widths)) else [widths]
        return [
            [
                layer
                for width in own
                for layer in (("linear", [whole(width, "hidden", 1)]), ("relu", []))
            ]
            for own in each
        ]
    if hidden is not None or not is_list(layers):
        raise ValueError("give `layers` as a list, and then no `hidden`.")

    def is_layer(given: Given) -> bool:
        has_name = is_list(given) and len(given) > 1 and isinstance(given[0], str)
        return isinstance(given, str) or (
            has_name and not isinstance(given[1], str) and not is_list(given[1])
        )

    def layer(given: Given) -> tuple[str, list[int]]:
        kind, *sizes = given if is_list(given) and len(given) else [given]
        return str(kind), [whole(size, "layers", 1) for size in sizes]

    is_one = any(is_layer(own) or not is_list(own) for own in layers) or not layers
    return [[layer(given) for given in own] for own in ([layers] if is_one else layers)]


def weights_of(net: _native.Net) -> Weights:
    return {
        name: np.frombuffer(raw, np.float32).reshape(shape) for name, shape, raw in net.tensors()
    }


def net_of(row: Sequence[int], layers: Layers, weights: Mapping[str, Array]) -> _native.Net:
    arrays = [_arrays.on_the_host(array, "start") for array in weights.values()]
    wanted = [tuple(shape) for _, shape, _ in _native.Net(row, layers, 0).tensors()]
    given = [array.shape for array in arrays]
    if [np.empty(shape, bool).squeeze().shape for shape in wanted] != [
        array.squeeze().shape for array in arrays
    ]:
        raise ValueError(f"`start` has the shapes {given}. Give those of the layers, {wanted}.")
    return _native.Net(
        row, layers, _arrays.floats(np.concatenate([array.ravel() for array in arrays]))
    )


def device_of(device: str, *arrays: object) -> str:
    places = [f"cuda:{own.ordinal}" for own in arrays if isinstance(own, _native.Borrowed)]
    return places[0] if places and device in ("auto", "cuda") else device


@dataclass(eq=False)
class Nets:
    """The nets of a sweep.

    `losses` and `validation_losses` are models x epochs. An epoch's training loss is the mean of
    its rows' losses, each taken before its step. A model whose loss is not finite has diverged.
    """

    losses: NDArray[np.float32] = field(repr=False)
    validation_losses: NDArray[np.float32] | None = field(repr=False)
    row: tuple[int, ...]
    _layers: list[Layers] = field(repr=False)
    _weights: list[Weights] = field(repr=False)
    _device: str = field(repr=False)
    _n_jobs: int | None = field(repr=False)

    def __len__(self) -> int:
        return len(self._weights)

    def weights(self, model: int) -> Weights:
        """One model's arrays, with the names and shapes of `module(model).state_dict()`."""
        is_window = len(self.row) == 2
        return {
            name: (array[:, :, 0] if is_window and array.ndim == 4 else array).copy()
            for name, array in self._weights[model].items()
        }

    def module(self, model: int) -> Module:
        """One model as a `torch.nn.Sequential`, on the CPU."""
        import torch
        from torch import nn

        weights, modules = self.weights(model), list[Any]()
        is_image, is_window = len(self.row) > 1, len(self.row) == 2
        x = torch.zeros(1, *self.row)
        for kind, sizes in self._layers[model]:
            is_line = x.shape[-2] == 1
            if kind == "linear":
                new = [nn.Flatten()] * is_image + [nn.Linear(x.numel(), sizes[0])]
                is_image = False
            elif kind == "conv":
                window = weights[f"{len(modules)}.weight"].shape[2:]
                new = [
                    (nn.Conv1d if is_window else nn.Conv2d)(
                        x.shape[1], sizes[0], window, *sizes[2:]
                    )
                ]
            elif kind == "mean":
                new = [(nn.AdaptiveAvgPool1d if is_window else nn.AdaptiveAvgPool2d)(1)]
            else:
                pool = nn.MaxPool1d(2) if is_window else nn.MaxPool2d((1, 2) if is_line else 2)
                new = [nn.ReLU()] + [pool] * (kind == "relu-pool")
            x, modules = nn.Sequential(*new)(x), modules + new
        module = nn.Sequential(*modules)
        module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        return module

    def logits(self, X: Array) -> Array:
        """Models x rows x outputs. For rows on a GPU it is an array of their library, there."""
        rows = _arrays.rows_of(X, "X")
        if tuple(rows.shape[1:]) != self.row:
            raise ValueError(
                f"`X` has rows of the shape {tuple(rows.shape[1:])}. "
                f"Give {self.row}, as in training."
            )
        flat = (np.concatenate([array.ravel() for array in own.values()]) for own in self._weights)
        nets = [
            _native.Net(self.row, layers, own)
            for layers, own in zip(self._layers, flat, strict=True)
        ]
        models, count, outputs = len(self), rows.shape[0], self._layers[0][-1][1][0]
        ordinal = getattr(rows, "ordinal", None)
        device = self._device if ordinal is None else f"cuda:{ordinal}"
        found = _native.logits(
            machine(device, self._n_jobs, False),
            nets,
            rows,
            (models, count, outputs),
            ordinal or 0,
        )
        if isinstance(found, _native.GpuArray):
            return _arrays.in_library_of(X, found)
        return np.frombuffer(found, np.float32).reshape(models, outputs, count).swapaxes(1, 2)


def sweep(
    X: Array,
    y: Array,
    *,
    hidden: Sequence[int] | Sequence[Sequence[int]] | None = None,
    layers: Sequence[Layer] | Sequence[Sequence[Layer]] | None = None,
    outputs: int | None = None,
    loss: Callable[..., Any] | None = None,
    knobs: Array | None = None,
    rate: float | Array = 1e-2,
    decay: float | Array = 0.0,
    random_state: int | Sequence[int] | None = 0,
    start: Mapping[str, Array] | Sequence[Mapping[str, Array]] | None = None,
    epochs: int = 20,
    batch: int = 64,
    optimizer: str = "adam",
    schedule: str = "constant",
    shuffle: bool = True,
    validation: tuple[Array, Array] | None = None,
    device: str = "auto",
    precision: str = "f32",
    n_jobs: int | None = None,
    verbose: bool = True,
) -> Nets:
    """Trains many small nets side by side, on the same batches of `X` as it is.

    `hidden`, `layers`, `knobs`, `rate`, `decay`, `random_state` and `start` each take one value for
    all models, or a list with one for each. A linear layer of `outputs` ends every net. `loss` is a
    function of one row's outputs, its answer and any knob, made of those in `losses`. By default it
    is cross entropy. Integers in `y` are classes, and floats are targets.
    """
    rows = _arrays.rows_of(X, "X")
    row, answers = tuple(rows.shape[1:]), _arrays.answers_of(y, "y", rows.shape[0])
    held_out = None
    if validation is not None:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("give `validation` as a pair, (X, y).")
        others = _arrays.rows_of(validation[0], "validation[0]")
        held_out = others, _arrays.answers_of(validation[1], "validation[1]", others.shape[0])
        if tuple(others.shape[1:]) != row:
            raise ValueError(
                f"the validation rows have the shape {tuple(others.shape[1:])}. "
                f"Give {row}, as `X` has."
            )
    targets = answers.shape[1] if answers.ndim == 2 else 0
    if outputs is None:
        outputs = targets or 1 + int(max(answers.max(), held_out[1].max() if held_out else 0, 1))
    if not is_whole(outputs, 1) or outputs > 4096:
        raise ValueError(
            f"a net would have {outputs} outputs. Give 1 to 4,096; "
            "and for regression, floats as `y`."
        )
    for name, given, choices in (
        ("optimizer", optimizer, ("adam", "sgd")),
        ("schedule", schedule, ("constant", "cosine")),
    ):
        if given not in choices:
            raise ValueError(f"`{name}` is {given!r}. Give one of {choices}.")

    def numbers(given: Array, name: str, axes: int) -> list[Any]:
        array = np.atleast_1d(_arrays.on_the_host(given, name))
        if array.ndim > axes or array.size == 0:
            raise ValueError(
                f"`{name}` has the shape {array.shape}. Give one entry for each model."
            )
        return list(array.reshape(len(array), -1).tolist() if axes == 2 else array.tolist())

    if random_state is None:
        random_state = int(np.random.default_rng().integers(2**63))
    each: dict[str, list[Any]] = {
        "hidden" if layers is None else "layers": bodies_of(hidden, layers),
        "knobs": [[]] if knobs is None else numbers(knobs, "knobs", 2),
        "rate": numbers(rate, "rate", 1),
        "decay": numbers(decay, "decay", 1),
        "random_state": [
            whole(seed, "random_state", 0) for seed in numbers(random_state, "random_state", 1)
        ],
        "start": [start] if start is None or isinstance(start, Mapping) else list(start),
    }
    counts = {name: len(own) for name, own in each.items() if len(own) != 1}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise ValueError(
            f"the numbers of models differ: {counts}. Give one value for all, or one for each."
        )
    if not all(own is None or isinstance(own, Mapping) for own in each["start"]):
        raise ValueError("give `start` as a `state_dict`, or as a list with one for each model.")
    models = max(counts.values(), default=1)
    members, chains = [], []
    for body, knob, own_rate, own_decay, seed, weights in zip(
        *(own * (models // len(own)) for own in each.values()), strict=True
    ):
        chains.append([*body, ("linear", [int(outputs)])])
        net = (
            _native.Net(row, chains[-1], seed)
            if weights is None
            else net_of(row, chains[-1], weights)
        )
        members.append((net, knob, own_rate, own_decay))

    order = each["random_state"][0] if shuffle else None
    steps = (
        whole(epochs, "epochs", 0),
        whole(batch, "batch", 1),
        optimizer == "sgd",
        schedule == "cosine",
        order,
    )
    traced = trace(loss, int(outputs), targets, len(each["knobs"][0]))
    device = device_of(device, rows, held_out and held_out[0])
    on = machine(device, n_jobs, verbose) | {"precision": precision}
    nets, *curves = zip(
        *_native.train(on, ((rows, answers), held_out), traced, members, steps), strict=True
    )
    losses, validation_losses = (np.array(curve, np.float32) for curve in curves)
    return Nets(
        losses,
        None if held_out is None else validation_losses,
        row,
        chains,
        [weights_of(net) for net in nets],
        device,
        n_jobs,
    )
