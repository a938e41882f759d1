"""A DataFrame's own blocks give the rows that the reader makes of its columns."""

import numpy as np
import pandas as pd
import pytest
from bracket_engine import BudgetClassifier, _tables

pytestmark = pytest.mark.filterwarnings("ignore::bracket_engine.PolicyWarning")
NUMBERS = ["float64", "float32", "int64", "int8", "uint16", "bool", "Int64", "Float64", "boolean"]
NUMBERS += ["object", "category", "double[pyarrow]"]
TEXTS = ["str", "string[python]", "string[pyarrow]", "object", "category"]


@pytest.fixture(scope="module")
def policy(customers):
    X = customers.drop(columns="answer").astype({"shop": "category"})
    policy = BudgetClassifier(0.8, model="linear", quick=True).fit(X, customers.answer).policy_
    assert {"plan", "region", "shop", "months", "load"} <= set(policy.columns)
    return policy


def assert_as_read(policy, table):
    read = policy._native.rows_of(_tables.to_frame(table, list(table.columns)))
    taken = policy._plain_rows(table)
    assert taken is not None
    np.testing.assert_array_equal(taken.ravel(), np.frombuffer(read, np.float32))


@pytest.mark.parametrize("kind", NUMBERS)
def test_numbers_of_every_type(policy, customers, kind):
    values = np.arange(len(customers)) % 2 if "bool" in kind else np.arange(len(customers)) % 19
    column = pd.Series(values).astype(kind)
    # Among categories, a float that is an object may be spelled in two ways.
    shop = customers.shop if kind in ("Float64", "double[pyarrow]") else column
    assert_as_read(policy, customers.assign(load=column, spend=column, shop=shop))


@pytest.mark.parametrize("kind", TEXTS)
def test_text_of_every_type(policy, customers, kind):
    cells = ["east", " west ", "NORTH", "south", "", "n/a", None, "17", "3.0", "pró"]
    column = pd.Series(cells * (len(customers) // len(cells))).astype(kind)
    assert_as_read(policy, customers.assign(region=column, shop=column))


def test_any_rows_and_columns_in_any_order(policy, customers):
    wild = customers.assign(spend=np.resize([np.inf, -1e300, np.nan, -0.0], len(customers)))
    for table in wild, wild.copy(), pd.concat([wild] * 20):
        for rows in slice(0, 1), slice(None, None, -3), [7, 7, 2]:
            assert_as_read(policy, table.iloc[rows, ::-1])


@pytest.mark.parametrize("kind", [">f8", "float16", "str", "Sparse[float]"])
def test_what_needs_reading_is_read(policy, customers, kind):
    plain = customers.assign(load=np.arange(len(customers)) % 7 / 4)
    table = plain.astype({"load": kind})
    assert policy._plain_rows(table) is None
    np.testing.assert_array_equal(policy.encode(table), policy.encode(plain))


def test_a_bad_cell_gets_the_readers_message(policy, customers):
    with pytest.raises(ValueError, match="load.*is not a number"):
        policy.decide(customers.head(2).assign(load=[1.5, "high"]))
