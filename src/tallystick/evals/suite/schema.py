"""The JSON Schema of a suite file, made from the records that read it and from the plugins' signatures."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec

from tallystick.documents import settings
from tallystick.evals.suite.candidate import Candidate
from tallystick.evals.suite.plugins import PluginFiles
from tallystick.evals.suite.registration import Registration
from tallystick.evals.suite.suite import Suite
from tallystick.evals.suite.templates import Templates

_NULL = {"type": "null"}
_WITH_PROVIDER = ("Candidate", "JudgeModel", "JudgeSettings")


def suite_schema(suite: Path | None = None) -> dict[str, Any]:
    """With the installed plugins, and with those that the file `suite` names."""
    templates = Templates(Path())
    if suite is not None:
        written, place = settings.load(suite, Suite)
        templates = Templates(suite.parent, PluginFiles(written.plugins, place["plugins"]))
    providers = templates.plugins.available("provider")
    every = (*templates.plugins.available("check").values(), *providers.values())
    plugins = [each for each in every if not each.is_builder]
    (root, *references), records = msgspec.json.schema_components([Suite, *(each.settings_type for each in plugins)])
    for reference, plugin in zip(references, plugins, strict=True):
        if plugin.point == "check":
            records["Check"]["properties"][plugin.name] = reference
        else:
            _add_provider(records, plugin, reference)
    del records["Check"]["properties"]["plugin"]
    del records["PlayedUser"]["properties"]["provider_settings"]
    for name in _WITH_PROVIDER:
        records[name]["properties"]["provider"] = {"enum": sorted(providers)}
    for record in records.values():
        _tidy(record.get("properties", {}))
        if "description" in record:  # An editor shows the summary. The rest of a docstring is about Python.
            record["description"] = record["description"].partition("\n\n")[0]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": records}


def _add_provider(records: dict[str, Any], provider: Registration, reference: dict[str, Any]) -> None:
    own = records[reference["$ref"].rpartition("/")[2]]
    # Parameters such as `model` are given the candidate's own keys.
    own["properties"] = {key: each for key, each in own["properties"].items() if key not in Candidate.__struct_fields__}
    own["required"] = [key for key in own["required"] if key in own["properties"]]
    rule = {
        "if": {"properties": {"provider": {"const": provider.name}}, "required": ["provider"]},
        "then": {"properties": {"provider_settings": reference}},
    }
    for name in _WITH_PROVIDER:
        records[name].setdefault("allOf", []).append(rule)


def _tidy(properties: dict[str, Any]) -> None:
    for name, field in properties.items():
        # A key is left out, never null.
        if field.get("default", 0) is None:
            del field["default"]
        if _NULL in field.get("anyOf", ()):
            field["anyOf"].remove(_NULL)
        if name == "python":
            field.clear()
            field.update(type="string", pattern=r"^.+:\w+$", description="file.py:function")
