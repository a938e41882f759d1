"""The big model's probabilities are learnt from, and never become features."""

import json

import numpy as np
import pandas as pd
import pytest
from bracket_engine import BudgetClassifier, PolicyWarning
from scipy.special import softmax

FIT = "--label y --target 0.95 --quick --model linear --force --out run --json"
CLASSES = np.array(["ant", "bee", "cat"])


def drawn(rows, classes=3, width=40):
    """With so many columns, few answers say little of the weights, and few probabilities all."""
    random = np.random.default_rng(0)
    weights, X = random.normal(size=(width, classes)) / 4, random.normal(size=(rows, width))
    p = softmax(X @ weights, axis=1)
    return pd.DataFrame(X).add_prefix("x"), CLASSES[p.argmax(axis=1)], p


def test_probabilities_teach_more_than_answers_do():
    X, y, p = drawn(5500)
    fit = BudgetClassifier(0.95, model="linear", quick=True).fit
    hard = fit(X[:500], y[:500]).score(X[500:], y[500:])
    soft = fit(X[:500], y[:500], probabilities=p[:500]).score(X[500:], y[500:])
    assert soft > 0.96 > 0.92 > hard
    for wrong, says in [
        (p[:499], "499 rows"),
        (p[:500, :2], "2 columns"),
        (np.log(p[:500]), "softmax"),
        (p[:500, [1, 0, 2]], 'where the answer is "ant"'),
        (p[500:1000], "in only"),
    ]:
        with pytest.raises(ValueError, match=says):
            fit(X[:500], y[:500], probabilities=wrong)


def test_every_way_to_save_them_gives_the_same_figures(engine):
    X, y, p = drawn(400)
    p = p.astype(np.float32)
    X.assign(y=y).to_csv(engine.folder / "t.csv", index=False)
    np.save(engine.folder / "p.npy", p)
    np.savez(engine.folder / "p.npz", p=p)
    np.savetxt(engine.folder / "bare.txt", p)
    pd.DataFrame(p).to_csv(engine.folder / "numbered.csv", index=False)
    named = pd.DataFrame(p, columns=CLASSES).iloc[:, ::-1]
    named.to_csv(engine.folder / "named.csv")
    named.add_prefix("p_").assign(id="a").to_parquet(engine.folder / "p.parquet")
    names = ["p.npy", "p.npz", "bare.txt", "numbered.csv", "named.csv", "p.parquet"]
    found = [json.loads(engine.run(f"fit t.csv --probabilities {name} {FIT}")) for name in names]
    assert all(own["results"] == found[0]["results"] for own in found)
    assert "against the probabilities" in found[0]["results"][0]["models"][0]["knob"]
    assert "t.csv" in engine.run(f"fit t.csv --probabilities t.csv {FIT}", 1)


@pytest.mark.parametrize(
    ("classes", "columns"),
    [
        (3, lambda p: dict(zip("cab", p.round(2).T[[2, 0, 1]], strict=True))),
        (3, lambda p: {f"v{at}": 100 * own for at, own in enumerate(p.T)}),
        (3, lambda p: {f"v{at}": np.log(own) for at, own in enumerate(p.T)}),
        (3, lambda p: {f"logit_{at}": np.log(own) + 3 for at, own in enumerate(p.T)}),
        (3, lambda p: {"confidence": p.max(axis=1)}),
        (2, lambda p: {"score": p[:, 1]}),
    ],
)
def test_scores_among_the_columns_are_left_out_unless_kept(classes, columns):
    X, y, p = drawn(400, classes, 4)
    logged = X.assign(**columns(p))[["x0", *columns(p), "x1", "x2", "x3"]]
    with pytest.warns(PolicyWarning, match="big model's own scores"):
        local = BudgetClassifier(0.9, quick=True, epochs=2).fit(logged, y)
    assert local.policy_.columns == list(X)
    assert local.set_params(keep=list(columns(p))).fit(logged, y).policy_.columns == list(logged)


def test_features_that_only_resemble_scores_stay():
    X, y, _ = drawn(400, width=3)
    shares = np.random.default_rng(1).dirichlet([1, 1, 1], 400)
    X = X.assign(
        sand=shares[:, 0], silt=shares[:, 1], clay=shares[:, 2], credit_score=shares[:, 0] ** 2
    )
    X = X.join(pd.get_dummies(y, dtype=float))
    assert BudgetClassifier(0.9, quick=True, epochs=2).fit(X, y).policy_.columns == list(X)
