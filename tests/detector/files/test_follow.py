"""`detect --follow` and live pipes, as processes."""

import json
import resource
import signal
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest
from msgspec.structs import replace

from detector.files.follow.appended import Appended
from detector.files.state import StateFolder
from detector.history import files
from detector.history.totals import added_up
from detector.records.commands import Suppress
from scripts.kafka_broker import free_port
from tests.support.broker import wait_until
from tests.support.feed import alertmanager, get, hook  # noqa: F401
from tests.support.office_log import (
    COMMAND,
    SCANNER,
    START,
    SWEEPER,
    of_host,
    office_lines,
    read_lines,
    write_log,
)
from tests.support.rotation import Renaming

# ruff: noqa: F811

ANY_AGE = 10**10  # the office's traffic is old


def configure(hook, max_age=ANY_AGE):
    Path("c.toml").write_text(f'[feed]\nmax_age = {max_age}\n[feed.notify.chat]\nurl = "{hook.chat_url}"')
    return "--config", "c.toml"


def notices(hook, host):
    return [body["text"] for body in hook.taken if f", {host}" in body["text"].splitlines()[0]]


def lines_in(path):
    return Path(path).read_bytes().count(b"\n") if Path(path).exists() else 0


def without_flow_ids(incidents):
    """Those name the file."""
    return {each.id: replace(each, samples=[replace(s, id="") for s in each.samples]) for each in incidents}


def history_of(folder):
    parts = files.Index.decode(folder.mark(files.IN_STATE)).parts
    totals = added_up(pl.concat(files.unpack(part, folder.path / files.IN_STATE) for part in parts))
    assert totals["flows"].sum() == len(office_lines())
    return totals.sort(totals.columns)


@pytest.fixture
def start():
    started = []

    def start(*arguments, **more):
        started.append(subprocess.Popen([*COMMAND, "detect", *map(str, arguments)], **more))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_rotation_a_full_disk_and_a_kill_change_nothing(cli, log, start, hook, tmp_path):
    cli("detect", log, "--events", "whole.ndjson", "--state", "whole")
    records, writer, port = (
        [f"{line}\n".encode() for line in office_lines()],
        Renaming(tmp_path / "logs"),
        free_port(),
    )
    quarter = len(records) // 4
    arguments = writer.followed, "--follow", "--state", "state", "--metrics", port, *configure(hook)
    arguments += "--events", "e.ndjson", "--incidents", "i.ndjson"

    def metric(name):
        page = (get(f"http://127.0.0.1:{port}/metrics") or b"").decode()
        return sum(
            float(line.split()[-1]) for line in page.splitlines() if line.startswith(f"rhowatch_{name}")
        )

    writer.write(records[:quarter], cut=20)
    process = start(*arguments)
    wait_until(lambda: lines_in("e.ndjson") == quarter - 1, "the first events")
    assert [get(f"http://127.0.0.1:{port}/{probe}") for probe in ("healthz", "readyz")] == [
        b"alive\n",
        b"ready\n",
    ]

    # No file can grow past a limit. First the state finds no room, and later the events, in mid-line.
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    hook.stop()
    writer.write(records[quarter : 2 * quarter])
    wait_until(lambda: metric("blocked_seconds"), "the full disk")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: metric("events_total") == 2 * quarter, "the end of the full disk")

    room = Path("e.ndjson").stat().st_size + 1000
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    writer.write(records[2 * quarter : 3 * quarter])
    wait_until(lambda: Path("e.ndjson").stat().st_size == room, "half an event")
    process.kill()
    process.wait()
    for part in (records[3 * quarter : -100], records[-100:]):
        list(writer.rotate())
        writer.write(part)

    hook.start()
    process = start(*arguments)
    wait_until(lambda: lines_in("e.ndjson") >= len(records) and notices(hook, SCANNER), "the rest")
    folder, whole = StateFolder("state"), StateFolder("whole")
    folder.send(Suppress(id="s1", host=SCANNER))
    wait_until(lambda: any(each.status == "suppressed" for each in folder.incidents()), "the answer")
    process.terminate()
    assert process.wait() == 0
    assert folder.pulse() and not whole.pulse()

    def unnamed(path):
        return [event | {"id": None} for event in read_lines(path)]

    assert unnamed("e.ndjson") == unnamed("whole.ndjson")
    updates = [(each["id"], each["revision"]) for each in read_lines("i.ndjson")]
    assert len(updates) == len(set(updates)) and read_lines("i.ndjson")[-1]["status"] == "suppressed"
    whole.send(Suppress(id="s1", host=SCANNER))
    assert without_flow_ids(folder.incidents()) == without_flow_ids(whole.incidents())
    assert folder.status().counters == whole.status().counters
    assert notices(hook, SWEEPER) and len({body["text"] for body in hook.taken}) == len(hook.taken)
    assert history_of(folder).equals(history_of(whole))


@pytest.mark.long
def test_a_new_indicator_pages_for_old_traffic_and_its_incidents_survive_a_kill(cli, start, hook):
    def call(line, host):
        changed = {
            "host": host,
            "peer": "45.9.148.7",
            "port": 443,
            "bytes_received": 9000,
            "outcome": "answered",
        }
        return json.dumps(json.loads(line) | changed)

    lines = list(office_lines())
    lines[100] = call(lines[100], "10.0.16.200")
    log, bad = write_log("logs/a.ndjson", lines), write_log("bad.txt", ["45.9.148.1"])
    half_an_hour_before_its_end = time.time() - START.timestamp() - 2.5 * 3600
    arguments = "logs", "--follow", "--state", "state", "--metrics", "off", "--incidents", "i.ndjson"
    process = start(*arguments, "--indicators", bad, *configure(hook, half_an_hour_before_its_end))
    wait_until(lambda: notices(hook, SCANNER), "the backlog")
    write_log(bad, ["45.9.148.7"])
    wait_until(lambda: notices(hook, "10.0.16.200"), "the old contact")
    with log.open("a") as file:
        print(call(lines[-1], "10.0.16.201"), file=file)
    wait_until(lambda: notices(hook, "10.0.16.201"), "the new contact")
    process.kill()
    process.wait()
    assert not notices(hook, SWEEPER)
    cli("detect", "logs", "--state", "state", "--incidents", "after.ndjson")
    assert not StateFolder("state").pulse()
    assert (
        of_host(read_lines("after.ndjson"), "10.0.16.201")["id"]
        == of_host(read_lines("i.ndjson"), "10.0.16.201")["id"]
    )


def test_a_live_pipe_gives_incidents_as_they_come_and_a_signal_keeps_the_state(cli, start, hook):
    arguments = "-", "--incidents", "-", "--state", "state", *configure(hook)
    process = start(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdin.write("".join(f"{line}\n" for line in office_lines()).encode())
    process.stdin.flush()
    while json.loads(process.stdout.readline())["host"] != SCANNER:
        pass
    wait_until(lambda: notices(hook, SCANNER))
    process.terminate()
    process.stdout.read()
    assert process.wait() == 128 + signal.SIGTERM
    assert StateFolder("state").status().counters.flows == len(office_lines())


def test_a_run_keeps_for_the_next_what_a_receiver_missed(cli, hook, monkeypatch):
    monkeypatch.setattr("detector.files.notices._PATIENCE", 0.1)
    log = write_log("a.ndjson", office_lines()[: len(office_lines()) * 3 // 4])
    assert "sent to nobody" in cli("detect", log, *configure(hook, max_age=7200)).out
    assert not hook.requests
    hook.status = 503
    assert "HTTP status 503" in cli("detect", log, *configure(hook), status=2).out
    assert "wait for the next run" in cli("detect", log, "--state", "state", *configure(hook)).out
    hook.status = 200
    for _ in range(2):
        cli("detect", log, "--state", "state", *configure(hook))
    assert len(notices(hook, SWEEPER)) == 1


def test_a_run_tells_the_webhook_and_alertmanager_also_of_what_has_ended(cli, log, hook, alertmanager):
    receivers = f'webhook = "{hook.url}"\nalertmanagers = ["{alertmanager.url}"]'
    Path("c.toml").write_text(f"[feed]\nmax_age = {ANY_AGE}\n{receivers}")
    cli("detect", log, "--config", "c.toml", "--incidents", "i.ndjson")
    assert [body["status"] for body in hook.taken if body["host"] == SWEEPER] == ["open", "closed"]
    assert of_host(hook.taken, SCANNER) == of_host(read_lines("i.ndjson"), SCANNER)
    assert {SWEEPER, SCANNER} <= {alert["labels"]["host"] for alert in alertmanager.firing()}


@pytest.mark.parametrize("written", [0, 3, 8])
def test_an_addition_is_completed_in_the_file_that_was_rotated_away(tmp_path, written):
    path = tmp_path / "e.ndjson"
    path.write_bytes(b"old\n")
    addition = Appended(path).plan(b"one\ntwo\n")
    path.write_bytes(b"old\n" + b"one\ntwo\n"[:written])
    rotated = path.rename(tmp_path / "e.ndjson.1")
    path.touch()
    addition.write()
    assert (rotated.read_bytes(), path.read_bytes()) == (b"old\none\ntwo\n", b"")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-"], "a pipe is read as it comes"),
        (["nowhere"], "no such file"),
        ([".", "--events", "e.ndjson"], "would be read as flows"),
        (["a.log", "--events", "e.parquet"], "must end in .ndjson"),
        (["a.log", "--report", "r.html"], "--report is for a run that ends"),
        (["a.log", "--metrics", "high"], "give HOST:PORT"),
    ],
)
def test_what_cannot_be_followed_is_refused(cli, arguments, cause, monkeypatch):
    monkeypatch.setattr("detector.logs.setup_logging", lambda: None)
    assert cause in cli("detect", "--follow", *arguments, status=2).err
