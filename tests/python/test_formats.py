"""Tables as pandas saves them, and damaged ones."""

import json
import pickle
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from bracket_engine import BudgetClassifier, Policy

pytestmark = pytest.mark.filterwarnings("ignore::bracket_engine.PolicyWarning")
FIT = "--label answer --target 0.9 --categorical shop"
CAP = "ulimit -v 1000000;"


def test_one_table_gives_the_same_decisions_in_every_form(engine, customers):
    table = customers.set_index(customers.index[::-1] ** 2)
    table.to_csv(engine.folder / "t.csv")
    table.to_parquet(engine.folder / "t.parquet", row_group_size=400)
    table.to_excel(engine.folder / "t.xlsx")
    local = BudgetClassifier(0.9, categorical=["shop"]).fit(table.iloc[:, :-1], table.answer)
    decisions = local.decide(table)
    assert local.policy_.columns == list(table.columns[2:-1]) and 0 < (decisions < 0).mean() < 0.3
    expected = [local.classes_[own] if own >= 0 else "" for own in decisions]
    for form in ["csv", "parquet", "xlsx"]:
        engine.run(f"fit t.{form} {FIT} --out {form}")
        policy = Policy.load(engine.folder / form / "policy.safetensors")
        assert (policy.scores(table).margin == local.scores(table).margin)[decisions >= 0].all()
        answers = engine.predict(f"{form}/policy.safetensors t.{form}").answer
        assert list(answers.fillna("")) == expected
    for codec in ["gzip", "zstd", "brotli", "lz4", None]:
        table.to_parquet(engine.folder / "t.parquet", compression=codec)
        answers = engine.predict("csv/policy.safetensors - < t.parquet").answer
        assert list(answers.fillna("")) == expected


def test_parquets_other_types_are_read_or_left_out(engine):
    count = np.arange(-100, 100)
    table = pd.DataFrame(
        {
            "money": [Decimal(int(own)) / 4 for own in count],
            "half": count.astype(np.float16),
            "large": count.astype(np.uint32),
            "tags": [[1, 2]] * 200,
            "day": pd.to_datetime(count, unit="D").date,
            "answer": count > 0,
        }
    )
    table.to_parquet(engine.folder / "t.parquet")
    table.drop(columns="tags").to_csv(engine.folder / "t.csv", index=False)
    fit = "--label answer --target 0.8 --quick --json"
    typed, text = [json.loads(engine.run(f"fit t.{form} {fit}")) for form in ["parquet", "csv"]]
    assert typed["settings"]["data_sha256"] == text["settings"]["data_sha256"]
    assert typed["fit"]["classes"] == ["False", "True"] and "lists" in str(typed["notes"])


def test_a_workbook_names_its_sheets_and_may_have_a_title(engine, customers):
    with pd.ExcelWriter(engine.folder / "t.xlsx") as workbook:
        pd.DataFrame({"note": ["read me"]}).to_excel(workbook, sheet_name="About")
        customers[:300].to_excel(
            workbook, sheet_name="Q1 rows", startrow=2, startcol=1, index=False
        )
        workbook.sheets["Q1 rows"]["A1"] = "Customers"
        workbook.sheets["Q1 rows"]["H9"] = "many"
    refusal = engine.run(f"fit t.xlsx {FIT}", 1)
    assert '"About", "Q1 rows"' in refusal and "--sheet" in refusal
    assert 'row 9, column 8 ("spend")' in engine.run(f"fit t.xlsx {FIT} --sheet 'q1 rows'", 1)
    assert "no sheet named" in engine.run(f"fit t.xlsx {FIT} --sheet other", 1)


def test_damaged_and_huge_files_get_a_clear_answer_within_a_gigabyte(engine, customers):
    path = engine.folder / "t.parquet"
    customers.to_parquet(path)
    whole = path.read_bytes()
    for length in [5, 100, len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert "cut short" in engine.run(f"fit t.parquet {FIT}", 1, CAP)

    words = [f"w{row}" for row in range(100_000)]
    many = pd.DataFrame({"word": words, "shop": 1, "answer": ["a", "b"] * 50_000})
    many.to_parquet(path)
    assert "over 1000 categories" in engine.run(f"fit t.parquet {FIT},word", 1, CAP)
    assert "left out" in engine.run(f"fit t.parquet {FIT} --quick", 0, CAP)

    customers[:50].to_excel(engine.folder / "small.xlsx")
    with zipfile.ZipFile(engine.folder / "small.xlsx") as small:
        parts = {name: small.read(name) for name in small.namelist()}
    for name, megabytes in [("xl/sharedStrings.xml", 70), ("xl/worksheets/sheet1.xml", 20)]:
        with zipfile.ZipFile(engine.folder / "t.xlsx", "w", zipfile.ZIP_DEFLATED, True, 1) as bomb:
            for own, contents in (parts | {name: b"<t>" + b"a" * (megabytes << 20)}).items():
                bomb.writestr(own, contents)
        assert "unpacks past the limit" in engine.run(f"fit t.xlsx {FIT}", 1, CAP)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifars_python_edition_is_read_as_python_3_pickles_it(engine, protocol):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3072), np.uint8)
    batch = {b"labels": [0, 3, 3, 0], b"data": pixels}
    for name in ["data_batch_1", "test_batch"]:
        (engine.folder / name).write_bytes(pickle.dumps(batch, protocol))
    engine.run("run cifar-pair --data-dir . --extract out")
    records = np.fromfile(engine.folder / "out/test_batch.bin", np.uint8).reshape(4, -1)
    assert list(records[:, 0]) == [0, 3, 3, 0] and (records[:, 1:] == pixels).all()
