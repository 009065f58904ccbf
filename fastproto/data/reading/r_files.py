"""The data frames in R's .rds and .RData files."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rdata import conversion, parser


def read_r_file(path: Path) -> dict[str, Any]:
    """Each data frame by its name, which is empty in an .rds file. Other objects are skipped."""
    constructors: dict[Any, Any] = {
        **conversion.DEFAULT_CLASS_MAP,
        "data.frame": _data_frame,
        "factor": _factor,
        "ordered": _factor,
        "integer64": _integer64,
    }
    with warnings.catch_warnings(action="ignore"):  # of R classes that are read as plain data
        data = parser.parse_file(path)
        converter = conversion.SimpleConverter(constructors, default_encoding=data.extra.encoding)
        objects = [("", data.object)]
        if data.object.info.type == parser.RObjectType.LIST:
            objects = [(converter.convert(tag), each) for tag, each in _pairs(data.object)]
        return {
            name: converter.convert(each)
            for name, each in objects
            if each.info.type == parser.RObjectType.VEC
            and any(
                converter.convert(tag) == "class" and "data.frame" in converter.convert(value)
                for tag, value in _pairs(each.attributes)
            )
        }


def _pairs(node: Any) -> Iterator[tuple[Any, Any]]:
    """The tags and values of a pairlist, such as a workspace or an object's attributes."""
    while node is not None and node.info.type == parser.RObjectType.LIST:
        yield node.tag, node.value[0]
        node = node.value[1]


def _data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
    """A matrix of one column, as ``scale()`` makes, is a column. Nested ones are left out."""
    plain = {
        name: np.asarray(x)[:, 0] if getattr(x, "shape", ())[1:] == (1,) else x
        for name, x in columns.items()
        if hasattr(x, "shape") and x.shape[1:] in ((), (1,))
    }
    return conversion.dataframe_constructor(plain, attributes)


def _factor(codes: np.ndarray, attributes: Mapping[str, Any]) -> pd.Categorical:
    """A level that is itself NA, as ``addNA()`` makes, is missing."""
    levels = np.array([None, *attributes["levels"]], object)
    known = [level for level in levels if level is not None]
    return pd.Categorical(levels[np.ma.filled(codes, 0)], known, "ordered" in attributes["class"])


def _integer64(values: np.ndarray, _: Mapping[str, Any]) -> Any:
    """The package bit64 keeps each integer in the bits of a double, with the lowest for NA."""
    whole = np.asarray(values, np.float64).view(np.int64)
    return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)
