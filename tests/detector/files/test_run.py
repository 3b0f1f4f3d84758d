import gzip
import io
import json
import os
import pty
import re
import resource
import select
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from detector.config import load_settings
from detector.engine import Engine, events
from detector.files import run
from detector.files.summary import Printer, print_unraised
from detector.study.simulator import demo_attacks
from stream_features.formats import write_records
from tests.support.engine import HOST, STORE, calm, made, merged, sweep
from tests.support.needs import sample
from tests.support.office_log import COMMAND, SCANNER, SWEEPER, of_host, office_lines, read_lines, write_log


def account(summary):
    """The number of records read, and the lines that they are divided into."""
    read = re.search(r"Read ([\d,]+) records", summary)[1]
    parts = re.findall(r"^ +([\d,]+) +(events|skipped|rejected):", summary, re.MULTILINE)
    return int(read.replace(",", "")), [(kind, int(n.replace(",", ""))) for n, kind in parts]


def test_no_flow_or_attack_is_missing_from_the_outputs(cli, log):
    summary = cli("detect", log, "--events", "e.parquet", "--incidents", "i.ndjson", "--report", "r.html").out
    scored, incidents = pl.read_parquet("e.parquet"), read_lines("i.ndjson")
    assert scored.schema == events.SCHEMA
    assert scored["peer"].to_list() == [json.loads(line)["peer"] for line in office_lines()]
    assert [of_host(incidents, host)["status"] for host in (SWEEPER, SCANNER)] == ["closed", "open"]
    assert 0 < summary.index(incidents[0]["summary"]) < summary.index(incidents[1]["summary"])
    assert incidents[0]["score"] >= incidents[1]["score"]
    assert SWEEPER in Path("r.html").read_text()


def test_json_and_parquet_events_do_not_differ(cli, log):
    cli("detect", log, "--events", "e.parquet")
    cli("detect", log, "--events", "e.ndjson")
    assert Path("e.ndjson").read_bytes() == events.to_ndjson(pl.read_parquet("e.parquet"))


def test_the_number_of_cores_changes_nothing(cli, log, monkeypatch):
    for cores in (1, 4):
        monkeypatch.setattr(run, "cores", lambda cores=cores: cores)
        cli("detect", log, "--events", f"e{cores}.ndjson", "--incidents", f"i{cores}.ndjson")
    assert Path("e1.ndjson").read_bytes() == Path("e4.ndjson").read_bytes()
    assert Path("i1.ndjson").read_bytes() == Path("i4.ndjson").read_bytes()


def test_no_record_goes_uncounted(cli):
    lines = list(office_lines()[:3000])
    lines[100] = lines[100][:30]
    lines[200] = json.dumps(json.loads(lines[200]) | {"host": "printer"})
    lines[2900] = json.dumps(
        json.loads(lines[2900]) | {"ts": "2031-01-01T00:00:00Z"}
    )  # the engine's to reject
    summary = cli("detect", write_log("bad.ndjson", lines), "--rejected", "r.ndjson").out
    assert account(summary) == (3000, [("events", 2997), *[("rejected", 1)] * 3])
    rejected = read_lines("r.ndjson")
    assert [each["id"].rpartition(":")[2] for each in rejected] == ["101", "201", "2901"]
    assert all(each["reason"] and each["detail"] for each in rejected)


def test_no_row_of_a_real_capture_goes_uncounted(cli):
    capture = sample("data/ctu13-scenario6.binetflow.gz")
    read, parts = account(cli("detect", capture, "--home", "147.32.0.0/16", "--events", "out.parquet").out)
    with gzip.open(capture) as rows:
        assert read == sum(n for _, n in parts) == sum(1 for _ in rows) - 1 == 558_919
    assert pl.read_parquet("out.parquet")["id"].n_unique() == dict(parts)["events"]


def test_a_short_capture_is_not_called_clean(cli):
    summary = cli("detect", write_log("short.ndjson", office_lines()[:300])).out
    assert "too short to learn from" in summary
    assert re.search(r"Learning: \d+%", summary)
    assert "no incidents" not in summary.lower()


def test_hosts_that_found_no_place_for_an_incident_are_not_passed_over():
    status, printed = Engine(load_settings().detection).status(), io.StringIO()
    print_unraised(Printer(printed), status)
    assert not printed.getvalue()
    status.counters.left_out = 3
    print_unraised(Printer(printed), status)
    assert re.search("3 more hosts.*detection.memory_mb", printed.getvalue())


def test_a_home_that_matches_no_host_is_named(cli, log):
    homes, report = ("10.0.0.0/8", "10.0.0.0/16", "192.168.7.0/24"), log.with_name("report.html")
    printed = cli("detect", log, *(f"--home={home}" for home in homes), "--report", report).out
    assert re.findall(r"in the home network (\S+);", printed) == ["192.168.7.0/24"]
    assert re.findall(r"in the home network (\S+);", report.read_text()) == ["192.168.7.0/24"]
    Path("public.csv").write_text("ts,host,peer\n1772528400,198.51.100.1,203.0.113.1\n")
    assert "no host counts as yours" in cli("detect", "public.csv").out
    assert "--home" not in cli("detect", log).out


@pytest.mark.parametrize("home", [[], ["--home=10.0.0.0/16"]])
def test_a_stray_address_at_home_does_not_pass_for_the_network(cli, home):
    rows = (f"{1772528400 + n},198.51.100.1,{'203.0.113.1' if n else '10.0.2.50'}\n" for n in range(200))
    Path("public.csv").write_text("ts,host,peer\n" + "".join(rows))
    assert "next to no host counts as yours: 0.50% of the flows" in cli("detect", "public.csv", *home).out


def test_incidents_follow_the_format_of_the_feed(cli, log):
    Path("ecs.toml").write_text('[feed]\nformat = "ecs"')
    cli("detect", log, "--config", "ecs.toml", "--incidents", "i.ndjson")
    assert {each["event"]["kind"] for each in read_lines("i.ndjson")} == {"alert"}


def test_flags_are_not_ignored(cli):
    log = write_log("local.ndjson", [line.replace("Z", "") for line in office_lines()[:3000]])
    cli(
        "detect",
        log,
        "--profile",
        "paper",
        "--window",
        17,
        "--timezone",
        "Asia/Tokyo",
        "--events",
        "e.parquet",
    )
    scored = pl.read_parquet("e.parquet")
    assert set(scored["window"]) == {17}
    assert scored["ts"][0].hour == 0
    assert "nonsense" in cli("detect", log, "--format", "nonsense", status=2).err
    assert "given as suricata" in cli("detect", log, "--format", "suricata", status=2).err
    Path("wide.toml").write_text("[input]", encoding="utf-16")
    assert "save it as UTF-8" in cli("detect", log, "--config", "wide.toml", status=2).err
    assert "detection.home" in cli("detect", log, "--home", "10.0.0.0/99", status=2).err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--events", "office.ndjson"], "would overwrite an input"),
        (["--config", "c.json", "--incidents", "c.json"], "would overwrite an input"),
        (["--events", "-", "--incidents", "-"], "would overwrite the output of --events"),
        (["--events", "e.csv"], "must end in"),
        (["--events", "."], "is a folder"),
        (["--events", "e.parquet", "--report", "nowhere/r.html"], "No such file"),
    ],
)
def test_a_bad_output_is_refused_and_costs_nothing(cli, log, flags, cause):
    Path("c.json").touch()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in cli("detect", log, *flags, status=2).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_file_inside_an_input_folder_is_not_overwritten(cli, log):
    assert "would overwrite an input" in cli("detect", ".", "--events", log, status=2).err


def test_a_run_that_reads_nothing_fails_and_keeps_the_old_output(cli):
    write_log("e.parquet", ["old"])
    assert "no flow" in cli("detect", write_log("empty.ndjson", []), "--events", "e.parquet", status=2).err
    assert Path("e.parquet").read_text() == "old\n"


def test_text_from_flows_cannot_drive_the_terminal(cli):
    site = "[/red]\x1b[2J"
    log = write_log(
        "sites.ndjson", (json.dumps(json.loads(line) | {"site": site}) for line in office_lines())
    )
    summary = cli("detect", log).out
    assert r"[/red]\x1b[2J" in summary
    assert "\x1b" not in summary


def test_the_summary_does_not_mix_with_events_on_a_pipe(log):
    done = subprocess.run(
        [*COMMAND, "detect", "-", "--events", "-"], input=log.read_bytes(), capture_output=True
    )
    assert len([json.loads(line) for line in done.stdout.splitlines()]) == len(office_lines())
    assert account(done.stderr.decode())[0] == len(office_lines())


def test_a_reader_that_leaves_early_causes_no_traceback(log):
    command = [*COMMAND, "detect", log, "--events", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_stopped_on_a_silent_pipe_ends_and_keeps_its_outputs(tmp_path, stop):
    command = [*COMMAND, "detect", "-", "--events", "-", "--incidents", tmp_path / "i.ndjson"]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        process.stdin.write("".join(f"{line}\n" for line in office_lines()[:20]).encode())
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["host"]  # events do not wait for the end of the input
        process.send_signal(stop)
        assert process.wait(60) == 128 + stop
    assert list(tmp_path.iterdir()) == [tmp_path / "i.ndjson"]


@pytest.mark.parametrize("name", ["e.parquet", "e.ndjson"])
def test_a_full_disk_leaves_no_half_file(cli, log, name):
    cli("detect", log)  # so that no kernel is left to be cached
    done = subprocess.run(
        [*COMMAND, "detect", log, "--events", name],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (2, f"rhowatch: cannot write {name}: File too large\n")
    assert list(Path().iterdir()) == [Path(log.name)]


ONE_KERNEL_UNCACHED = """
import numba
from detector.cli import main
from stream_features.formats import numbers
numbers._parse = numba.njit(numbers._parse.py_func)
main()
"""


def test_a_terminal_shows_progress(log):
    screen, terminal = pty.openpty()
    shown = b""
    command = [sys.executable, "-c", ONE_KERNEL_UNCACHED, "detect", log]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        while select.select([screen], [], [], 0.1)[0] or process.poll() is None:
            shown += os.read(screen, 1 << 16) if select.select([screen], [], [], 0)[0] else b""
    os.close(screen)
    os.close(terminal)
    assert b"Compiling kernel 1" in shown
    assert f"{len(office_lines()):,} flows".encode() in shown
    assert b"100%" in shown


def test_the_demo_finds_its_attacks(cli):
    summary = cli("demo", "--incidents", "i.ndjson").out
    attackers = {attack.host for attack in demo_attacks()}
    raised = [each for each in read_lines("i.ndjson") if each["home"]]
    assert {each["host"] for each in raised if each["role"] == "source"} == attackers
    assert [each["reasons"][0]["kind"] for each in raised if each["role"] == "target"] == ["flood"]
    assert {each["host"] for each in raised if each["story"]} == {one.host for one in demo_attacks()[3:]}
    assert all(
        stage in summary for stage in ("Command and", "Lateral movement", "Collection", "Exfiltration")
    )
    assert all(host in summary and host in Path("rhowatch-report.html").read_text() for host in attackers)


def test_help_imports_nothing_heavy():
    check = "import sys, rhowatch, detector.cli; print({'numpy', 'polars', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_a_second_kind_of_behaviour_is_named_beside_the_sentence(cli):
    rows = merged(calm(0, 80), sweep(61), made("up", [64, 65, 66], HOST, STORE, 443, 10**9))
    Path("flows.ndjson").write_text("\n".join(write_records(rows)) + "\n")
    printed = cli("detect", "flows.ndjson", "--state", "state").out, cli("incidents", "--state", "state").out
    assert all(re.search("Also: (Large upload|Network sweep)", " ".join(each.split())) for each in printed)
