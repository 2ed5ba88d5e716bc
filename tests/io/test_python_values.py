"""Inputs, labels and domains as Python callers give them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import afield
from afield.errors import AfieldError
from afield.io.classes import as_column, check_classes, number_values, rows_of_domains
from afield.io.inputs import as_inputs

DAYS = pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01", "2020-01-01", None]))


def test_blank_text_is_no_input_as_in_a_file():
    assert as_inputs(["", " \n", "a"]).present.tolist() == [False, False, True]
    assert as_inputs([("a", ""), ("a", "b")]).present.tolist() == [False, True]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_of_one_column_is_a_column(frame):
    assert as_column(frame({"y": ["a", "b"]}), 2, "labels").tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "domains", [DAYS, DAYS.to_numpy("datetime64[ns]"), DAYS.dt.to_period("Y"), [1, "a", "1", None]]
)
def test_any_value_names_a_domain(domains):
    groups = rows_of_domains(as_column(domains, 4, "domains"))
    assert [rows.tolist() for rows in groups.values()] == [[0, 2], [1], [3]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1, "1", 2, 2], "read the same"), (DAYS.to_numpy("datetime64[ns]"), "into strings")],
)
def test_labels_that_would_not_come_back_are_refused(labels, message):
    with pytest.raises(AfieldError, match=message):
        check_classes(*number_values(as_column(labels, 4, "labels")))


def test_columns_by_number_and_a_named_index():
    frame = pd.DataFrame([["one", "a"], ["two", "b"]], index=pd.Index(["x", "y"], name="domain"))
    rows = afield.read(frame, text=0, label=np.int64(1))
    assert rows.inputs == ["one", "two"]
    assert (rows.labels.tolist(), rows.domains.tolist()) == (["a", "b"], ["x", "y"])
