"""The data frames in R's .rds and .RData files."""

import bz2
import gzip
import lzma
import re
import struct
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rdata import conversion, parser
from rdata.parser._xdr import ParserXDR

_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip,
    b"BZ": bz2,
    b"\xfd7": lzma,
}  # by magic number
_XDR_HEADER = re.compile(rb"(RDX[23]\n)?X\n")  # R's default serialisation
_CHAR = parser.RObjectType.CHAR.value  # the lowest byte of a string's flags
_STRING_HEADER = struct.Struct(">ii")  # flags, and the length in bytes, which is −1 for NA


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
        data = _parse(path.read_bytes())
        converter = _Converter(constructors, default_encoding=data.extra.encoding)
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


def _parse(content: bytes) -> parser.RData:
    if compression := _DECOMPRESSORS.get(content[:2]):
        content = compression.decompress(content)
    if not (header := _XDR_HEADER.match(content)):
        return parser.parse_data(content)
    reader = _Parser(
        memoryview(content)[header.end() :],
        expand_altrep=True,
        altrep_constructor_dict=parser.DEFAULT_ALTREP_MAP,
    )
    data = reader.parse_all()
    reader.check_complete()
    return data


class _Parser(ParserXDR):
    """Parses each distinct string of a vector once. rdata takes 15 µs for every cell of text."""

    def _parse_vector_value(self, *references: Any, **more: Any) -> list[parser.RObject]:
        content, count = self.file.getvalue(), self.parse_int()
        elements, position = [], self.file.tell()
        strings: dict[bytes, parser.RObject] = {}  # by their serialised bytes
        for _ in range(count):
            serialised = b""
            if content[position + 3] == _CHAR:
                length = _STRING_HEADER.unpack_from(content, position)[1]
                serialised = content[position : position + _STRING_HEADER.size + max(length, 0)]
            if (element := strings.get(serialised)) is None:
                self.file.seek(position)
                element = self.parse_R_object(*references, **more)
                if serialised and self.file.tell() == position + len(serialised):
                    strings[serialised] = element
                position = self.file.tell()
            else:
                position += len(serialised)
            elements.append(element)
        self.file.seek(position)
        return elements


class _Converter(conversion.SimpleConverter):
    """Decodes each of the strings that `_Parser` shares only once."""

    def _convert_next(self, data: Any) -> Any:
        if data.info.type != parser.RObjectType.CHAR or id(data) not in self.references:
            return super()._convert_next(data)
        return self.references[id(data)]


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
