import re
import subprocess
import sys
import time
from datetime import datetime
from itertools import islice

import numpy as np
import polars as pl
import pytest

from detector.kafka.tools.demo import office
from detector.kafka.tools.replay import at_speed
from stream_features.flows import SECOND
from tests.support.broker import RHOWATCH, Service, wait_until
from tests.support.needs import program, sample
from tests.support.traffic import office_flows, records


def test_a_capture_arrives_whole_and_its_bad_lines_are_counted(service, tmp_path):
    values = records(office_flows()[:5000])
    (tmp_path / "flows.json").write_bytes(b"\n".join([*values, b"{broken", b""]))
    service.create("flows", 3)
    done = service.run("replay", tmp_path / "flows.json", "--topic", service.topic("flows"))
    assert "Sent 5,000 flows" in done.stdout and "Left out: 1 " in done.stdout
    sent = sorted(service.read("flows", 5000), key=lambda record: (record.offset, record.partition))
    # Reading them has worked out each one's outcome.
    assert [re.sub(rb',"outcome":"\w+"', b"", record.value) for record in sent] == values


def test_speed_keeps_the_gaps_and_a_wrong_time_neither_stalls_nor_hurries_it():
    seconds = np.arange(100) * 10
    seconds[50] = 10**9
    seconds[80:] += 10**6  # a real gap
    flows = pl.DataFrame({"start": seconds * SECOND})
    due = np.concatenate([due for _, due in at_speed([flows[:30], flows[:0], flows[30:]], speed=10)])
    assert due[70] - due[10] == pytest.approx(60)
    assert due[90] - due[70] == pytest.approx(19 + 10)


def test_the_demo_runs_on_from_now_with_attacks_and_without_history_if_asked():
    now = time.time()
    flows, due = zip(*islice(office(history=False), 5), strict=True)
    assert 0 <= np.concatenate(due).min() - now < 60
    assert {"sweep", "brute_force", "port_scan"} <= set(pl.concat(flows)["label"])


@pytest.mark.long
def test_the_demo_raises_incidents_and_ends_cleanly_on_sigterm(service):
    service.start_worker()
    command = [*RHOWATCH, "replay", "--demo", "--topic", service.topic("flows"), "--config", service.config]
    in_background = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]
    with subprocess.Popen(in_background, stdout=subprocess.PIPE, text=True) as demo:
        try:

            def recent_and_closed():
                latest = {incident["id"]: incident for incident in service.read_json("incidents")}.values()
                ages = [time.time() - datetime.fromisoformat(i["opened_at"]).timestamp() for i in latest]
                return {"open", "closed"} <= {incident["status"] for incident in latest} and min(ages) < 1800

            wait_until(recent_and_closed)
            demo.terminate()
            assert demo.wait(30) == 0 and "Sent " in demo.stdout.read()
        finally:
            demo.kill()


@pytest.mark.long
def test_a_real_capture_scores_through_kafka_as_from_its_file(broker, tmp_path):
    capture, home = sample("data/ctu13-scenario6.binetflow.gz"), "147.32.0.0/16"
    subprocess.run(
        [*RHOWATCH, "detect", capture, "--home", home, "--events", tmp_path / "e.ndjson"], check=True
    )
    columns = [
        "ts",
        "host",
        "peer",
        "rho",
        "anomaly",
        "view",
        "rate",
        "entropy",
        "gap_variance",
        "endpoints",
        "z",
    ]

    def table(lines):
        return pl.read_ndjson(lines, infer_schema_length=None)

    expected = table(tmp_path / "e.ndjson").select(columns)
    for partitions in (1, 6):
        with Service(broker.address, tmp_path) as service:
            service.configure(detection={"home": [home], "shards": 8, "memory_mb": 2048})
            service.create("flows", partitions)
            service.start_workers(2)
            assert service.run("replay", capture, "--topic", service.topic("flows")).returncode == 0
            events = table(b"\n".join(record.value for record in service.read("alerts", expected.height)))
        place = pl.col("id").str.split(":").list.slice(1).cast(pl.List(pl.Int64))
        events = events.with_columns(row=place.list.get(1) * partitions + place.list.get(0)).sort("row")
        assert events["row"].equals(pl.int_range(expected.height, eager=True))
        ours, theirs = events["anomaly"], expected["anomaly"]
        jaccard = (ours & theirs).sum() / (ours | theirs).sum()
        print(
            f"{partitions} partitions: {events.height} events, {theirs.sum()} flagged, Jaccard {jaccard:.4f}"
        )
        assert events.select(columns).equals(expected) if partitions == 1 else jaccard >= 0.9


def test_the_demo_without_docker_prints_its_incidents_and_ends():
    program("java")
    done = subprocess.run([sys.executable, "-m", "scripts.kafka_demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert " open " in done.stdout and " closed " in done.stdout and " flows, " in done.stdout
