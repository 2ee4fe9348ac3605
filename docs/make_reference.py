"""Writes settings.md and the two JSON Schemas from the models: python docs/make_reference.py"""

import json
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from personagate.config.scenario import LOADER_FIELDS, Scenario
from personagate.config.schema import build_personas_schema, build_settings_schema
from personagate.config.settings import Settings
from personagate.config.suite_reader import SuiteFile

HEADER = """# Settings reference

Generated from the models by `python docs/make_reference.py`. Paths are relative to the settings
file. In that file alone, `${NAME}` reads the environment, then `.env`.
"""


def find_nested_models(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for part in get_args(annotation) for model in find_nested_models(part)]


def format_default(field):
    if field.is_required():
        return "required"
    if field.default_factory or isinstance(field.default, BaseModel):
        return ""
    return "" if field.default in (None, "", [], {}) else f"`{json.dumps(field.default)}`"


def build_sections(model, title, prefix, titles):
    """A table for the model, then one for each model inside it that has none yet."""
    titles[model] = title
    rows, nested_sections = [], []
    for name, field in model.model_fields.items():
        if model is Scenario and name in LOADER_FIELDS:
            continue
        key, description = field.alias or name, (field.description or "").replace("|", "\\|")
        for part in dict.fromkeys(find_nested_models(field.annotation)):
            if part not in titles:
                nested_sections += build_sections(part, f"`{prefix}{key}`", f"{prefix}{key}.", titles)
            description += f" Keys: see {titles[part]}."
        rows.append(f"| `{key}` | {format_default(field)} | {description.strip()} |")
    table = "\n".join(["| Key | Default | Meaning |", "| --- | --- | --- |", *rows])
    return [f"{'###' if prefix else '##'} {title}\n\n{table}\n", *nested_sections]


def build_files():
    titles = {}
    root_models = {"personagate.yaml": Settings, "A file in personas/": SuiteFile, "A scenario": Scenario}
    tables = [text for title, model in root_models.items() for text in build_sections(model, title, "", titles)]
    return {
        "reference/settings.md": "\n".join([HEADER, *tables]),
        "settings.schema.json": json.dumps(build_settings_schema(), indent=1) + "\n",
        "personas.schema.json": json.dumps(build_personas_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in build_files().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
