"""R files with the objects and columns that real workspaces hold."""

import numpy as np
import pandas as pd
import pytest
from rdata.conversion import convert_python_to_r_data, convert_python_to_r_object
from rdata.conversion.to_r import build_r_list, build_r_object
from rdata.parser import RObjectType
from rdata.unparser import unparse_file

import fastproto as fp

FRAME = pd.DataFrame({"id": [1, 1, 2, 2], "x": [0.5, 1.5, 2.5, 0.7], "cat": [1, 2, 2, 1]})
FRAME["key"] = [1, 2, 1, 1]
COLUMNS = {"features": "x", "feedback": "cat", "response": "key", "subject": "id"}


def with_attributes(values, **attributes):
    column = convert_python_to_r_object(values)
    pairs = [
        (build_r_object(RObjectType.SYM, value=convert_python_to_r_object(name).value[0]), x)
        for name, value in attributes.items()
        for x in [convert_python_to_r_object(np.array(value))]
    ]
    column.attributes = build_r_list(pairs)
    column.info.attributes, column.info.object = True, "class" in attributes
    return column


def test_long_integers_matrix_columns_and_a_level_for_na(tmp_path):
    data = convert_python_to_r_data(FRAME.assign(wide=0.0), file_type="rds")
    columns = data.object.value
    ids = FRAME.id.to_numpy() + 5_000_000_000
    columns[0] = with_attributes(ids.view(float), **{"class": ["integer64"]})
    columns[1] = with_attributes(FRAME.x.to_numpy(), dim=np.int32([4, 1]))
    levels = {"levels": np.array(["1", "2", None], object), "class": ["factor"]}
    columns[3] = with_attributes(np.int32([1, 2, 3, 1]), **levels)
    columns[4] = with_attributes(np.arange(8.0), dim=np.int32([4, 2]))
    unparse_file(tmp_path / "a.rds", data, file_type="rds")
    trials = fp.read_trials(tmp_path / "a.rds", **COLUMNS)
    assert trials.subjects.tolist() == ["5000000001", "5000000002"]
    assert trials.response.tolist() == [0, 1, -1, 0]
    assert trials.to_frame()["x"].tolist() == pytest.approx(FRAME.x)


@pytest.mark.parametrize(
    "key",
    [np.int32([1, 0, -(2**31), 1])]
    + [pd.array([1, 0, None, 1], dtype) for dtype in ("Int32", "Float64", "boolean", "string")],
    ids=lambda x: str(x.dtype),
)
def test_na_is_missing_in_each_type_that_reticulate_passes(key):
    trials = fp.read_trials(FRAME.assign(cat=FRAME.cat - 1, key=key), **COLUMNS)
    assert trials.response.tolist() == [1, 0, -1, 1]


def test_an_object_that_cannot_be_converted_is_skipped(tmp_path):
    data = convert_python_to_r_data({"odd": 1, "trials": FRAME}, file_type="rda")
    broken = with_attributes(np.int32([7]), levels=["A"], **{"class": ["factor"]})
    data.object.value = (broken, data.object.value[1])
    unparse_file(tmp_path / "a.RData", data, file_type="rda")
    assert len(fp.read_trials(tmp_path / "a.RData", **COLUMNS)) == 4
