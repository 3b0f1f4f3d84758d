import json
import re
import shlex
from pathlib import Path

import polars as pl
from typer.testing import CliRunner

from detector.cli import app
from stream_features.errors import UserError
from tests.detector.triage.examples import SMALL, incident, new_state, reason
from tests.support.engine import calm

MANUAL = Path(__file__).parents[3] / "docs" / "console.md"


def run(state, *arguments):
    return CliRunner().invoke(app, [*arguments, "--state", str(state.path)], catch_exceptions=False).stdout


def test_a_verdict_and_its_undo_show_in_the_list_and_the_trail(state):
    new_state(state.path, [incident(), incident("b2", "10.0.1.9", severity="high")])
    assert [line.split()[0] for line in run(state, "incidents").splitlines()] == ["b2", "a1"]
    verdict = run(state, "verdict", "a1", "expected", "--comment", "backup", "--author", "ops").split()[0]
    assert run(state, "incidents", "10.0.0.0/24") == ""
    run(state, "undo", verdict)
    assert json.loads(run(state, "incidents", "10.0.0.0/24", "--json"))["id"] == "a1"
    undo, undone = map(json.loads, run(state, "audit", "--json").splitlines())
    assert undo["command"]["target"] == verdict
    assert (undone["state"], undone["command"]["author"]) == ("undone", "ops")


def test_an_answer_says_how_far_it_reaches(state):
    new_state(state.path, [incident(site="oslo", reasons=[reason(peer="192.0.2.7")])])
    assert "Expected with 192.0.2.7" in run(state, "verdict", "a1", "expected")
    assert "Expected with any peer" in run(state, "verdict", "a1", "expected", "--scope", "any_peer")
    assert "Expected still stands" in run(state, "verdict", "a1", "acknowledged")
    rule = run(state, "suppress", "--incident", "a1", "--peer", "192.0.2.0/24")
    assert "host 10.0.0.5, peer 192.0.2.0/24, site oslo, port 445, reason sweep" in rule


def test_a_moved_asset_list_does_not_stop_an_answer(state, tmp_path):
    (assets := tmp_path / "assets.csv").write_text("address,name\n10.0.0.5,desk\n")
    with state.open(SMALL.model_copy(update={"assets": assets})) as session:
        state.commit(session, [incident()])
    assets.unlink()
    run(state, "verdict", "a1", "acknowledged")
    assert len(state.commands()) == 1 and not state.pending()


def test_markup_and_escape_codes_reach_the_terminal_as_text(state):
    text = "[red]a[/red]\x1b[2J\nb"
    new_state(state.path, [incident(site=text, summary=text)])
    run(state, "suppress", "--port", "0", "--comment", text)
    for output in (run(state, "incidents"), run(state, "audit", "--suppressions")):
        assert "[red]a[/red]\\x1b[2J\\nb" in output and output.count("\n") == 1
    assert "port 0" in output


def test_a_forgotten_state_does_not_mute_the_default_broker():
    error = CliRunner().invoke(app, ["suppress", "--port", "22"]).exception
    assert isinstance(error, UserError) and "--state" in str(error)


def test_the_manuals_commands_work(state):
    new_state(state.path, [incident()])
    pattern = r"^rhowatch ((?:incidents|verdict|suppress|undo|audit)\b.*) --state state$"
    for line in re.findall(pattern, MANUAL.read_text(), re.MULTILINE):
        last = state.commands()[-1].id if state.commands() else ""
        assert run(state, *shlex.split(line.replace("INCIDENT_ID", "a1").replace("COMMAND_ID", last)))
    assert [type(command).__name__ for command in state.commands()] == [
        "Verdict",
        "Suppress",
        "Suppress",
        "Undo",
    ]


def test_a_rule_for_a_site_that_no_flow_has_had_is_kept_with_a_warning(state):
    with state.open(SMALL) as session:
        session.engine.process(calm(0, 2).with_columns(site=pl.lit("oslo")))
        state.commit(session)

    def warning(site):
        return (
            CliRunner()
            .invoke(app, ["suppress", "--site", site, "--port", "22", "--state", str(state.path)])
            .stderr
        )

    assert warning("oslo") == ""
    assert (
        warning("Oslo")
        == "No flow has had the site Oslo, so a rule for it mutes nothing yet. The sites are oslo.\n"
    )
    assert len(state.commands()) == 2
