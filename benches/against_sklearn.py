"""The searched policy beside scikit-learn's models with a threshold on their top probability.

Each pair has the same number of parameters and as many rows to train on, and is read at the same
agreement on the same test rows. Run it after `pip install . pandas`.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bracket_engine import BudgetClassifier
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

UCI = Path(__file__).parents[1] / "data/uci"
HIDDEN = 32


def tables() -> Iterator[tuple[str, float, NDArray[np.float64], NDArray[Any]]]:
    for name, target in [("letter", 0.98), ("landsat", 0.95)]:
        table = pd.read_csv(UCI / f"{name}.csv.gz")
        yield name, target, table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy(str)
    pixels, digits = load_digits(return_X_y=True)
    yield "digits", 0.99, pixels, digits


def usage_at(target: float, confidence: NDArray[np.float64], wrong: NDArray[np.bool_]) -> float:
    """The least share to defer, from the least confident up, for this agreement on these rows."""
    errors = np.cumsum(wrong[np.argsort(-confidence, kind="stable")])
    return float(np.mean(errors > (1 - target) * len(wrong) + 1e-9))


def compare(
    target: float, X: NDArray[np.float64], y: NDArray[Any], seed: int
) -> Iterator[dict[str, Any]]:
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    # A threshold needs rows of its own, so each side keeps three tenths for that.
    X_train, _, y_train, _ = train_test_split(X, y, test_size=0.3, random_state=seed)
    columns, classes = X.shape[1], len(set(y))
    rivals = {
        "logistic": (LogisticRegression(max_iter=2000), (columns + 1) * classes),
        "mlp": (
            MLPClassifier((HIDDEN,), max_iter=500, random_state=seed),
            (columns + 1) * HIDDEN + (HIDDEN + 1) * classes,
        ),
    }
    for rival, (model, size) in rivals.items():
        theirs = make_pipeline(StandardScaler(), model).fit(X_train, y_train)
        top = theirs.predict_proba(X_test).max(axis=1)
        ours = BudgetClassifier(
            target, max_parameters=size, split=(58, 12, 30, 0), random_state=seed
        )
        margin = ours.fit(X, y).scores(X_test).margin
        yield {
            "rival": rival,
            "parameters": size,
            "scikit-learn": usage_at(target, top, theirs.predict(X_test) != y_test),
            "ours": usage_at(target, margin, ours.predict(X_test) != y_test),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore", ConvergenceWarning)
    runs = pd.DataFrame(
        {"table": name, "target": target} | row
        for name, target, X, y in tables()
        for seed in seeds
        for row in compare(target, X, y, seed)
    )
    runs["losses"] = runs["ours"] > runs["scikit-learn"]
    rows = runs.groupby(["table", "target", "rival", "parameters"], sort=False)
    print(rows.agg({"scikit-learn": "mean", "ours": "mean", "losses": "sum"}).round(3))


if __name__ == "__main__":
    main()
