"""Times a sweep with a focal loss, from Python, against the best PyTorch program for it.

Every side trains the same nets from the same start on the same batches, and must end at the same
losses. It takes a GPU if PyTorch has one. Compilation and a first run are not timed.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from bracket_engine import losses, sweep
from torch import Tensor

INPUTS, HIDDEN, CLASSES, BATCH, RATE = 16, 32, 26, 64, 1e-2
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Forward = Callable[[list[Tensor], Tensor, Tensor, Tensor], Tensor]
"""From the parameters, a batch, its answers and the knobs to each model's mean loss."""


def focal(z: losses.Value, answer: losses.Value, knob: losses.Value) -> losses.Value:
    log_p = losses.log_softmax(z)[answer]
    return -((1 - losses.exp(log_p)) ** knob) * log_p


def batched(parameters: list[Tensor], x: Tensor, y: Tensor, knobs: Tensor) -> Tensor:
    w1, b1, w2, b2 = parameters
    hidden = torch.baddbmm(b1[:, None], x.expand(len(w1), -1, -1), w1.mT).relu_()
    z = torch.baddbmm(b2[:, None], hidden, w2.mT)
    log_p = z.log_softmax(2).gather(2, y.expand(len(w1), -1)[..., None])[..., 0]
    return -((1 - log_p.exp()) ** knobs[:, None] * log_p).mean(1)


def rows_last(parameters: list[Tensor], x: Tensor, y: Tensor, knobs: Tensor) -> Tensor:
    """The first layer is one product, and the softmax has whole vectors of rows."""
    w1, b1, w2, b2 = parameters
    hidden = torch.addmm(b1.view(-1, 1), w1.flatten(0, 1), x.T).relu().view(len(w1), HIDDEN, -1)
    z = torch.baddbmm(b2[..., None], w2, hidden)
    log_p = z.log_softmax(1).gather(1, y.expand(len(w1), 1, -1))[:, 0]
    return -((1 - log_p.exp()) ** knobs[:, None] * log_p).mean(1)


def one_model(parameters: list[Tensor], x: Tensor, y: Tensor, knob: Tensor) -> Tensor:
    w1, b1, w2, b2 = parameters
    z = torch.addmm(b2, torch.addmm(b1, x, w1.T).relu(), w2.T)
    log_p = z.log_softmax(1).gather(1, y[:, None])[:, 0]
    return -((1 - log_p.exp()) ** knob * log_p).mean()


def train(
    forward: Forward, start: list[Tensor], data: tuple[Tensor, Tensor, Tensor], epochs: int
) -> Tensor:
    X, y, knobs = data
    parameters = [tensor.clone().requires_grad_() for tensor in start]
    adam, total = torch.optim.Adam(parameters, RATE, fused=True), torch.zeros_like(knobs)
    for _ in range(epochs):
        total.zero_()
        for rows, answers in zip(X.split(BATCH), y.split(BATCH), strict=True):
            adam.zero_grad()
            each = forward(parameters, rows, answers, knobs)
            each.sum().backward()
            adam.step()
            total += each.detach()
    return (total * BATCH / len(X)).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=256)
    parser.add_argument("--batches", type=int, default=128, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--samples", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    X = torch.randn(args.batches * BATCH, INPUTS, device=DEVICE)
    y = (
        X @ torch.randn(INPUTS, CLASSES, device=DEVICE)
        + torch.randn(len(X), CLASSES, device=DEVICE)
    ).argmax(1)
    knobs = torch.linspace(1, 4, args.models, device=DEVICE)
    shared = {
        "hidden": [HIDDEN],
        "outputs": CLASSES,
        "loss": focal,
        "knobs": knobs,
        "rate": RATE,
        "shuffle": False,
    }
    shared |= {"device": DEVICE, "n_jobs": args.threads, "verbose": False}
    first = sweep(X, y, epochs=0, **shared)
    by_model = (first.weights(model).values() for model in range(args.models))
    start = [torch.tensor(np.stack(same), device=DEVICE) for same in zip(*by_model, strict=True)]

    def rival(forward: Forward) -> Callable[[], Tensor]:
        return lambda: train(forward, start, (X, y, knobs), args.epochs)

    mode = "reduce-overhead" if DEVICE == "cuda" else None
    sides = {
        "ours": lambda: torch.tensor(sweep(X, y, epochs=args.epochs, **shared).losses[:, -1]),
        "baddbmm": rival(batched),
        "baddbmm, rows last": rival(rows_last),
        "vmap": rival(torch.vmap(one_model, (0, None, None, 0))),
        "compile": rival(torch.compile(batched, mode=mode)),
        "compile, rows last": rival(torch.compile(rows_last, mode=mode)),
    }
    ends = {name: run() for name, run in sides.items()}
    gaps = {name: float((end / ends["ours"] - 1).abs().max()) for name, end in ends.items()}
    if not all(gap < 0.02 for gap in gaps.values()):
        raise SystemExit(f"error: the sides end at different losses: {gaps}")
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(args.samples):
        for name, run in sides.items():
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
    print(f"PyTorch {torch.__version__} on {DEVICE}, threads: {args.threads}")
    print(f"{'':20}  seconds  over ours  largest gap in a loss")
    for name, times in seconds.items():
        median = statistics.median(times)
        ratio = median / statistics.median(seconds["ours"])
        print(f"{name:20}  {median:7.3f}  {ratio:9.2f}  {gaps[name]:.0e}")


if __name__ == "__main__":
    main()
