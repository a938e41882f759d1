"""The `compiled` rung of the step cases: `torch.compile` over a whole step, update included.

It takes the arguments and speaks the protocol of main.cpp.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

DEVICE = torch.device(sys.argv[1])
LOW = {"bf16": torch.bfloat16, "f16": torch.float16}.get(sys.argv[3])
LENET_SHAPES = [(6, 1, 5, 5), (6,), (16, 6, 5, 5), (16,), (120, 256), (120,), (84, 120), (84,)]
LENET_SHAPES += [(2, 84), (2,)]


@dataclass
class Rung:
    step: Callable[..., None]
    batches: list[tuple[Tensor, ...]]
    result: Callable[[], Tensor]

    def run(self) -> None:
        for batch in self.batches:
            self.step(*batch)


def load(name: str, *sizes: int) -> Tensor:
    values = torch.from_file(name, size=torch.Size(sizes).numel(), dtype=torch.float32)
    return values.view(sizes).to(DEVICE, copy=True)


def compiled(step: Callable[..., None], state: list[Tensor]) -> Callable[..., None]:
    """On a GPU this mode replays CUDA graphs, if the tensors that change are known to stay put."""
    for tensor in state:
        torch._dynamo.mark_static_address(tensor)
    fast: Callable[..., None] = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    return fast


def linear_sweep(numbers: list[float]) -> Rung:
    steps, batch, width, models = map(int, numbers[:4])
    rate, decay = numbers[4:]
    g, knobs = load("answers", steps * batch, 1), load("knobs", models, 2)
    x = torch.cat([load("x", steps * batch, width), torch.ones_like(g)], 1)
    w = load("parameters", models, width + 1)
    weight = g * knobs[:, 0] + (1 - g) * knobs[:, 1]

    def step(x: Tensor, g: Tensor, weight: Tensor) -> None:
        with torch.autocast(DEVICE.type, LOW, enabled=LOW is not None):
            slopes = (functional.linear(x, w).sigmoid() - g) * weight / batch
            w.sub_(rate * (slopes.T @ x + decay * w))

    def result() -> Tensor:
        losses: Tensor = functional.softplus((1 - 2 * g) * functional.linear(x, w)) * weight
        return losses.mean(0)

    batches = list(zip(x.split(batch), g.split(batch), weight.split(batch), strict=True))
    return Rung(compiled(step, [w]), batches, result)


def lenet_loss(p: list[Tensor], x: Tensor, answers: Tensor) -> Tensor:
    with torch.autocast(DEVICE.type, LOW, enabled=LOW is not None):
        for i in (0, 2):
            x = functional.max_pool2d(functional.conv2d(x, p[i], p[i + 1]), 2).relu()
        for i in (4, 6):
            x = functional.linear(x.flatten(1), p[i], p[i + 1]).relu()
        return functional.cross_entropy(functional.linear(x, p[8], p[9]), answers)


def with_adam(
    p: list[Tensor], loss: Callable[..., Tensor], rate: float, decay: float
) -> Callable[..., None]:
    """One compiled step on `loss(p, *batch)`."""
    first, second = [torch.zeros_like(w) for w in p], [torch.zeros_like(w) for w in p]
    done = torch.zeros((), device=DEVICE)

    def step(*batch: Tensor) -> None:
        gradients = torch.func.grad(loss)(p, *batch)
        done.add_(1)
        for w, gradient, m, v in zip(p, gradients, first, second, strict=True):
            g = gradient + decay * w
            m.lerp_(g, 0.1)
            v.lerp_(g * g, 0.001)
            w.sub_(rate * m / (1 - 0.9**done) / ((v / (1 - 0.999**done)).sqrt() + 1e-8))

    return compiled(step, [*p, *first, *second, done])


def lenet(numbers: list[float]) -> Rung:
    steps, batch = map(int, numbers[:2])
    x, answers = load("x", steps * batch, 1, 28, 28), load("answers", steps * batch).long()
    lengths = [torch.Size(shape).numel() for shape in LENET_SHAPES]
    parts = load("parameters", sum(lengths)).split(lengths)
    p = [part.view(shape).clone() for part, shape in zip(parts, LENET_SHAPES, strict=True)]
    batches: list[tuple[Tensor, ...]] = list(zip(x.split(batch), answers.split(batch), strict=True))
    return Rung(with_adam(p, lenet_loss, *numbers[2:]), batches, lambda: lenet_loss(p, x, answers))


def head_losses(p: list[Tensor], x: Tensor, g: Tensor, weight: Tensor) -> Tensor:
    """Each model's mean, from its convolutions' outputs, as narrow.h computes it."""
    with torch.autocast(DEVICE.type, LOW, enabled=LOW is not None):
        x = torch.baddbmm(p[-3], p[-4], x.reshape(len(x), len(p[-1]), -1).permute(1, 2, 0)).relu()
        x = torch.baddbmm(p[-1], p[-2], x).float()
    losses: Tensor = functional.softplus((1 - 2 * g) * (x[:, 1] - x[:, 0]).T) * weight
    return losses.mean(0)


def narrow_losses(p: list[Tensor], x: Tensor, g: Tensor, weight: Tensor) -> Tensor:
    with torch.autocast(DEVICE.type, LOW, enabled=LOW is not None):
        for i, groups in ((0, 1), (2, len(p[-1]))):
            x = functional.max_pool2d(functional.conv2d(x, p[i], p[i + 1], groups=groups), 2).relu()
    return head_losses(p, x, g, weight)


def conv_losses(p: list[Tensor], x: Tensor, g: Tensor, weight: Tensor) -> Tensor:
    with torch.autocast(DEVICE.type, LOW, enabled=LOW is not None):
        x = functional.conv2d(x, p[0], p[1], stride=2).relu()
        x = functional.max_pool2d(functional.conv2d(x, p[2], p[3], groups=len(p[-1])), 2).relu()
        x = functional.conv2d(x, p[4], p[5], groups=len(p[-1])).relu()
    return head_losses(p, x, g, weight)


def convnets(
    numbers: list[float],
    image: tuple[int, ...],
    shapes: list[tuple[int, ...]],
    losses: Callable[..., Tensor],
) -> Rung:
    """`shapes` are those of one model's parameters."""
    steps, batch, m = map(int, numbers[:3])
    x, g = load("x", steps * batch, *image), load("answers", steps * batch, 1)
    knobs = load("knobs", m, 2)
    weight = g * knobs[:, 0] + (1 - g) * knobs[:, 1]
    lengths = [torch.Size(shape).numel() for shape in shapes]
    parts = load("parameters", m, sum(lengths)).split(lengths, 1)
    p = [part.reshape(-1, *shape[1:]).clone() for part, shape in zip(parts, shapes, strict=True)]
    step = with_adam(p, lambda *all: losses(*all).sum(), *numbers[3:])
    batches = list(zip(x.split(batch), g.split(batch), weight.split(batch), strict=True))
    return Rung(step, batches, lambda: losses(p, x, g, weight))


def narrow_sweep(numbers: list[float]) -> Rung:
    shapes = [(3, 3, 5, 5), (3,)] * 2 + [(1, 15, 75), (1, 15, 1), (1, 2, 15), (1, 2, 1)]
    return convnets(numbers, (3, 32, 32), shapes, narrow_losses)


def conv_sweep(numbers: list[float]) -> Rung:
    convs = [(6, 1, 5, 5), (6,), (8, 6, 3, 3), (8,), (8, 8, 3, 3), (8,)]
    shapes = [*convs, (1, 6, 72), (1, 6, 1), (1, 2, 6), (1, 2, 1)]
    return convnets(numbers, (1, 28, 28), shapes, conv_losses)


def mlp_losses(p: list[Tensor], x: Tensor, g: Tensor, weight: Tensor) -> Tensor:
    """Each model's mean, as mlp.h computes it."""
    with torch.autocast(DEVICE.type, LOW, enabled=LOW is not None):
        x = torch.addmm(p[1].view(-1, 1), p[0].flatten(0, 1), x.T).relu()
        x = torch.baddbmm(p[3], p[2], x.view(*p[0].shape[:2], -1)).relu()
        x = torch.baddbmm(p[5], p[4], x).float()
    losses: Tensor = functional.softplus((1 - 2 * g) * x[:, 0].T) * weight
    return losses.mean(0)


def mlp_sweep(numbers: list[float]) -> Rung:
    steps, batch, m, inputs, first, second = map(int, numbers[:6])
    x, g = load("x", steps * batch, inputs), load("answers", steps * batch, 1)
    knobs = load("knobs", m, 2)
    weight = g * knobs[:, 0] + (1 - g) * knobs[:, 1]
    shapes = [(first, inputs), (first, 1), (second, first), (second, 1), (1, second), (1, 1)]
    lengths = [down * across for down, across in shapes]
    parts = load("parameters", m, sum(lengths)).split(lengths, 1)
    p = [part.reshape(m, *shape).clone() for part, shape in zip(parts, shapes, strict=True)]
    step = with_adam(p, lambda *all: mlp_losses(*all).sum(), *numbers[6:])
    batches = list(zip(x.split(batch), g.split(batch), weight.split(batch), strict=True))
    return Rung(step, batches, lambda: mlp_losses(p, x, g, weight))


def synchronise() -> None:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize(DEVICE)


def time_of(rung: Rung, times: int, threads: int, cold: int) -> float:
    torch.set_num_threads(threads)
    if cold:
        torch.ones(64 << 20, device=DEVICE)
    synchronise()
    start = time.perf_counter()
    for _ in range(times):
        rung.run()
    synchronise()
    return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(int(sys.argv[2]))
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = sys.argv[3] != "f32"
    print("ok", torch.__version__, flush=True)
    cases = {
        "step/linear-sweep": linear_sweep,
        "step/lenet": lenet,
        "step/narrow-sweep": narrow_sweep,
        "step/mlp-sweep": mlp_sweep,
        "step/conv-sweep": conv_sweep,
    }
    rungs: dict[str, Rung] = {}
    for command, name, *words in map(str.split, sys.stdin):
        try:
            reply: list[object]
            if command == "case":
                torch.compiler.reset()
                rungs = {"compiled": cases[name]([*map(float, words)])} if name in cases else {}
                reply = [*rungs]
            elif command == "result":
                rungs[name].run()
                reply = rungs[name].result().flatten().tolist()
            else:
                reply = [time_of(rungs[name], *map(int, words))]
            print("ok", *reply, flush=True)
        except Exception as error:  # the engine reports it, and goes on with the other rungs
            print("error", " ".join(str(error).split())[:300], flush=True)


if __name__ == "__main__":
    main()
