"""JSON Schemas for editors, generated from the models that validate the files."""

from typing import Any, override

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from personagate.config.fields import ensure_list
from personagate.config.scenario import LOADER_FIELDS, Scenario
from personagate.config.settings import Settings
from personagate.config.suite_reader import SuiteFile

_DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}
# An editor parses `opening: 007` as a number, whereas the loader keeps it as text.
_SCALAR = {"type": ["string", "number", "boolean"]}


class _ShorthandSchemaGenerator(GenerateJsonSchema):
    """Also allows the shorthands that before-validators expand."""

    @override
    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        expanded = super().function_before_schema(schema)
        if schema["function"]["function"] is ensure_list:
            return {"anyOf": [expanded, expanded["items"]]}
        if not expanded or schema["schema"]["type"] in ("model-fields", "literal"):
            return expanded
        return {"anyOf": [expanded, {"not": {"type": "object"}}]}

    @override
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return dict(_SCALAR)

    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_settings_schema() -> dict[str, Any]:
    """Return the JSON Schema of personagate.yaml."""
    return _DIALECT | Settings.model_json_schema(schema_generator=_ShorthandSchemaGenerator)


def build_personas_schema() -> dict[str, Any]:
    """Return the JSON Schema of a persona file, before persona lists, rows and defaults are expanded."""
    file_schema = SuiteFile.model_json_schema(schema_generator=_ShorthandSchemaGenerator)
    scenario_schema = Scenario.model_json_schema(schema_generator=_ShorthandSchemaGenerator)
    definitions = file_schema.pop("$defs") | scenario_schema.pop("$defs")
    properties = {key: value for key, value in scenario_schema["properties"].items() if key not in LOADER_FIELDS}
    properties["persona"]["anyOf"].append({"type": "array", "items": _SCALAR})
    properties["rows"] = {"type": ["array", "string"], "description": "A list of mappings, or a CSV file."}
    criterion = {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/Criterion"}]}
    properties["criteria"]["anyOf"] = [{"type": "array", "items": criterion}, criterion]
    definitions["Check"].pop("required", None)  # The severity may come from `defaults`.
    definitions["Scenario"] = {"type": "object", "properties": properties, "additionalProperties": False}
    scenario = {"$ref": "#/$defs/Scenario"}
    scenario_list = {"type": "array", "items": scenario | {"required": ["id"]}}
    file_schema["properties"]["scenarios"] |= scenario_list
    return _DIALECT | {"anyOf": [file_schema, scenario, scenario_list], "$defs": definitions}
