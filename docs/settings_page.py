"""Generate `config/README.md` from the schema: `python docs/settings_page.py`."""

import json
from collections.abc import Iterator

from neural_ensembles.pipeline.installation import CONFIG_DIRECTORY
from neural_ensembles.pipeline.settings import Settings, load_defaults, load_schema

INTRODUCTION = """\
<!-- Generated from workflow/schemas by `python docs/settings_page.py`. -->
# Settings

The defaults are in this directory's YAML files, except `quick`, `replicate` and `thorough`.
Override only what you need, in a file or on the command line:

```sh
./run --configfile config/quick.yaml
./run flows --config seed=1 offline=true 'flows={datasets: [canada]}'
```

- Mappings are merged with the defaults; a list replaces the default list.
- Targets go before `--config` and `--configfile`. `./run` and `neural-ensembles` merge a second
  one with the first; plain `snakemake` rejects it.
- `./run` and `neural-ensembles` take a value literally, such as `target=1.10` or
  `"target=price #2"`, unless it starts with `[`, `{` or a quote. Plain `snakemake` parses every
  value as YAML, so give it such names in a config file.
- `ignore=notes,agent` names two columns, unless the table has one of exactly that name.
- Relative paths are resolved against the working directory, which `--directory` changes.
- An unknown key or an invalid value stops the run before any job.
"""


def render_settings_page() -> str:
    schemas, defaults = load_schema()["properties"], load_defaults()
    sections = {key: schema for key, schema in schemas.items() if any(_render_rows(schema, "", {}))}
    general = {key: schema for key, schema in schemas.items() if key not in sections}
    parts = [INTRODUCTION, "## General\n", _render_table({"properties": general}, "", defaults)]
    for key, schema in sections.items():
        parts.append(f"## `{key}`\n\n{schema['description']}\n")
        parts.append(_render_table(schema, f"{key}.", defaults[key]))
    return "\n".join(parts)


def _render_table(schema: Settings, prefix: str, defaults: Settings) -> str:
    rows = _render_rows(schema, prefix, defaults)
    return "| setting | default | meaning |\n|---|---|---|\n" + "".join(rows)


def _render_rows(schema: Settings, prefix: str, defaults: Settings) -> Iterator[str]:
    for key, child in schema.get("properties", {}).items():
        is_nested = child.get("type") == "object"
        shows_default = key in defaults and not (is_nested and "properties" in child)
        default = f"`{json.dumps(defaults[key], ensure_ascii=False)}`" if shows_default else ""
        description = " ".join(child["description"].split()).replace("|", r"\|")
        yield f"| `{prefix}{key}` | {default} | {description} |\n"
        if is_nested:
            yield from _render_rows(child, f"{prefix}{key}.", defaults.get(key, {}))
    if isinstance(entry_schema := schema.get("additionalProperties"), dict):
        yield from _render_rows(entry_schema, f"{prefix}NAME.", {})


if __name__ == "__main__":
    (CONFIG_DIRECTORY / "README.md").write_text(render_settings_page(), encoding="utf-8")
