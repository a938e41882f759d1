import pickle

import numpy as np
import pytest
from bracket_engine import BudgetClassifier, DeferringModel, PolicyWarning, certify
from conftest import drawn_table

# Each gives the chance of being wrong at a confidence, which is uniform from 0 to 1.
RISKS = {
    "calibrated": lambda c: (1 - c) ** 2 / 2,
    "just too high": lambda c: 0.0202 + 0 * c,
    "overconfident at the top": lambda c: np.where(c > 0.9, 0.05, np.where(c > 0.3, 0.002, 0.3)),
}
GRID = (np.arange(20_000) + 0.5) / 20_000


def drawn(random, risk, rows, each=1):
    confidence = random.random(rows // each)
    wrong = random.random(len(confidence)) < risk(confidence)
    return confidence.repeat(each), wrong.repeat(each)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target_of", ["all", "answered"])
@pytest.mark.parametrize("each", [1, 5])
@pytest.mark.parametrize("name", RISKS)
def test_over_500_sets_it_misses_in_at_most_delta(name, each, target_of):
    random, risk, misses, usage = np.random.default_rng(0), RISKS[name], 0, 0
    groups = np.arange(4000 * each) // each if each > 1 else None
    for _ in range(500):
        rows = drawn(random, risk, 4000 * each, each)
        gate = certify(*rows, 0.98, target_of=target_of, groups=groups)
        answered = gate.answers(GRID)
        among = len(GRID) if target_of == "all" else max(answered.sum(), 1)
        misses += risk(GRID[answered]).sum() / among > 0.02
        usage += (1 - answered.mean()) / 500
    print(f"{name}, of {target_of}, groups of {each}: {misses} misses, usage {usage:.3f}")
    # The test for all rows is exact, so its misses are binomial around 25, give or take 5.
    assert misses <= 34
    if name != "just too high":
        assert usage < 0.8


def test_ties_nan_and_bad_input():
    confidence = np.repeat([np.nan, 3, 2, 1], 500)
    wrong = np.arange(2000) % 1000 < 30
    gate = certify(confidence, wrong, 0.99)
    assert list(gate.answers([np.nan, 3, 2, 1])) == [False, True, False, False]
    assert (gate.threshold, gate.usage, gate.local_agreement) == (2.5, 0.75, 1)
    assert pickle.loads(pickle.dumps(gate)) == gate and "95% confidence" in str(gate)
    with pytest.warns(PolicyWarning, match="always defers"):
        assert certify(np.ones(2000), wrong).usage == 1
    for given, options, says in [
        ((confidence[:298], wrong[:298]), {}, "at least 299"),
        ((confidence, wrong), {"groups": np.arange(2000) // 10}, "299 calibration groups"),
        ((confidence, wrong[1:]), {}, "1999"),
        ((np.ones((2000, 3)), wrong), {}, "max"),
        ((wrong, confidence), {}, "Booleans"),
        ((confidence, wrong, 99), {}, "at most 1"),
        ((confidence, wrong), {"target_of": "some"}, "answered"),
    ]:
        with pytest.raises(ValueError, match=says):
            certify(*given, **options)


def test_an_audit_tests_the_promise_that_was_made():
    random = np.random.default_rng(1)
    rows = drawn(random, RISKS["calibrated"], 5000)
    of_all, of_answered = (certify(*rows, 0.98, target_of=own) for own in ("all", "answered"))
    assert of_all.local_agreement < 0.98 < of_answered.local_agreement
    # Few rows are answered now, and one in ten of those is wrong.
    confidence, wrong = drawn(random, lambda c: 0.1, 20_000)
    confidence[random.random(20_000) < 0.9] = 0
    assert of_all.audit(confidence, wrong)["verdict"] == "holds"
    assert of_answered.audit(confidence, wrong)["verdict"] == "broken"
    assert of_answered.audit(*drawn(random, lambda c: 0.005, 20_000))["verdict"] == "holds"
    burst = np.ones(300), np.arange(300) < 100
    assert of_all.audit(*burst)["verdict"] == "broken"
    assert of_all.audit(*burst, groups=np.arange(300).clip(99))["verdict"] == "undecided"


def test_a_gate_defers_a_regression():
    random = np.random.default_rng(2)
    old, new = random.normal(size=(2, 3000, 1))

    def local(X):
        return X[:, 0]

    def big(X):
        return np.sin(X[:, 0])

    def confidence(X):
        return -abs(X[:, 0])

    gate = certify(confidence(old), abs(local(old) - big(old)) > 0.1, 0.98)
    model = DeferringModel(local, big, gate=gate, confidence=confidence)
    assert (abs(model.predict(new) - big(new)) <= 0.1).mean() > 0.975
    assert model.calls == (~gate.answers(confidence(new))).sum() < 1300
    with pytest.raises(ValueError, match="confidence"):
        DeferringModel(local, big, gate=gate)


@pytest.mark.parametrize("model", [None, "linear"])
def test_fit_certifies_the_answered_rows_and_audit_and_recalibrate_keep_to_them(model, engine):
    table, new = drawn_table(6000), drawn_table(20_000, seed=1)
    X, y = new.drop(columns="y"), new.y
    fitted = BudgetClassifier(0.95, target_of="answered", model=model, quick=True)
    policy = fitted.fit(table.drop(columns="y"), table.y).policy_
    found = policy.audit(X, y)
    assert found["answered"]["mean"] == pytest.approx(found["local_agreement"])
    assert found["local_agreement"] > 0.95 and found["usage"] < 0.7
    assert policy.recalibrate(X, y).certificate["target_of"] == "answered"
    loose = policy.recalibrate(X, y, target_of="all")
    assert "target_of" not in loose.certificate
    later = drawn_table(9000, seed=2)
    assert loose.audit(later.drop(columns="y"), later.y)["local_agreement"] < 0.95
    table.to_csv(engine.folder / "t.csv", index=False)
    words = "fit t.csv --label y --target 0.95 --target-of answered --quick --model linear"
    assert "where it answers" in engine.run(words)
    assert "cannot go with --per-class" in engine.run(f"{words} --per-class", 2)
