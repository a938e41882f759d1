import inspect
import pickle
import signal
import threading

import numpy as np
import pytest
from bracket_engine import losses, sweep
from conftest import ROOT

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 6)).astype(np.float32)
Y = (X[:, 0] > 0) + 2 * (X[:, 1] + X[:, 2] > 0)
COSTS = np.abs(np.subtract.outer(np.arange(4.0), np.arange(4.0)))


def focal(z, answer, knob):
    log_p = losses.log_softmax(z)[answer]
    return -((1 - losses.exp(log_p)) ** knob) * log_p


def hinge(z, answer, knob):
    others = losses.where(losses.one_hot(answer, len(z)), -np.inf, z)
    return losses.relu(knob + others.max() - z[answer]) ** 2


def expected_cost(z, answer, knob):
    p = losses.softmax(z)
    return p @ losses.constant(COSTS)[answer] + knob * (p * losses.log_softmax(z)).sum()


def gambler(z, answer, knob):
    p = losses.softmax(z)
    return -np.log(p[:-1][answer] + p[-1] / (1 + knob)) + 0.01 * losses.logsumexp(z[1:]) ** 2


def huber(z, target, knob):
    gap = abs(losses.tanh(z) - target)
    return losses.where(gap < knob, gap**2 / 2, knob * (gap - knob / 2)).mean()


def the_rest(z, target, knob):
    a, b = losses.clip(z[0], -0.2, 0.3), losses.maximum(z[1], z[2]) - losses.minimum(z[1], 0.1)
    weights = losses.detach(losses.sigmoid(z)) * [1, 2, 3]
    soft = losses.log1p(losses.softplus(z)) + losses.expm1(z / 20) - losses.log_sigmoid(z)
    is_odd = (target[0] >= 0) & ~(target[1] > 0.5) | (target[2] != target[2])
    return sum(z[::2] * [a, b]) + weights @ soft + is_odd * losses.sqrt(2 + z.min()) * knob ** z[1]


def in_torch(torch, loss, z, y, knob):
    """The same losses on a batch, as a user of PyTorch would write them."""
    F = torch.nn.functional
    if loss is huber:
        return F.huber_loss(z.tanh(), y, delta=knob)
    if loss is the_rest:
        a = z[:, 0].clamp(-0.2, 0.3)
        b = torch.maximum(z[:, 1], z[:, 2]) - z[:, 1].clamp(max=0.1)
        soft = F.softplus(z).log1p() + (z / 20).expm1() - F.logsigmoid(z)
        weighted = (z.sigmoid().detach() * torch.tensor([1, 2, 3]) * soft).sum(1)
        last = ((y[:, 0] >= 0) & (y[:, 1] <= 0.5)) * (2 + z.amin(1)).sqrt() * knob ** z[:, 1]
        return (a * z[:, 0] + b * z[:, 2] + weighted + last).mean()
    rows, p = torch.arange(len(z)), z.softmax(1)
    if loss is focal:
        return ((1 - p[rows, y]) ** knob * F.cross_entropy(z, y, reduction="none")).mean()
    if loss is hinge:
        others = z.masked_fill(F.one_hot(y, z.shape[1]).bool(), -np.inf)
        return (knob + others.amax(1) - z[rows, y]).relu().square().mean()
    if loss is expected_cost:
        return (p * (torch.tensor(COSTS)[y] + knob * z.log_softmax(1))).sum(1).mean()
    return (0.01 * z[:, 1:].logsumexp(1) ** 2 - (p[rows, y] + p[:, -1] / (1 + knob)).log()).mean()


def run(*data, **options):
    return sweep(*(data or (X, Y)), **{"device": "cpu", "verbose": False, "epochs": 2} | options)


@pytest.mark.parametrize("loss", [focal, hinge, expected_cost, gambler, huber, the_rest])
def test_a_loss_has_pytorchs_value_and_gradient_and_trains_as_it_does(loss, torch):
    y = X[:, 3:] if loss in (huber, the_rest) else Y
    knobs = [0.5, 2.0]
    shared = {"loss": loss, "knobs": knobs, "hidden": [9], "shuffle": False}
    shared["outputs"] = 5 if loss is gambler else None
    start = run(X, y, epochs=0, **shared)
    # One step of SGD at a rate of 1 takes off the gradient itself.
    stepped = run(X, y, epochs=1, batch=len(X), optimizer="sgd", rate=1, **shared)
    trained = run(X, y, epochs=5, decay=0.01, validation=(X[:40], y[:40]), **shared)
    x, y = torch.tensor(X).double(), torch.tensor(y)
    y = y.double() if y.is_floating_point() else y
    for model, knob in enumerate(knobs):
        net = start.module(model).double()
        value = in_torch(torch, loss, net(x), y, knob)
        value.backward()
        assert stepped.losses[model, 0] == pytest.approx(value.item(), rel=2e-6, abs=1e-6)
        for name, tensor in net.named_parameters():
            gradient = start.weights(model)[name] - stepped.weights(model)[name]
            np.testing.assert_allclose(gradient, tensor.grad, atol=2e-6, equal_nan=False)
        adam = torch.optim.Adam(net.parameters(), 1e-2, weight_decay=0.01)
        for epoch in range(5):
            total = 0
            for rows, answers in zip(x.split(64), y.split(64), strict=True):
                adam.zero_grad()
                value = in_torch(torch, loss, net(rows), answers, knob)
                value.backward()
                adam.step()
                total += value.item() * len(rows) / len(x)
            held_out = in_torch(torch, loss, net(x[:40]), y[:40], knob).item()
            found = trained.losses[model, epoch], trained.validation_losses[model, epoch]
            assert found == pytest.approx((total, held_out), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    ("row", "layers"),
    [
        ((2, 9, 8), [("conv", 3, 3), "relu-pool", ("conv", 4, 2), "relu", ("linear", 5), "relu"]),
        ((3, 21), [("conv", 4, 5, 2), "relu-pool", ("conv", 3, 2), "relu", "mean"]),
        ((1, 4, 11), [("conv", 2, 3), "relu-pool", ("conv", 2, 2), "relu-pool"]),
        ((2, 3), []),
        ((6,), [("linear", 4), "relu"] * 3),
    ],
)
def test_the_weights_load_into_pytorch_and_back(row, layers, torch):
    x = torch.tensor(RANDOM.normal(size=(150, *row)), dtype=torch.float32)
    nets = run(x, torch.tensor(Y), layers=layers, loss=focal, knobs=[1, 2])
    module = nets.module(1)
    np.testing.assert_allclose(nets.logits(x)[1], module(x).detach(), atol=1e-5, equal_nan=False)
    again = run(x, Y, layers=layers, start=module.state_dict(), epochs=0)
    assert (pickle.loads(pickle.dumps(again)).logits(x)[0] == nets.logits(x)[1]).all()


def test_each_model_trains_as_it_would_alone():
    each = {
        "hidden": [[], [5], [4, 3, 2], [5], [5]],
        "knobs": [0, 1, 2, 3, 4],
        "rate": [0.01, 0.1, 0.03, 0.1, 0],
        "decay": [0, 0.1, 0, 0.1, 0],
        "random_state": [1, 2, 3, 4, 5],
    }
    nets = run(loss=focal, shuffle=False, **each)
    assert nets.losses.shape == (5, 2) and nets.logits(X).shape == (5, 150, 4)
    for model in range(5):
        alone = run(loss=focal, shuffle=False, **{name: own[model] for name, own in each.items()})
        assert (alone.logits(X)[0] == nets.logits(X)[model]).all()
    built_in, traced = run(hidden=[5]), run(hidden=[5], loss=focal, knobs=0)
    np.testing.assert_allclose(built_in.losses, traced.losses, rtol=1e-5, equal_nan=False)
    assert (run(hidden=[5], shuffle=False).losses != built_in.losses).all()
    diverged = run(loss=lambda z, answer, knob: losses.log(knob) * z[answer], knobs=[-1, 1, 2])
    assert list(np.isfinite(diverged.losses[:, -1])) == [False, True, True]


@pytest.mark.parametrize(
    ("loss", "says"),
    [
        (lambda z, answer: z[0] if z[1] > 0 else z[1], "losses.where"),
        (lambda z, answer: max(z), "losses.max"),
        (lambda z, answer: float(z[0]), "no number"),
        (lambda z, answer: np.sin(z).sum(), "numpy.sin"),
        (lambda z, answer: np.ones(4)[answer] * z[0], "losses.constant"),
        (lambda z, answer: z.sort(), "sort"),
        (lambda z, answer: (z + z[1:]).sum(), "4 and 3 elements"),
        (lambda z, answer: z[4], "out of range"),
        (lambda z, answer: z[z], "as an index"),
    ],
)
def test_what_cannot_be_traced_is_refused_at_its_line(loss, says):
    line = inspect.getsourcelines(loss)[1]
    with pytest.raises(ValueError, match=rf"test_sweep.py, line {line}: .*{says}"):
        run(loss=loss)


def test_bad_input_is_a_value_error_that_says_what_to_do():
    class Elsewhere:
        __dlpack__ = None

        def __dlpack_device__(self):
            return 8, 0

    for data, options, says in [
        ((X[:, 0], Y), {}, "rows x columns"),
        ((X, Y[1:]), {}, "each of the 150 rows"),
        ((X, Y.astype(str)), {}, "numbers the classes"),
        ((X, Y - 1), {}, "from 0"),
        ((np.where(X > 2, np.nan, X), Y), {}, "NaN or infinite"),
        ((X, X[:, 0]), {}, "Give a `loss`"),
        ((Elsewhere(), Y), {}, "Move it"),
        ((), {"outputs": 3}, "has the class 3"),
        ((), {"loss": lambda z, answer: z[:3][answer]}, "classes below 3"),
        ((), {"loss": lambda z, answer: z}, "Return one number"),
        ((), {"loss": lambda z, answer: answer}, "does not depend on the outputs"),
        ((), {"loss": focal}, "with `knobs`"),
        ((), {"knobs": [1, 2]}, "has no knob"),
        ((), {"rate": [1, 2], "decay": [1, 2, 3]}, "numbers of models differ"),
        ((), {"rate": -1}, "from 0 up"),
        ((), {"hidden": [0]}, "from 1 up"),
        ((), {"layers": ["tanh"]}, "relu-pool"),
        ((), {"layers": [("conv", 2, 3)]}, "window that does not fit"),
        ((), {"validation": (X[:, 1:], Y)}, "as `X` has"),
        ((), {"start": {"weight": np.ones((6, 4)), "bias": np.ones(4)}}, "those of the layers"),
        ((), {"device": "gpu"}, "cuda:N"),
        ((), {"optimizer": "lion"}, "adam"),
    ]:
        with pytest.raises(ValueError, match=says):
            run(*data, **options)
    with pytest.raises(ValueError, match="as in training"):
        run().logits(X[:, 1:])


def test_progress_shows_and_ctrl_c_stops_a_sweep(capfd):
    run(verbose=True)
    assert "Training" in capfd.readouterr().err
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(hidden=[64], rate=np.linspace(0, 0.1, 64), epochs=1_000_000)


def test_the_example_runs_and_ends_in_a_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = (ROOT / "docs/sweep.md").read_text().split("```python\n")[1:], {}
    exec("".join(block.split("```")[0] for block in blocks), names)
    assert names["gate"].certificate and names["gate"].usage < 0.7
    assert "<svg" in (tmp_path / "sweep.svg").read_text()
