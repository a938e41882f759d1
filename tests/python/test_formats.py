"""Tables as pandas saves them, and damaged ones."""

import json
import pickle
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bracket_engine import BudgetClassifier, Policy
from conftest import drawn_table

pytestmark = pytest.mark.filterwarnings("ignore::bracket_engine.PolicyWarning")
FIT = "--label answer --target 0.9 --categorical shop"
CAP = "ulimit -v 1000000;"


def test_one_table_gives_the_same_decisions_in_every_form(engine, customers):
    table = customers.set_index(customers.index[::-1] ** 2)
    table.to_csv(engine.folder / "t.csv")
    table.to_parquet(engine.folder / "t.parquet", row_group_size=400)
    table.to_excel(engine.folder / "t.xlsx")
    local = BudgetClassifier(0.9, categorical=["shop"], quick=True).fit(
        table.iloc[:, :-1], table.answer
    )
    decisions = local.decide(table)
    assert local.policy_.columns == list(table.columns[2:-1]) and 0 < (decisions < 0).mean() < 0.3
    expected = [local.classes_[own] if own >= 0 else "" for own in decisions]
    for form in ["csv", "parquet", "xlsx"]:
        engine.run(f"fit t.{form} {FIT} --quick --out {form}")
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
            "tags": [[1, 2], [3]] * 100,
            "day": pd.to_datetime(count, unit="D").date,
            "answer": count > 0,
        }
    )
    table.to_parquet(engine.folder / "t.parquet")
    table.drop(columns="tags").to_csv(engine.folder / "t.csv", index=False)
    fit = "--label answer --target 0.8 --quick --json --keep money,half,large"
    typed, text = [json.loads(engine.run(f"fit t.{form} {fit}")) for form in ["parquet", "csv"]]
    assert typed["settings"]["data_sha256"] == text["settings"]["data_sha256"]
    assert typed["fit"]["classes"] == ["False", "True"] and "lists" in str(typed["notes"])


def read_as(engine, name):
    """What tells a table's features and answers, once they are read."""
    flags = "--label y --target 0.8 --quick --methods local-threshold --json"
    results = json.loads(engine.run(f"fit {name} {flags}"))
    return results["settings"]["data_sha256"], results["fit"]["classes"]


def test_tables_as_other_programs_write_them_are_read_as_a_plain_one(engine, monkeypatch):
    monkeypatch.chdir(engine.folder)
    plain = drawn_table(240).sort_values("y", ignore_index=True)
    plain = plain.assign(y=(plain.y == "b") * 1)
    features = plain.drop(columns="y")
    plain.to_csv("plain.csv", index=False)
    plain.to_csv("r.csv", index_label=False)
    plain.to_csv("r.tsv", index_label=False, sep="\t")
    np.savetxt("numpy.csv", plain, delimiter=",", header=",".join(plain.columns))
    np.savetxt("numpy.txt", plain, header=" ".join(plain.columns))
    plain.set_axis(pd.Index(features.x0 * 3, name="call")).to_parquet("index.parquet")
    wide = pa.array([Decimal(f"{value:.4f}") for value in plain.x0], pa.decimal256(50, 4))
    pq.write_table(pa.table(plain).set_column(0, "x0", wide), "decimal.parquet")
    vectors = pd.DataFrame({"embedding": list(features.to_numpy("f4")), "y": plain.y})
    vectors.to_parquet("vectors.parquet")
    (engine.folder / "parts.parquet").mkdir()
    (engine.folder / "parts.parquet/_SUCCESS").touch()
    for part in range(12):
        rows = plain[20 * part : 20 * part + 20]
        rows.iloc[:, :: -1 if part == 5 else 1].to_parquet(f"parts.parquet/part-{part}.parquet")
    plain.to_parquet("hive.parquet", partition_cols=["y"], index=False)
    np.savez("dated.npz", x=features, y=plain.y, day=np.arange(240).astype("M8[D]"))
    expected = read_as(engine, "plain.csv")
    for path in sorted(engine.folder.glob("*.*")):
        assert read_as(engine, path.name) == expected, path.name
    (engine.folder / "parts.parquet/notes.txt").write_text("read me")
    assert '"notes.txt" is no sound Parquet' in engine.run("fit parts.parquet --label y", 1)


def test_a_type_means_the_same_in_a_file_and_in_a_dataframe_whatever_its_unit(engine):
    count, expected = np.random.default_rng(0).integers(0, 15, 200), set()
    for unit in ["s", "ms", "ns"]:
        X = pd.DataFrame(
            {
                "wait": pd.to_timedelta(count, "s").as_unit(unit),
                "when": pd.to_datetime(count, unit="D", utc=True).as_unit(unit),
                "month": pd.to_datetime(30 * count, unit="D").to_period("M"),
                "shop": pd.Categorical(count % 3 * 7),
                "money": [Decimal(int(own)) / 4 for own in count],
            }
        )
        X.assign(y=count > 7).to_parquet(engine.folder / "t.parquet")
        local = BudgetClassifier(0.8).fit(X, count > 7)
        assert local.policy_.columns == ["wait", "shop", "money"]
        assert local.policy_.inspect()["inputs"][1]["categories"] == ["0", "7", "14"]
        expected |= {local.results_["settings"]["data_sha256"], read_as(engine, "t.parquet")[0]}
        arrays = {"wait": X.wait, "shop": count % 3 * 7, "money": count / 4}
        np.savez(engine.folder / "t.npz", y=count > 7, **arrays)
        expected.add(read_as(engine, "t.npz")[0])
    assert len(expected) == 1


def test_merged_cells_have_their_ranges_value_and_excels_errors_are_errors(engine):
    table = drawn_table(120).assign(site=np.repeat(list("pqrpqr"), 20), reading=[0, 1] * 60)
    table = table[["site", "reading", "x0", "y"]]
    table.to_csv(engine.folder / "t.csv", index=False)
    table.set_index(["site", "reading"]).to_excel(engine.folder / "t.xlsx")
    assert read_as(engine, "t.xlsx") == read_as(engine, "t.csv")
    for column, error in [("y", "#SPILL!"), ("y", "#CALC!"), ("site", "#DIV/0!")]:
        broken = table.copy()
        broken.loc[3, column] = error
        broken.to_excel(engine.folder / "t.xlsx", index=False)
        assert f'("{column}"): "{error}"' in engine.run("fit t.xlsx --label y", 1)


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
