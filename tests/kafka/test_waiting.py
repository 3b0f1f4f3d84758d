"""One-way records through a real broker."""

import sys

from tests.support.broker import wait_until
from tests.support.records import one_way
from tests.support.traffic import assert_undisturbed, office_flows, one_way_office, records

IMPATIENT = "import detector.kafka.service.router as r; r.QUIET = 0.2; from detector.cli import main; main()"


def test_flows_that_wait_outlive_their_worker(service):
    values = records(one_way_office())
    service.configure(kafka={"session_timeout": 2})
    worker = service.start_worker()
    for third, end in ((values[:20_000], "kill"), (values[20_000:40_000], "stop"), (values[40_000:], None)):
        service.send(third)
        wait_until(
            lambda worker=worker, third=third: worker.metric("records_total") > len(third) - 1000,
            "the records",
        )
        if end:
            getattr(worker, end)()
            worker = service.start_worker()
    assert_undisturbed(service, values)
    wait_until(lambda: worker.metric("sensor_records_total") == len(values), "the sensors' metrics")


def test_a_quiet_topic_releases_what_waits(service):
    flows = office_flows().head(50)
    service.start_worker(command=(sys.executable, "-c", IMPATIENT))
    service.send(records(one_way(flows)))
    events = service.read_json("alerts", flows.height)
    assert sum(event["bytes_received"] for event in events) == flows["bytes_received"].sum()
