"""The record codec of saved models.

`Codec.to_stored` converts objects to `StoredRecord` trees, and `pack_value` converts those to JSON
and arrays. Migrations transform the trees. A file contains only the names that a `RecordType`
declares, so renaming a class or a field changes no file.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

type Storable = Any  # a declared class, a `StoredRecord`, or a value that `pack_value` accepts
type Fields = dict[str, Storable]  # by stored name
type Renames = Mapping[str, tuple[str, Mapping[str, str]]]


@dataclass(frozen=True)
class StoredRecord:
    """An instance of a declared class, under its stored names."""

    name: str
    fields: Fields


@dataclass(frozen=True)
class RecordType:
    """The stored name of a class, and the conversions between an instance and its stored fields."""

    name: str
    cls: type
    to_fields: Callable[[Storable], Fields]
    from_fields: Callable[[Fields], object]


def define_record(name: str, cls: type, /, *unchanged: str, **renamed: str) -> RecordType:
    """Declare every field of a dataclass: by its own name, or as `stored_name="attribute"`.

    A field that a file omits takes its default.
    """
    attributes = {attribute: attribute for attribute in unchanged} | renamed
    actual = {field.name for field in dataclasses.fields(cls)}
    if mismatched := actual ^ set(attributes.values()):
        raise TypeError(f"Record {name!r} and {cls.__name__} differ in {sorted(mismatched)}.")

    def to_fields(instance: object) -> Fields:
        return {stored: getattr(instance, attribute) for stored, attribute in attributes.items()}

    def from_fields(fields: Fields) -> object:
        return cls(**{attributes[stored]: value for stored, value in fields.items()})

    return RecordType(name, cls, to_fields, from_fields)


class Codec:
    """Converts instances of the `record_types`, at any depth of tuples, lists and dicts."""

    def __init__(self, record_types: Sequence[RecordType]) -> None:
        self._by_class = {record_type.cls: record_type for record_type in record_types}
        self._by_name = {record_type.name: record_type for record_type in record_types}
        if len(self._by_name) < len(record_types):
            raise TypeError("Two record types have the same stored name.")

    def to_stored(self, value: Storable) -> Storable:
        if record_type := self._by_class.get(type(value)):
            value = StoredRecord(record_type.name, record_type.to_fields(value))
        return map_children(self.to_stored, value)

    def from_stored(self, value: Storable) -> Storable:
        """Instantiate the declared records. Others, such as a model card, stay `StoredRecord`s."""
        value = map_children(self.from_stored, value)
        if isinstance(value, StoredRecord) and value.name in self._by_name:
            return self._by_name[value.name].from_fields(value.fields)
        return value


@dataclass(frozen=True)
class Schema:
    """The storage schema of a family of estimators.

    `attributes` maps each stored name to a fitted attribute other than `model_`.
    `migrate(fitted, settings, version)` returns those attributes, from a file of an earlier format,
    under their stored names. `get_settings(estimator)` returns the parameters to store.
    """

    records: Sequence[RecordType]
    attributes: Mapping[str, str]
    migrate: Callable[[Fields, Fields, int], Fields]
    get_settings: Callable[..., Fields] = methodcaller("get_params", deep=False)


def map_children(function: Callable[[Storable], Storable], value: Storable) -> Storable:
    """Apply `function` to each item of a container or record. Return any other value unchanged."""
    if isinstance(value, StoredRecord):
        return StoredRecord(value.name, map_children(function, value.fields))
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(function, value))
    return value


def rename_keys(fields: Fields, new_names: Mapping[str, str]) -> Fields:
    return {new_names.get(name, name): value for name, value in fields.items()}


def rename_records(value: Storable, renames: Renames) -> Storable:
    """Rename records at any depth, by `{old name: (new name, {old field: new field})}`."""
    value = map_children(lambda child: rename_records(child, renames), value)
    if isinstance(value, StoredRecord) and value.name in renames:
        name, field_names = renames[value.name]
        return StoredRecord(name, rename_keys(value.fields, field_names))
    return value


# By tag: the type, its conversion to a tuple of parts, and the inverse. Subclasses come first.
_VALUE_TYPES: dict[str, tuple[type, Callable[[Storable], tuple], Callable[..., Storable]]] = {
    "timestamp": (pd.Timestamp, lambda v: (v.isoformat(),), pd.Timestamp),
    "datetime": (datetime, lambda v: (v.isoformat(),), datetime.fromisoformat),
    "date": (date, lambda v: (v.isoformat(),), date.fromisoformat),
    "time": (time, lambda v: (v.isoformat(),), time.fromisoformat),
    "duration": (timedelta, lambda v: (pd.Timedelta(v).isoformat(),), pd.Timedelta),
    "period": (pd.Period, lambda v: (str(v.start_time), v.freqstr), pd.Period),
    "interval": (pd.Interval, lambda v: (v.left, v.right, v.closed), pd.Interval),
    "decimal": (Decimal, lambda v: (str(v),), Decimal),
    "bytes": (bytes, lambda v: (v.hex(),), bytes.fromhex),
    "list": (list, tuple, lambda *items: list(items)),
    "tuple": (tuple, tuple, lambda *items: items),
    "dict": (dict, lambda v: tuple(v.items()), lambda *items: dict(items)),
    "table": (pd.DataFrame, lambda v: ({name: v[name].to_numpy() for name in v},), pd.DataFrame),
}


def pack_value(value: Storable, arrays: dict[str, np.ndarray]) -> Storable:
    """Convert a value to JSON data, and add its NumPy arrays to `arrays`."""
    if isinstance(value, StoredRecord):
        fields = {name: pack_value(item, arrays) for name, item in value.fields.items()}
        return {"record": value.name, "fields": fields}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": [pack_value(item, arrays) for item in value]}
    if isinstance(value, np.ndarray | np.generic):
        name = str(len(arrays))
        arrays[name] = np.asarray(value)
        return {"array": name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    for tag, (value_type, to_parts, _) in _VALUE_TYPES.items():
        if isinstance(value, value_type):
            return {tag: [pack_value(part, arrays) for part in to_parts(value)]}
    raise TypeError(
        f"A {type(value).__name__} cannot be saved: convert {value!r} to text or a number."
    )


def unpack_value(value: Storable, arrays: Mapping[str, np.ndarray]) -> Storable:
    """Invert `pack_value`."""
    if not isinstance(value, dict):
        return value
    if "record" in value:
        fields = {name: unpack_value(item, arrays) for name, item in value["fields"].items()}
        return StoredRecord(value["record"], fields)
    [(tag, content)] = value.items()
    if tag == "array":
        return arrays[content][()]
    parts = [unpack_value(part, arrays) for part in content]
    return np.fromiter(parts, object) if tag == "objects" else _VALUE_TYPES[tag][2](*parts)
