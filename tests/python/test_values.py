"""A value means the same in every interface, and a certificate is not spoilt on the way."""

import json
import re
import subprocess
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from bracket_engine import BudgetClassifier, DeferringModel, Policy, PolicyWarning
from conftest import drawn_table
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

pytestmark = pytest.mark.filterwarnings("ignore::bracket_engine.PolicyWarning")
CODES = """#include <stdio.h>
#include <string.h>
#include "policy.h"
int main(void) {
    char text[99];
    while (fgets(text, sizeof text, stdin)) {
        const float x[2] = {policy_code(0, text), 0.5f};
        const int decision = policy_decide(x);
        printf("%d %ld\\n", decision, policy_class_value(decision));
    }
}
"""


def quick(target=0.8, **options):
    return BudgetClassifier(target, **options)


def kinds_of_warnings(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
    return {own.message.kind for own in caught if issubclass(own.category, PolicyWarning)}


@pytest.mark.parametrize(
    "labels", [[False, True], [7, -3], [0.5, 2.0], ["1", "2"], ["False", "True"]]
)
def test_labels_keep_their_type_in_every_batch(labels):
    def big(X):
        return np.array(labels)[(X[:, :1] + 0.3 * np.sin(99 * X[:, 1:]) > 0).astype(int)]

    X = np.random.default_rng(0).normal(size=(300, 2))
    policy = Policy.from_bytes(quick(0.95).fit(X, big(X)).policy_.to_bytes())
    model, deferred = DeferringModel(policy, big), policy.decide(X) < 0
    assert 0 < deferred.mean() < 1
    for rows in [X, X[deferred], X[~deferred]]:
        answers = model.predict(rows)
        assert answers.dtype == big(X).dtype and (answers == big(rows)[:, 0]).mean() > 0.9
    about = {own.key: own.value for own in onnx.load_from_string(policy.to_onnx()).metadata_props}
    stored = json.loads(about["labels"])
    assert sorted(stored) == sorted(labels) and type(stored[0]) is type(labels[0])


@pytest.mark.parametrize(
    ("values", "others"),
    [
        ([1, 2, 3, 99999999], ["0", "4", "2.0", "02", "+3.00", "99999998"]),
        (["1", "2", "3", "5+"], ["0", "4", " 5+ ", "3.0"]),
        (["mW", "MW", "k W", "01"], ["mw", "K  w", "1", "1.5"]),
        (["1", "01", "1.1", "1.10"], ["001", "1.0", "1.100"]),
    ],
)
def test_a_category_means_the_same_in_every_interface(engine, values, others):
    random = np.random.default_rng(0)
    places = random.integers(0, 5, 400)
    X = pd.DataFrame({"c": np.array([*values, None], object)[places], "x": random.random(400)})
    local = quick(categorical=["c"]).fit(X, 10 * places)
    policy = local.policy_
    policy.save(engine.folder / "p")
    texts = [*map(str, values), "NA", "n/a", "", "?", *others]
    new = pd.DataFrame({"c": texts, "x": 0.5})
    decisions = policy.decide(new)
    assert list(decisions[:8]) == [0, 1, 2, 3, 4, 4, 4, 4] and -1 in decisions

    new.to_csv(engine.folder / "new.csv", index=False)
    answers = engine.predict("p new.csv").answer.fillna("-10").astype(int)
    assert list(answers) == list(10 * decisions)
    (engine.folder / "policy.h").write_text(policy.to_c())
    (engine.folder / "main.c").write_text(CODES)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c"], cwd=engine.folder, check=True)
    in_c = subprocess.check_output(engine.folder / "a.out", input="\n".join(texts), text=True)
    assert in_c.splitlines() == [f"{own} {10 * max(own, 0)}" for own in decisions]

    session = onnxruntime.InferenceSession(policy.to_onnx())
    about = session.get_modelmeta().custom_metadata_map
    codes = dict(zip(*(json.loads(about[key])[0] for key in ["categories", "codes"]), strict=True))
    rows = np.array([[codes[str(value)], 0.5] for value in values], np.float32)
    assert list(session.run(None, {"x": rows})[0]) == [0, 1, 2, 3]
    for text, decision in zip(texts, decisions, strict=True):
        if re.fullmatch("0|[1-9][0-9]*", text):
            assert local.decide(np.array([[int(text), 0.5]]))[0] == decision, text


def test_columns_are_chosen_by_mask_place_or_name_and_matched_by_name():
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=(200, 2)), random.integers(0, 3, 200)]
    y = X[:, 0] > 0
    for ignore in [[False, False, True], np.array([2]), -1]:
        assert quick(ignore=ignore).fit(X, y).policy_.columns == ["0", "1"]
    inputs = quick(categorical=np.array([2])).fit(X, y).policy_.inspect()["inputs"]
    assert [own["categories"] for own in inputs] == [[], [], ["0", "1", "2"]]
    with pytest.raises(ValueError, match="2 Booleans"):
        quick(ignore=[True, False]).fit(X, y)
    frame = pd.DataFrame(X)
    local = quick(ignore=[1]).fit(frame, y)
    assert (local.decide(frame[[2, 1, 0]]) == local.decide(X)).all() and local.score(
        X, y
    ) > local.target


def test_a_dataframe_may_have_integer_categories_an_infinity_and_lists_or_be_arrows():
    table = drawn_table(300)
    X = pd.DataFrame({"shop": pd.Categorical(np.arange(300) % 3 * 7), "x": table.x0})
    X["vector"] = list(table[["x1", "x2"]].to_numpy("f4"))
    local = quick().fit(X, table.y)
    assert local.policy_.columns == ["shop", "x", "vector.0", "vector.1"]
    assert local.policy_.inspect()["inputs"][0]["categories"] == ["0", "7", "14"]
    decisions, arrow = local.decide(X), pa.table(X)
    assert (quick().fit(arrow, table.y).decide(arrow) == decisions).all()
    answers = DeferringModel(local, lambda rows: ["c"] * rows.num_rows).predict(arrow)
    assert ((answers == "c") == (decisions < 0)).all()
    answered = np.flatnonzero(decisions >= 0)[0]
    X.loc[answered, "x"], decisions[answered] = np.inf, -1
    assert (local.decide(X) == decisions).all()


@pytest.mark.usefixtures("quick")
def test_every_note_that_limits_the_certificate_is_a_warning():
    table = drawn_table(600, 3, 0.15)
    X, users = table.drop(columns="y"), np.arange(600) // 3
    twins = np.where(X.x0 > 0, "c", "C")
    for local, given, kinds in [
        (quick(), (X.assign(user=users), table.y), {"left-out", "grouped"}),
        (quick(), (X.iloc[users * 3], table.y), {"copies"}),
        (quick(group="none", split=[60, 20, 20, 0]), (X, twins), {"labels", "no-test-rows"}),
    ]:
        assert kinds_of_warnings(lambda: local.fit(*given)) >= kinds  # noqa: B023
    assert list(local.classes_) == ["C", "c"]
    clean = drawn_table(300)
    merging = quick(merge={"B": "b"})
    y = clean.y.mask((clean.y == "b") & (clean.x5 > 0), "B")
    assert not kinds_of_warnings(lambda: merging.fit(clean.drop(columns="y"), y))
    assert list(merging.classes_) == ["a", "b"]


@pytest.mark.usefixtures("quick")
def test_preprocessing_learns_from_the_training_rows_alone():
    def draw(rows):
        X = random.normal(size=(rows, 300))
        return X, X[:, :5].sum(axis=1) + 0.5 * random.normal(size=rows) > 0

    random, misses = np.random.default_rng(0), 0
    new, answers = draw(20_000)
    for _ in range(3):
        local = BudgetClassifier(preprocess=LinearDiscriminantAnalysis()).fit(*draw(2000))
        decisions = local.decide(new)
        misses += ((decisions >= 0) & (decisions != answers)).mean() > 0.01
    assert misses <= 1 and (decisions >= 0).mean() > 0.05

    seen = []

    class Spy(StandardScaler):
        def fit(self, X, y=None):
            seen.append(X)
            return super().fit(X)

    table = drawn_table(900, 3, 0.15).assign(user=np.arange(900) // 3, at=1.7e9 + np.arange(900))
    local = quick(preprocess=Spy(), group="user").fit(table.drop(columns="y"), table.y)
    (rows,) = seen
    assert len(rows) == local.results_["settings"]["train_rows"] and (rows["at"] == 0).all()
    assert set(table.user[rows.index].value_counts()) == {3}
    assert (
        local.policy_.certificate["by_group"]
        and local.score(table.drop(columns="y"), table.y) > 0.7
    )

    texts = [f"{['good', 'bad'][row % 2]} item{row % 7} n{row}" for row in range(200)]
    local = quick(preprocess=CountVectorizer(min_df=3)).fit(texts, np.arange(200) % 2)
    assert list(local.decide(["good item1", "bad item1"])) == [0, 1]


def test_a_pipeline_whose_steps_have_seen_the_answers_is_refused():
    table = drawn_table(300)
    X, y = table.drop(columns="y"), table.y
    nested = make_column_transformer((make_pipeline(SelectKBest(k=1)), ["x0", "x1"]))

    class Blind(StandardScaler):
        def fit(self, X, y=None):
            return super().fit(X)

    class Peeking(StandardScaler):
        def fit(self, X, y=None):
            return super().fit(X[y == "a"])

    for step in [LinearDiscriminantAnalysis(), nested, Peeking()]:
        with pytest.raises(ValueError, match="seen the answers.*preprocess"):
            DeferringModel(make_pipeline(step, quick()), len)
    other = drawn_table(300, seed=1)
    frozen = FrozenEstimator(LinearDiscriminantAnalysis().fit(other[X.columns], other.y))
    pipeline = make_pipeline(frozen, StandardScaler(), Blind(), quick()).fit(X, y)
    assert len(DeferringModel(pipeline, lambda rows: y[rows.index]).predict(X)) == 300


@pytest.mark.usefixtures("quick")
def test_a_grid_search_certifies_by_group_and_recalibration_keeps_that():
    table, groups = drawn_table(600), np.arange(600) // 3
    X, y = table.drop(columns="y"), table.y
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(quick(), {"delta": [0.1]}, cv=GroupKFold(2)).fit(X, y, groups=groups)
    policy, new = search.best_estimator_.policy_, drawn_table(600, seed=1)
    assert policy.certificate["by_group"]
    with pytest.raises(ValueError, match="by group"):
        policy.recalibrate(new, new.y)
    assert policy.recalibrate(new, new.y, groups=groups).certificate["by_group"]
    assert policy.audit(new, new.y, groups=groups)["groups"] == 200
    assert "ungrouped" in kinds_of_warnings(lambda: policy.audit(new, new.y))
    with pytest.raises(ValueError, match="fitted to"):
        policy.audit(X.to_numpy(), y)


def test_a_short_dataframe_gives_the_rows_that_a_long_one_does(customers):
    X = customers[["plan", "region", "autopay", "months", "spend", "load", "shop"]]
    for table, categorical in [(X, ["shop"]), (X, []), (X[["spend", "load", "shop"]], [])]:
        fitted = BudgetClassifier(0.9, model="linear", quick=True, categorical=categorical)
        policy = fitted.fit(table, customers.answer).policy_
        whole = policy.encode(table)
        for given in (table, table.iloc[:, ::-1].assign(more="text")):
            rows = [policy.encode(given.iloc[row : row + 2]) for row in range(0, 60, 2)]
            np.testing.assert_array_equal(np.concatenate(rows), whole[:60])


def test_a_linear_model_of_many_classes_is_bracketed_only_on_request(engine):
    random = np.random.default_rng(0)
    y = np.arange(1320) % 33
    X = 9 * random.normal(size=(33, 8))[y] + random.normal(size=(1320, 8))
    pd.DataFrame(X).add_prefix("x").assign(y=y).sample(frac=1, random_state=0).to_csv(
        engine.folder / "t.csv", index=False
    )

    def methods(flags):
        fit = f"fit t.csv --label y --target 0.9 --model linear --quick --json {flags}"
        return [own["method"] for own in json.loads(engine.run(fit))["fit"]["contest"]]

    assert methods("") == ["local-threshold"]
    assert "bracketing" in methods("--grid 2")
