import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bracket_engine import BudgetClassifier

ROOT = Path(__file__).parents[2]


class Engine:
    def __init__(self, folder):
        self.folder = folder

    def run(self, words, status=0, before=""):
        done = subprocess.run(
            ["bash", "-c", f'{before} exec "$ENGINE" {words} --device cpu --threads 1'],
            cwd=self.folder,
            env=os.environ | {"ENGINE_CACHE_DIR": str(self.folder / "cache")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status and "panicked" not in done.stderr, done.stderr
        return done.stdout if status == 0 else done.stderr

    def predict(self, words):
        return pd.read_csv(io.StringIO(self.run(f"predict {words}")), dtype={"answer": str})


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path)


@pytest.fixture(scope="session")
def torch():
    """It may come from the conda environment that has libtorch."""
    version = "python{}.{}".format(*sys.version_info)
    sys.path.append(f"{os.environ.get('LIBTORCH')}/lib/{version}/site-packages")
    if os.environ.get("NEEDS_TORCH"):
        return __import__("torch")
    return pytest.importorskip("torch", reason="NOT RUN: needs PyTorch")


@pytest.fixture(scope="session")
def landsat():
    return pd.read_csv(ROOT / "data/uci/landsat.csv.gz").sample(frac=1, random_state=0)


@pytest.fixture(scope="session")
def customers():
    random, count = np.random.default_rng(0), 1500

    def gappy(values):
        return pd.Series(values).mask(random.random(count) < 0.05)

    table = pd.DataFrame(
        {
            "ticket": [f"T-{row}" for row in range(count)],
            "opened": pd.Timestamp("2031-01-01") + pd.to_timedelta(np.arange(count) % 9, "D"),
            "plan": pd.Categorical(random.choice(["basic", "family", 'pró, "x"'], count)),
            "region": gappy(random.choice(["east", "west", "north"], count)),
            "autopay": random.random(count) < 0.5,
            "months": gappy(random.integers(0, 40, count)).astype("Int64"),
            "spend": gappy(random.normal(100, 30, count)),
            "load": random.normal(size=count).astype(np.float32),
            "shop": random.choice([3, 17, 400], count),
        }
    )
    table.loc[::300, "region"] = [f"island {own}" for own in "abcde"]
    score = (table.spend.fillna(70) - 100) / 30 + 2 * (table.plan == "family") - (table.shop == 17)
    return table.assign(answer=np.where(score + 0.3 * table.load**2 > 0.5, "stay", "leave"))


def drawn_table(rows, each=1, jitter=0.0, seed=0):
    """Runs of `each` rows come from one user, and share its answer."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows // each, 6))
    score = x[:, 0] + 0.7 * x[:, 1] - 0.5 * x[:, 2] * x[:, 3] + 0.4 * random.normal(size=len(x))
    seen = x.repeat(each, 0) + jitter * random.normal(size=(rows, 6))
    answers = np.where(score > 0, "a", "b").repeat(each)
    return pd.DataFrame(seen.round(4)).add_prefix("x").assign(y=answers)


@pytest.fixture
def quick(monkeypatch):
    """For code that leaves the search at its default, which is slow in the tests' build."""
    monkeypatch.setitem(BudgetClassifier.__init__.__kwdefaults__, "quick", True)
