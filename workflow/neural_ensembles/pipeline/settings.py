"""Merge the user's settings into the defaults, and coerce and validate them with JSON Schema."""

import math
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from snakemake.utils import update_config

from neural_ensembles.methods.registry import ALL_METHODS, CLASSIFIERS, TRAFFIC_METHODS
from neural_ensembles.pipeline.installation import (
    CONFIG_DIRECTORY,
    DEFAULT_CONFIG_FILES,
    WORKFLOW_DIRECTORY,
)
from neural_ensembles.utils.text import suggest_name

Settings = dict[str, Any]

# The section whose `datasets` list selects each kind of data set. All regression tables run.
SECTION_BY_DATASET_KIND = {"flows": "flows", "classification": "selection"}
COLUMN_LIST_SETTINGS = ("ignore", "text", "costs", "series", "by")
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_VALID: set[str] = set()  # the top-level items that have passed validation


def select_overrides(config: Settings) -> Settings:
    """Return a Snakefile's `config`, without the keys of a workflow that imports this one."""
    keys = config.keys() - {"standalone"} if config.get("standalone") else load_defaults().keys()
    overrides = {key: deepcopy(value) for key, value in config.items() if key in keys}
    for key in COLUMN_LIST_SETTINGS:
        # Not split here: only the table's header shows whether "price, net" is one column or two.
        if isinstance(overrides.get(key), str):
            overrides[key] = [overrides[key]]
    return overrides


def merge_settings(settings: Settings, overrides: Settings) -> Settings:
    """Return a copy of `settings`, updated recursively as Snakemake updates its config."""
    merged = deepcopy(settings)
    update_config(merged, deepcopy(overrides))
    return merged


def resolve_settings(overrides: Settings) -> Settings:
    """Return the complete settings of a run. Raises a ValueError that names every invalid key."""
    settings = _coerce_value(merge_settings(load_defaults(), overrides), load_schema())
    if errors := set(_find_schema_errors(settings)) or set(_find_name_errors(settings)):
        raise ValueError("\n  ".join(["These settings are not valid:", *sorted(errors)]))
    for name, dataset in settings["datasets"].items():
        section = SECTION_BY_DATASET_KIND.get(dataset["kind"])
        if section and "path" in dataset and "datasets" not in overrides.get(section, {}):
            settings[section]["datasets"].append(name)
    settings["results"] = Path(settings["results"]).expanduser().as_posix()
    return settings


def load_defaults() -> Settings:
    files = (_parse_yaml(CONFIG_DIRECTORY / name) for name in DEFAULT_CONFIG_FILES)
    return deepcopy({key: value for file in files for key, value in file.items()})


@cache
def load_schema() -> Settings:
    """Merge the files in `workflow/schemas` into one schema that rejects unknown keys."""
    files = map(_parse_yaml, sorted(WORKFLOW_DIRECTORY.glob("schemas/*.schema.yaml")))
    properties = {key: child for file in files for key, child in file["properties"].items()}
    return _expand_schema({"properties": properties})


@cache
def _parse_yaml(path: Path) -> Settings:
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _expand_schema(schema: Settings) -> Settings:
    """Return a copy with the shared types and the defaults of `schemas/types.yaml` filled in."""
    schema = dict(schema)
    if name := schema.pop("$ref", None):
        schema = _parse_yaml(WORKFLOW_DIRECTORY / "schemas/types.yaml")[name] | schema
    if "items" in schema:
        schema = {"type": "array"} | schema | {"items": _expand_schema(schema["items"])}
    if entry := schema.get("additionalProperties"):
        schema["additionalProperties"] = _expand_schema(entry)
    if "properties" in schema:
        children = {key: _expand_schema(child) for key, child in schema["properties"].items()}
        schema = {"type": "object", "additionalProperties": False, **schema, "properties": children}
    return schema


def _coerce_value(value: Any, schema: object) -> Any:
    """Convert `value` to the schema's type, since `--config` and YAML often infer a wrong one."""
    if not isinstance(schema, dict):
        return value
    types = schema.get("type", [])
    types = [types] if isinstance(types, str) else types
    if isinstance(value, dict):
        children, fallback = schema.get("properties", {}), schema.get("additionalProperties")
        return {
            str(key): _coerce_value(item, children.get(key, fallback))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_coerce_value(item, schema.get("items")) for item in value]
    if value is None or ("null" in types and value == "null"):
        return None
    if types in (["array"], ["array", "null"]):
        items = [item.strip() for item in value.split(",")] if isinstance(value, str) else [value]
        return _coerce_value(items, schema)
    return _coerce_scalar(value, types)


def _coerce_scalar(value: object, types: list[str]) -> object:
    text = str(value)
    if "boolean" in types and text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    with suppress(ValueError):
        if "integer" in types and float(text).is_integer():
            return int(text) if text.isdigit() else int(float(text))
        if "number" in types:
            return float(text) if math.isfinite(float(text)) else text
    return text if "string" in types else value


def _find_schema_errors(settings: Settings) -> Iterator[str]:
    import jsonschema  # Slow to import, and jobs validate nothing.

    # Validation is slow too, and the sensitivity variations share most of their sections.
    unchecked = {key: value for key, value in settings.items() if repr((key, value)) not in _VALID}
    errors = list(jsonschema.Draft202012Validator(load_schema()).iter_errors(unchecked))
    if not errors:
        _VALID.update(map(repr, unchecked.items()))
    for error in errors:
        path = [str(part) for part in error.absolute_path]
        if error.validator == "additionalProperties":
            known = error.schema["properties"]
            for key in set(error.instance) - set(known):
                yield f"{'.'.join([*path, key])}: no such setting. {suggest_name(key, known)}"
        else:
            yield f"{'.'.join(path)}: {error.schema.get('message', error.message)}"


def _find_name_errors(settings: Settings) -> Iterator[str]:
    """Check the names of data sets and methods, which the schema cannot enumerate."""
    for kind, section in SECTION_BY_DATASET_KIND.items():
        known = [name for name, entry in settings["datasets"].items() if entry["kind"] == kind]
        for name in set(settings[section]["datasets"]) - set(known):
            suggestion = suggest_name(name, known)
            yield f"{section}.datasets: {name!r} is not a {kind} data set. {suggestion}"
    for name in settings["methods"].keys() & ALL_METHODS.keys():
        yield f"methods.{name}: a built-in method has this name. Choose another."
    suite = settings["suite"]
    bagged = [name for name, method in CLASSIFIERS.items() if method.trainer == "bag"]
    for key, names, built_in in [
        ("reference", [settings["reference"]], CLASSIFIERS),
        ("selection.methods", settings["selection"]["methods"], CLASSIFIERS),
        ("suite.classification.methods", suite["classification"]["methods"], CLASSIFIERS),
        ("suite.conditions.methods", suite["conditions"]["methods"], bagged),
        ("traffic.methods", settings["traffic"]["methods"], TRAFFIC_METHODS),
    ]:
        known = [*built_in, *settings["methods"]]
        for name in set(names) - set(known):
            yield f"{key}: {name!r} is not a supported method. {suggest_name(name, known)}"
