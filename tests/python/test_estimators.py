import os
import pickle
import re
import signal
import threading
import time
import tracemalloc
from inspect import signature

import numpy as np
import pytest
from bracket_engine import (
    EXPECTED_FAILED_CHECKS,
    BudgetClassifier,
    CascadeClassifier,
    DeferringModel,
    DriftWarning,
    Policy,
    PolicyWarning,
)
from conftest import ROOT
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator


def big(X):
    X = np.asarray(X)
    return np.where(X[:, 0] + 0.3 * X[:, 1] ** 2 > X[:, 2], 10, 2)


def drawn(rows, seed=0, shift=0.0):
    return np.random.default_rng(seed).normal(shift, size=(rows, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def local():
    return BudgetClassifier(0.97, model="linear").fit(drawn(3000), big(drawn(3000)))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
@pytest.mark.usefixtures("quick")
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = (ROOT / page).read_text().split("```python\n")[1:]
    names = {}
    exec("".join(block.split("```")[0] for block in blocks), names)
    local, big, new = names["local"], names["big"], names["new"]
    assert local.policy_.certificate and local.usage_ < 0.6
    agreement = (DeferringModel(local, big).predict(new) == big.predict(new)).mean()
    assert agreement >= local.target and len(new) >= 2000


def test_it_follows_scikit_learns_conventions(local, tmp_path, capfd):
    X, y = drawn(1500, 1), big(drawn(1500, 1))
    twin = clone(local).set_params(guard=False)
    assert twin.get_params() == local.get_params() | {"guard": False}
    with pytest.raises(NotFittedError):
        twin.decide(X)
    assert list(local.classes_) == [2, 10] and local.n_features_in_ == 3
    assert (pickle.loads(pickle.dumps(local)).decide(X) == local.decide(X)).all()
    local.policy_.save(tmp_path / "p")
    assert (
        Policy.load(tmp_path / "p").decide(np.asfortranarray(X, float)) == local.decide(X)
    ).all()
    pipeline = make_pipeline(StandardScaler(), BudgetClassifier(0.9, quick=True))
    assert cross_val_score(pipeline, X, y, cv=2).min() > 0.85
    assert (DeferringModel(pipeline.fit(X, y), big).predict(X) == y).mean() > 0.9
    assert local.decide(X[:0]).shape == (0,) and capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass_but_for_the_stated_ones():
    estimator = BudgetClassifier(0.9, select="paper", quick=True, epochs=20)
    found = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILED_CHECKS, on_fail=None)
    assert not [(own["check_name"], own["exception"]) for own in found if own["status"] == "failed"]
    assert {own["check_name"] for own in found if own["status"] == "xfail"} == set(
        EXPECTED_FAILED_CHECKS
    )


def test_every_flag_of_fit_is_a_parameter(engine):
    flags = {
        flag.replace("-", "_")
        for flag in re.findall(r"^ +--([a-z-]+)", engine.run("fit --help"), re.M)
    }
    renamed = {
        "seed": "random_state",
        "threads": "n_jobs",
        "variant": "variants",
        "no_fuse": "fuse",
        "no_tune": "tune",
        "no_guard": "guard",
    }
    of_files = (
        "label label_file out force json sheet delimiter decimal encoding header_row no_header"
    )
    taken = {*BudgetClassifier().get_params(), *signature(BudgetClassifier.fit).parameters}
    assert {renamed.get(flag, flag) for flag in flags} - taken == set(of_files.split())


def test_weights_steer_training_and_threads_change_nothing():
    X = drawn(2000)
    # Half of the rows follow one column, and half another.
    y = np.where(np.arange(2000) % 2, X[:, 0] > 0, X[:, 1] > 0)
    fit = BudgetClassifier(0.6, model="linear", quick=True, n_jobs=1).fit
    for column in (0, 1):
        weights = np.where(np.arange(2000) % 2 == column, 0.01, 1)
        assert fit(X, y, sample_weight=weights).score(X, X[:, column] > 0) > 0.9
    plain = fit(X, y).predict_proba(X)
    assert (fit(X, y, sample_weight=np.full(2000, 3)).predict_proba(X) == plain).all()
    assert (
        BudgetClassifier(0.6, model="linear", quick=True, n_jobs=-1).fit(X, y).predict_proba(X)
        == plain
    ).all()
    with pytest.raises(ValueError, match="row 0 has the weight -1"):
        fit(X, y, sample_weight=-np.ones(2000))


def test_errors_are_exceptions_and_warnings_are_warnings(local, customers, tmp_path):
    X, y = drawn(400), big(drawn(400))
    for estimator, given, says in [
        (BudgetClassifier(), (X, y), "too few rows"),
        (BudgetClassifier(2), (X, y), "target"),
        (BudgetClassifier(model="tree"), (X, y), "linear"),
        (BudgetClassifier(), (X, y[1:]), "399 rows"),
        (BudgetClassifier(), (X, X[:, 0]), "measurement"),
        (BudgetClassifier(missing="refuse"), (np.where(X > 2, np.nan, X), y), "3 faults"),
        (CascadeClassifier([([0], 1)]), (X, y), "2 to 32"),
    ]:
        with pytest.raises(ValueError, match=says) as caught:
            estimator.fit(*given)
        assert "--" not in str(caught.value)
    with pytest.raises(ValueError, match="2 features"):
        local.decide(X[:, :2])
    with pytest.raises(FileNotFoundError):
        Policy.load(tmp_path / "none")
    with pytest.raises(ValueError, match="damaged"):
        Policy.from_bytes(local.policy_.to_bytes()[:-1])
    with pytest.warns(PolicyWarning, match="left out"):
        mixed = BudgetClassifier(0.9, quick=True).fit(customers.iloc[:, :-1], customers.answer)
    as_array = customers.iloc[:, :-1].to_numpy()
    assert (mixed.decide(as_array) == mixed.decide(customers.iloc[:, ::-1])).all()
    with pytest.raises(ValueError, match='"plan"'):
        mixed.decide(customers.drop(columns="plan"))


def test_the_big_model_sees_only_the_deferred_and_the_audited_rows(local):
    X, seen = drawn(2000, 2), []
    model = DeferringModel(local, lambda rows: seen.append(rows) or big(rows))
    answers, deferred = model.predict(X), local.decide(X) < 0
    assert len(seen) == 1 and (seen[0] == X[deferred]).all() and model.calls == deferred.sum() > 0
    assert answers.dtype.kind == "i" and (answers == big(X)).mean() > 0.96
    sampling = DeferringModel(local.policy_, big, audit_share=0.1, random_state=0)
    assert (sampling.predict(X) == answers).all() and 150 < len(sampling.audit_rows) < 250
    assert (sampling.audit_answers == big(X[sampling.audit_rows])).all()


def test_a_drift_is_noticed_audited_and_mended(local, tmp_path):
    X, further, policy = drawn(4000, 3, 1.0), drawn(4000, 4, 1.0), local.policy_
    with pytest.warns(DriftWarning):
        local.decide(100 * X)
    assert policy.audit(X, big(X), page=tmp_path / "audit.html")["verdict"] == "broken"
    assert "<svg" in (tmp_path / "audit.html").read_text()
    assert policy.recalibrate(X, big(X)).audit(further, big(further))["verdict"] != "broken"


def test_a_cascade_is_certified_and_buys_sensors_within_its_budget():
    X, new = drawn(2000), drawn(5000, 1)
    cascade = CascadeClassifier([([0], 1), ([1, 2], 4)], 0.6).fit(X, big(X))
    certificate = cascade.policy_.certificate
    assert 1.5 < cascade.scores(new).cost.mean() < certificate["cost"] == pytest.approx(3.4)
    assert cascade.score(new, big(new)) > certificate["target"] > 0.6


def test_deciding_copies_no_rows():
    X = np.tile(drawn(1000), (100, 20))
    local = BudgetClassifier(0.9, quick=True).fit(X[:1000], big(X[:1000]))
    tracemalloc.start()
    local.decide(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10


def test_other_threads_run_during_a_fit_and_ctrl_c_stops_it():
    def threads():
        return len(os.listdir("/proc/self/task"))

    X, before = drawn(50_000), threads()
    estimator = BudgetClassifier(max_parameters=30_000)
    # A shell leaves its background jobs deaf to Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer could not run if the fit held the GIL.
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X, big(X))
    assert not hasattr(estimator, "policy_")
    deadline = time.monotonic() + 60
    while threads() > before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert threads() <= before
