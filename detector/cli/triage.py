"""The console's queue, verdicts and suppressions on the command line."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from detector.cli.options import Brokers, Config

if TYPE_CHECKING:
    from detector.triage.terminal import Terminal

app = typer.Typer()
PANEL = "Triage"

State = Annotated[Path | None, Option(metavar="DIR", help="The state folder of `detect`, in place of Kafka.")]
Comment = Annotated[str, Option(help="Why, for the audit trail.", show_default=False)]
Author = Annotated[str | None, Option(help="Who, for the audit trail; your login name unless given.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON record a line.")]
Words = Annotated[list[str] | None, Argument(help="Addresses, networks or words that must match.")]
Status = Annotated[
    str, Option(help="active, open, closed, acknowledged, threat, expected, suppressed or all.")
]
Severity = Annotated[str, Option(help="This or worse: low, medium, high or critical.")]
Time = Annotated[str | None, Option(metavar="TIME", help="A UTC date or time, or an age such as 24h.")]


@app.command(rich_help_panel=PANEL)
def incidents(
    words: Words = None,
    status: Status = "active",
    severity: Severity = "low",
    since: Time = None,
    until: Time = None,
    as_json: AsJson = False,
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """List incidents, the most urgent first."""
    _terminal(state, brokers, config).incidents(_search(words, status, severity, since, until), as_json)


@app.command(rich_help_panel=PANEL)
def stories(
    words: Words = None,
    status: Status = "active",
    severity: Severity = "low",
    since: Time = None,
    as_json: AsJson = False,
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """List the stories: incidents that belong to one intrusion. One matches if any of its incidents does."""
    _terminal(state, brokers, config).stories(_search(words, status, severity, since, None), as_json)


@app.command(rich_help_panel=PANEL)
def verdict(
    incident: Annotated[str, Argument(help="The incident's id, or a story's for all its incidents.")],
    verdict: Annotated[
        Literal["acknowledged", "threat", "expected"],
        Argument(help="A threat is never learned as normal; what is expected becomes the host's habit."),
    ],
    scope: Annotated[
        Literal["peers", "any_peer", "every_host"],
        Option(
            help="Expected of this host with the peers seen, or with any; or of every host with those seen."
        ),
    ] = "peers",
    comment: Comment = "",
    author: Author = None,
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Say what an incident or a story was."""
    _terminal(state, brokers, config).judge(
        incident, {"verdict": verdict, "scope": scope, **_note(comment, author)}
    )


@app.command(rich_help_panel=PANEL)
def suppress(
    incident: Annotated[
        str | None, Option(metavar="ID", help="Start from the narrowest rule for this incident.")
    ] = None,
    host: Annotated[str | None, Option(metavar="CIDR", help="The originator's address or network.")] = None,
    peer: Annotated[str | None, Option(metavar="CIDR", help="The destination's address or network.")] = None,
    domain: Annotated[
        str | None, Option(help="The destination's name, or a domain that it is under.")
    ] = None,
    site: Annotated[str | None, Option(help="The site; else the rule holds at every site.")] = None,
    port: Annotated[int | None, Option(help="The destination port.")] = None,
    reason: Annotated[str | None, Option(help="A kind of reason, such as sweep or upload.")] = None,
    expires: Annotated[
        str | None, Option(metavar="TIME", help="A UTC date or time, or a span such as 30d. Else never.")
    ] = None,
    comment: Comment = "",
    author: Author = None,
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Mute the flows that match every option given."""
    rule = {"host": host, "peer": peer, "domain": domain, "site": site, "port": port, "reason": reason}
    _terminal(state, brokers, config).suppress(
        {"incident": incident, **rule, "expires": expires, **_note(comment, author)}
    )


@app.command(rich_help_panel=PANEL)
def undo(
    id: Annotated[str, Argument(help="The id of a verdict or suppression, as `audit` lists it.")],
    comment: Comment = "",
    author: Author = None,
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Take back a verdict or a suppression."""
    _terminal(state, brokers, config).undo(id, _note(comment, author))


@app.command(rich_help_panel=PANEL)
def audit(
    suppressions: Annotated[bool, Option("--suppressions", help="Only the suppressions in force.")] = False,
    as_json: AsJson = False,
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """List every verdict, suppression and undo, the newest first."""
    _terminal(state, brokers, config).audit(suppressions, as_json)


def _search(
    words: list[str] | None, status: str, severity: str, since: str | None, until: str | None
) -> dict[str, str | None]:
    return {
        "q": " ".join(words or []),
        "status": status,
        "severity": severity,
        "since": since,
        "until": until,
    }


def _note(comment: str, author: str | None) -> dict[str, str]:
    from getpass import getuser

    try:
        return {"comment": comment, "author": author or getuser()}
    except (KeyError, OSError):  # a container's user may have no name
        return {"comment": comment}


def _terminal(state: Path | None, brokers: str | None, config: Path | None) -> "Terminal":
    from detector.config.source import source_settings
    from detector.triage.sources import open_source
    from detector.triage.terminal import Terminal

    return Terminal(open_source(source_settings(state, brokers, config), state))
