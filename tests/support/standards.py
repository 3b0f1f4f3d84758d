"""Checks of a record against the makers' own definitions of ECS and OCSF."""

import functools
import json
import subprocess
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path

import jsonschema
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from detector.feed import ecs, ocsf
from tests.support.needs import missing, program

_ECS_PACKAGE = Path(__file__).parents[2] / ".cache/ecs/node_modules/@elastic/ecs"
_ECS_TYPES = {
    "keyword": lambda value: isinstance(value, str),
    "match_only_text": lambda value: isinstance(value, str),
    "long": lambda value: type(value) is int,
    "float": lambda value: type(value) in (int, float),
    "ip": lambda value: isinstance(value, str) and ip_address(value),
    "date": lambda value: datetime.fromisoformat(value).tzinfo,
}


@functools.cache
def _ecs_fields():
    if not _ECS_PACKAGE.exists():
        missing(f"npm install --prefix .cache/ecs @elastic/ecs@{ecs.VERSION}")
    assert json.loads((_ECS_PACKAGE / "package.json").read_text())["version"] == ecs.VERSION
    script = "console.log(JSON.stringify(require('./generated/ecs_flat.js').EcsFlat))"
    return json.loads(subprocess.check_output([program("node"), "-e", script], cwd=_ECS_PACKAGE))


def _flatten(record, prefix=""):
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def check_ecs(record):
    fields = _ecs_fields()
    flat = dict(_flatten({name: value for name, value in record.items() if name != "rhowatch"}))
    assert {"@timestamp", "ecs.version"} <= set(flat)
    for name, value in flat.items():
        assert name in fields, f"{name} is not an ECS field"
        field = fields[name]
        assert isinstance(value, list) == ("array" in field["normalize"]), f"{name}: array or not"
        allowed = [entry["name"] for entry in field.get("allowed_values", [])] or field.get("expected_values")
        for item in value if isinstance(value, list) else [value]:
            assert _ECS_TYPES[field["type"]](item), f"{name} is not of type {field['type']}"
            assert not allowed or item in allowed, f"{name} may not be {item}"
    expected_types = {
        kind
        for category in fields["event.category"]["allowed_values"]
        if category["name"] in flat["event.category"]
        for kind in category["expected_event_types"]
    }
    assert set(flat["event.type"]) <= expected_types


@functools.cache
def _ocsf_validator():
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=ocsf.VERSION))
    return jsonschema.Draft202012Validator(schema.get_class_schema("detection_finding", profiles=[]))


def check_ocsf(record):
    _ocsf_validator().validate(record)
