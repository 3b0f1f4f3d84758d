"""Lists of indicators, STIX objects and MISP events."""

import json
from functools import cache
from uuid import UUID

from detector.indicators.reading import read_content
from detector.signals.indicators.matching import Indicators


@cache
def listing(*lines):
    return Indicators(read_content("\n".join(lines).encode(), "partner").frame)


def indicator(number, pattern, **fields):
    """`pattern` may be a bare IPv4 address."""
    since = "2020-01-01T00:00:00.000Z"
    return {
        "type": "indicator",
        "spec_version": "2.1",
        "id": f"indicator--{UUID(int=number, version=4)}",
        "created": since,
        "modified": since,
        "valid_from": since,
        "pattern_type": "stix",
        "pattern": pattern if "[" in pattern else f"[ipv4-addr:value = '{pattern}']",
    } | fields


def bundle(*objects):
    return json.dumps({"type": "bundle", "id": f"bundle--{UUID(int=0, version=4)}", "objects": objects})


def attribute(type_, value, **fields):
    return {"type": type_, "category": "Network activity", "value": value, "to_ids": True} | fields


def event(number, *attributes, **fields):
    head = {"uuid": str(UUID(int=number, version=4)), "info": f"Campaign {number}", "timestamp": "1"}
    body = {"Orgc": {"name": "CERT"}, "Tag": [{"name": "tlp:green"}], "Attribute": attributes}
    return {"Event": head | body | fields}
