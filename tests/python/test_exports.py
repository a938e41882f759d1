"""onnxruntime, the C header, `predict` and Python decide alike."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from bracket_engine import Policy
from conftest import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::bracket_engine.PolicyWarning")
MAIN = """#include <stdio.h>
#include "policy.h"
int main(void) {
    static float x[POLICY_COLUMNS];
    while (fread(x, sizeof x, 1, stdin)) printf("%d\\n", policy_decide(x));
}
"""
FIT = "fit t.csv --target 0.9 --quick"
MIXED_SENSORS = "--sensor plan,spend:1 --sensor region,shop,load:1 --budget 0.6"
SENSORS = "--sensor x.17:1 --sensor x.18,x.22:0.5 --sensor x.20,x.19:2 --budget 0.5"


def assert_exports_agree(engine, path, table):
    policy = Policy.load(engine.folder / path)
    rows, scores = policy.encode(table), policy.scores(table)
    engine.run(f"export {path} --to onnx > policy.onnx")
    onnx.checker.check_model(engine.folder / "policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession(engine.folder / "policy.onnx")
    (decisions,) = session.run(["decision"], {"x": rows})
    is_clear = ~(np.abs(scores.margin) < 1e-4)
    assert decisions.dtype == np.int64 and decisions.shape == (len(rows),) and is_clear.mean() > 0.9
    assert (decisions == scores.decision)[is_clear].all()

    engine.run(f"export {path} --out policy.h")
    (engine.folder / "main.c").write_text(MAIN)
    subprocess.run(["cc", "-Wall", "-Werror", "-O1", "main.c"], cwd=engine.folder, check=True)
    in_c = subprocess.check_output(engine.folder / "a.out", input=rows.tobytes())
    assert list(map(int, in_c.split())) == list(scores.decision)
    return scores.decision


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("landsat", f"{FIT} --methods bracketing --guard"),
        ("landsat", f"{FIT} --max-parameters 600"),
        ("landsat", f"{FIT} --weights int8 --max-parameters 600"),
        ("landsat", f"fit-cascade t.csv {SENSORS} --quick --methods lp-confidence"),
        ("customers", f"{FIT} --categorical shop --model linear"),
        ("customers", f"{FIT} --categorical shop --max-bytes 300"),
        ("customers", f"{FIT} --model mlp --methods adapt-lin"),
        ("customers", f"{FIT} --methods selective-net"),
        (
            "customers",
            f"fit-cascade t.csv {MIXED_SENSORS} --quick",
        ),
    ],
)
def test_every_way_to_apply_a_fitted_policy_decides_alike(engine, request, name, command):
    table = request.getfixturevalue(name)
    table.to_csv(engine.folder / "t.csv", index=False)
    engine.run(f"{command} --label {table.columns[-1]} --out run")
    odd = table[:60].copy()
    odd.iloc[:20, -3] = np.nan if name == "customers" else 9_000
    odd.iloc[20:40, -2] = 77
    table = pd.concat([table, odd])
    table.to_csv(engine.folder / "t.csv", index=False)
    decisions = assert_exports_agree(engine, "run/policy.safetensors", table)
    classes = [*Policy.load(engine.folder / "run/policy.safetensors").classes, ""]
    answers = engine.predict("run/policy.safetensors t.csv").answer.fillna("")
    assert list(answers) == [classes[own] for own in decisions] and (decisions >= 0).mean() > 0.2


@pytest.mark.parametrize("name", ["1", "1-cascade", "2", "3", "4", "5", "6"])
def test_stored_policies_with_convolutions_and_pooling_export_too(engine, name):
    path = ROOT / f"tests/fixtures/policy-format-{name}.safetensors"
    rows = np.random.default_rng(0).uniform(-2, 2, (2000, len(Policy.load(path).columns)))
    rows[:, 1] = rows[:, 1].round()
    rows[:, 2:] = rows[:, 2:].round() if name == "6" else rows[:, 2:]
    rows[100:200, -1] *= 2000
    rows[:30, 0] = [np.nan, np.inf, -np.inf] * 10
    assert len(set(assert_exports_agree(engine, path, rows))) > 2
