import subprocess
import sys

from tests.stream_features.formats.invariants import FLOWS
from tests.support.sensors import nfdump_csv


def inspect(*arguments, text):
    command = [sys.executable, "-m", "rhowatch", "inspect", "-", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    return done.returncode, [" ".join(line.split()) for line in done.stdout.splitlines()], done.stderr


def test_nothing_of_how_input_is_understood_is_hidden():
    text = nfdump_csv(FLOWS).decode().replace("Summary", "\x1b[2Jgarbage")
    status, lines, _ = inspect("--timezone", "Europe/Prague", text=text)
    assert status == 0
    assert {
        "Format: nfdump",
        "host sa",
        "Flows: 2",
        "Time: 2026-03-14T13:53:20.000000Z to 2026-03-14T13:53:21.000000Z (0:00:01)",
        "10.0.0.1 1 50%",
        "2026-03-14T13:53:20.000000Z 10.0.0.1 10.0.0.2 tcp/443 1,200 5,000 1.5",
        "1 the other direction of a flow, a part of one, or a running total",
        "Rejected: 1",
    } <= set(lines)
    assert any("garbage" in line for line in lines) and "\x1b" not in "".join(lines)


def test_input_without_flows_fails_but_still_shows_why():
    status, lines, error = inspect(text='{"ip_src": "10.0.0.1", "ip_dst": "10.0.0.2"}\n')
    assert status == 2 and "Format: pmacct" in lines
    assert error.count("\n") == 1 and "no start time" in error
