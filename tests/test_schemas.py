"""Real output against the published schemas and the two standards."""

import json
from datetime import UTC, datetime

import jsonschema
import polars as pl
import pytest

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.engine.events import to_ndjson
from detector.feed import encode
from detector.study.simulator import demo_traffic
from schemas import generate
from stream_features.formats import write_records
from tests.support.standards import check_ecs, check_ocsf


def validator(name):
    schema = json.loads((generate.FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.fixture(scope="module")
def run():
    flows = pl.concat(demo_traffic(seed=0, start=datetime(2026, 3, 5, tzinfo=UTC)))
    return flows, Engine(DetectionSettings(memory_mb=128)).process(flows)


def test_the_committed_schemas_are_current():
    for path, text in generate.files().items():
        assert path.read_text(encoding="utf-8") == text, "run python -m schemas.generate"


def test_no_flow_breaks_its_schema(run):
    flow = validator("flow")
    for line in write_records(run[0].gather_every(200)):
        flow.validate(json.loads(line))
    assert not flow.is_valid({"ts": 1, "host": "10.0.0.1"})


def test_no_event_breaks_its_schema(run):
    event = validator("event")
    records = [json.loads(line) for line in to_ndjson(run[1].events.gather_every(100)).splitlines()]
    assert {(record.get("rho") is None, record["anomaly"]) for record in records} == {
        (True, False),
        (False, False),
        (False, True),
    }
    for record in records:
        event.validate(record)
        assert set(record) <= set(event.schema["properties"])
    assert not event.is_valid(records[-1] | {"rho": 0.5})


def test_no_incident_breaks_its_schema_or_a_standard(run):
    incident = validator("incident")
    announced = [change.incident for change in run[1].changes if change.announce]
    assert {"open", "closed"} <= {record.status for record in announced}
    for record in announced:
        incident.validate(json.loads(encode(record)))
        check_ecs(json.loads(encode(record, "ecs")))
        check_ocsf(json.loads(encode(record, "ocsf")))
    assert not incident.is_valid(json.loads(encode(announced[0])) | {"status": "new"})
