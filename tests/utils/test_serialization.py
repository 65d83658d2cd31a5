"""The record codec."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from neural_ensembles.utils.serialization import (
    Codec,
    StoredRecord,
    define_record,
    pack_value,
    rename_records,
    unpack_value,
)


@dataclass
class Interval:
    low: float
    high: object


@dataclass
class RenamedInterval:
    lower: float
    high: object
    closed: bool = True


def test_renaming_a_class_and_a_field_changes_no_stored_name():
    before = Codec([define_record("interval", Interval, "low", "high")])
    after = Codec([define_record("interval", RenamedInterval, "high", "closed", low="lower")])
    text = json.dumps(
        pack_value(before.to_stored({"key": [Interval(1, (Interval(2, None),))]}), {})
    )
    loaded = after.from_stored(unpack_value(json.loads(text), {}))
    assert loaded == {"key": [RenamedInterval(1, (RenamedInterval(2, None),))]}
    assert after.to_stored(RenamedInterval(1, 2)).fields == {"low": 1, "high": 2, "closed": True}


@pytest.mark.parametrize("fields", [("low",), ("low", "high", "width")])
def test_declared_fields_must_equal_those_of_the_class(fields):
    with pytest.raises(TypeError, match=r"'interval' and Interval differ in \['(high|width)'\]"):
        define_record("interval", Interval, *fields)


def test_undeclared_class_is_not_saved():
    with pytest.raises(TypeError, match="Interval cannot be saved"):
        pack_value(Codec([]).to_stored(Interval(1, 2)), {})


def test_dict_that_resembles_a_record_stays_a_dict():
    value, arrays = {"record": "interval", "fields": {"low": np.float32(1)}}, {}
    assert unpack_value(pack_value(value, arrays), arrays) == value


def test_rename_records_reaches_nested_records():
    tree = StoredRecord("old", {"a": (StoredRecord("old", {"a": 1, "b": 2}),)})
    expected = StoredRecord("new", {"c": (StoredRecord("new", {"c": 1, "b": 2}),)})
    assert rename_records(tree, {"old": ("new", {"a": "c"})}) == expected
