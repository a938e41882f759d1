"""Certifies when a small regression may stand in for a big one, within a tolerance.

    python examples/regression.py readings.csv --label answer --tolerance 3

The table has numbers, and its rows are a random sample. The label is the big model's estimate.
"""

import argparse

import numpy as np
import pandas as pd
from bracket_engine import certify, losses, sweep


def laplace(z: losses.Value, target: losses.Value) -> losses.Value:
    """The outputs are an estimate, and the logarithm of its likely error."""
    return abs(z[0] - target) * losses.exp(-z[1]) + z[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--label", required=True)
    parser.add_argument("--tolerance", type=float, required=True)
    parser.add_argument("--target", type=float, default=0.95)
    args = parser.parse_args()
    table = pd.read_csv(args.table).sample(frac=1, random_state=0)
    y, X = table.pop(args.label).to_numpy(float), table.to_numpy(float)
    train, held_out, fresh, test = np.split(
        np.arange(len(y)), [len(y) * part // 10 for part in (5, 6, 8)]
    )
    X = np.nan_to_num((X - np.nanmean(X[train], 0)) / (np.nanstd(X[train], 0) + 1e-9))
    y, tolerance = (y - y[train].mean()) / y[train].std(), args.tolerance / y[train].std()

    nets = sweep(
        X[train],
        y[train],
        hidden=[16, 8],
        outputs=2,
        loss=laplace,
        rate=np.geomspace(3e-3, 5e-2, 16),
        random_state=range(16),
        epochs=200,
        schedule="cosine",
        validation=(X[held_out], y[held_out]),
    )
    assert nets.validation_losses is not None
    estimate, spread = nets.logits(X)[np.nanargmin(nets.validation_losses[:, -1])].T
    wrong = ~(abs(estimate - y) <= tolerance)
    for target_of in ("all", "answered"):
        gate = certify(-spread[fresh], wrong[fresh], args.target, target_of=target_of)
        found = gate.audit(-spread[test], wrong[test])
        print(
            gate,
            {name: found[name] for name in ("usage", "agreement", "local_agreement")},
            sep="\nOn the test rows: ",
        )


if __name__ == "__main__":
    main()
