"""The history of a service. The tests of crashes and of chaos check its totals too."""

import shutil

import polars as pl
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from rhowatch import History
from tests.support.broker import wait_until
from tests.support.history import assert_history, flows_in
from tests.support.needs import sample
from tests.support.traffic import decoded, office_flows, records


def checked(service):
    *_, last = (
        record.value for record in service.read("indicators", 1) if record.key.startswith(b"checked/")
    )
    return pl.read_ipc_stream(last)["value"] if last else []


@pytest.mark.long
def test_a_new_indicator_is_checked_once_and_a_copy_follows_its_topic(service, tmp_path):
    listed, values = tmp_path / "list.txt", records(office_flows(0.5))
    flows = decoded(service, values)
    listed.write_text("evil-site.com\n")
    service.configure(indicators={"files": [listed]}, kafka={"session_timeout": 2})
    worker = service.start_worker()
    service.send(values[:-100])
    assert_history(service, flows[:-100])

    peer = "45.9.148.7"
    values[-1] = values[-1].replace(flows["peer"][-1].encode(), peer.encode())
    service.send(values[-100:])
    service.read("alerts", len(values))
    listed.write_text(f"evil-site.com\n{peer}\n")  # while its flow's total is still in the worker
    (incident,) = service.read_json("incidents", 1)
    assert incident["host"] == flows["host"][-1] and f"had called {peer}" in incident["summary"]

    worker.kill()
    service.start_worker()
    listed.write_text(f"evil-site.com\n{peer}\nanother-site.com\n")
    wait_until(lambda: "another-site.com" in checked(service), "the next check")
    assert_history(service, decoded(service, values))
    assert len(service.read("incidents")) == 1

    # A copy that is made after the broker has dropped old totals says from when on it is whole.
    whole = History(config=service.config).lookup("::/0")
    last = service.read("history")[-1].offset
    cut = {TopicPartition(service.topic("history"), 0): RecordsToDelete(last)}
    service.admin(lambda client: client.delete_records(cut))
    shutil.rmtree(service.settings.history.folder)
    rest = History(config=service.config).lookup("::/0")
    assert 0 < rest.total < whole.total and rest.searched.since > whole.searched.since


@pytest.mark.long
@pytest.mark.parametrize("capture", ["ctu13-scenario6.binetflow.gz", "motd-taidoor", "motd-numinon"])
def test_real_captures_across_kills(service, capture):
    path = sample(f"data/{capture}")
    flows = flows_in(path / "conn.log.gz" if path.is_dir() else path)
    service.configure(kafka={"session_timeout": 2}, feed={"alerts": "flagged"})
    service.create("flows")
    assert service.run("replay", path, "--topic", service.topic("flows")).returncode == 0
    first = service.start_worker()
    wait_until(lambda: first.metric("events_total"), "the first events")
    first.kill()  # with totals that only its memory held
    worker = service.start_worker()
    assert_history(service, flows)
    worker.kill()  # its successor scores again all that came after the snapshot
    assert service.start_worker().stop() == 0
    assert_history(service, flows)
