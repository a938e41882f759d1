"""Sparse rows, from SciPy's files and matrices, and labels in a file of their own."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from bracket_engine import BudgetClassifier, DeferringModel, Policy
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from test_exports import assert_exports_agree

pytestmark = pytest.mark.filterwarnings("ignore::bracket_engine.PolicyWarning")
FIT = "--target 0.9 --quick --epochs 4 --force --out run --json"
TOPICS = np.array(["lost card", "refund", "top up", "pin"])


def texts(rows, seed=0):
    """Each has two of its topic's twenty words, among eight of a thousand others."""
    random = np.random.default_rng(seed)
    topics = random.integers(0, 4, rows)
    words = np.c_[
        20 * topics[:, None] + random.integers(0, 20, (rows, 2)),
        random.integers(80, 1080, (rows, 8)),
    ]
    return [" ".join(f"w{word}" for word in row) for row in words], TOPICS[topics]


def words(rows, seed=0, width=4096):
    lines, y = texts(rows, seed)
    return HashingVectorizer(n_features=width).transform(lines), y


def test_a_file_is_fitted_applied_exported_audited_and_recalibrated(engine):
    for name, (X, y) in {"t": words(1500), "new": words(600, 1)}.items():
        sparse.save_npz(engine.folder / f"{name}.npz", X)
        np.save(engine.folder / f"{name}.npy", y)
    row = json.loads(engine.run(f"fit t.npz --label-file t.npy {FIT}"))["results"][0]
    assert row["usage"] < 0.1 and "sparse" in row["models"][0]["knob"]
    decisions = assert_exports_agree(engine, "run/policy.safetensors", X)
    policy = Policy.load(engine.folder / "run/policy.safetensors")
    assert np.array_equal(policy.scores(X).margin, policy.scores(X.toarray()).margin)
    answers = engine.predict("run/policy.safetensors new.npz").answer.fillna("")
    assert list(answers) == [[*policy.classes, ""][own] for own in decisions]
    new = "run/policy.safetensors new.npz --label-file new.npy --json"
    assert (
        json.loads(engine.run(f"audit {new}"))["verdict"]
        == policy.audit(X, y)["verdict"]
        != "broken"
    )
    assert json.loads(engine.run(f"recalibrate {new}"))["results"][0]["certificate"]
    assert "was fitted to" in engine.run("audit run/policy.safetensors t.npz --label-file t.npy", 1)


def test_every_way_to_save_the_rows_and_the_labels_gives_the_same_figures(engine):
    X, y = words(400, width=300)
    labels = pd.Series(y, name="answer")
    labels.to_csv(engine.folder / "named.csv", index=False)
    labels.to_csv(engine.folder / "indexed.csv")
    labels.rename(0).to_csv(engine.folder / "zero.csv", index=False)
    (engine.folder / "bare.txt").write_text("\ufeff" + "\r\n".join(y))
    labels.to_frame().assign(other=1).to_parquet(engine.folder / "two.parquet")
    (engine.folder / "ended.csv").write_text("".join(f"{own};\n" for own in ["answer", *y]))
    (engine.folder / "gaps.csv").write_text("\n".join(["answer", *y[:9], " ", "", *y[9:]]))
    cases = ["named.csv", "indexed.csv", "zero.csv", "bare.txt", "two.parquet --label answer"]
    cases += ["ended.csv", "gaps.csv"]
    found = []
    for form, labels in zip(["csc", "coo", *["csr"] * 5], cases, strict=True):
        sparse.save_npz(engine.folder / "t.npz", X.asformat(form), compressed=form != "coo")
        found.append(
            json.loads(engine.run(f"fit t.npz --label-file {labels} --model linear {FIT}"))
        )
    assert all(own["results"] == found[0]["results"] for own in found)
    np.save(engine.folder / "dense.npy", X.toarray())
    dense = json.loads(engine.run(f"fit dense.npy --label-file bare.txt {FIT}"))
    assert "sparse" in dense["results"][0]["models"][0]["knob"]

    np.save(engine.folder / "short.npy", y[1:])
    sparse.save_npz(engine.folder / "bsr.npz", X.tobsr())
    X.data[7] = np.nan
    sparse.save_npz(engine.folder / "nan.npz", X)
    for flags, says in [
        ("t.npz --label answer", "--label-file"),
        ("t.npz --label-file short.npy", "has 400 rows, and short.npy 399"),
        ("t.npz --label-file two.parquet", "--label to name"),
        ("t.npz --label-file none.csv", "none.csv"),
        ("t.npz --label-file bare.txt --methods bracketing", "leave out --methods"),
        ("bsr.npz --label-file bare.txt", "tocsr"),
        ("nan.npz --label-file bare.txt", f"row 0 (from 0), column {X.indices[7]}"),
    ]:
        assert says in engine.run(f"fit {flags} --target 0.9", 1)


def test_a_million_columns_are_never_made_dense_and_copies_still_count_once():
    X, y = words(1500, width=2**20)
    thrice = np.tile(np.arange(1500), 3)
    local = BudgetClassifier(0.9, quick=True, epochs=4).fit(X[thrice], y[thrice])
    assert "leaves 1500 of 4500" in local.notes_[0] and local.usage_ < 0.1
    new, answers = words(2000, 1, 2**20)
    tracemalloc.start()
    found = DeferringModel(local, lambda rows: ["pin"] * rows.shape[0]).predict(new.tocoo())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found == answers).mean() > 0.85 and peak < 4e6
    with pytest.raises(ValueError, match="4096 features"):
        local.predict(words(3)[0])


def test_a_vectoriser_as_the_preprocessing_stays_sparse():
    (lines, y), (new, answers) = texts(1000), texts(300, 1)
    local = BudgetClassifier(
        0.9, preprocess=HashingVectorizer(n_features=2**14), quick=True, epochs=4
    )
    local = pickle.loads(pickle.dumps(local.fit(lines, y)))
    assert "sparse" in local.results_["results"][0]["models"][0]["knob"]
    assert local.score(new, answers) > 0.9
