"""What a run and a baseline look like on a terminal."""

import math
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from detector.files.scoring import Account
from detector.incidents.stories.telling import stories_of
from detector.owners import in_words
from detector.records.hunt import HuntRow
from detector.records.incident import Incident, telling
from detector.records.kinds import kind_of
from detector.records.status import BaselineStatus, EngineStatus, SensorStatus
from detector.records.story import Story
from stream_features.formats import explain
from stream_features.text import printable

SHOWN = 20  # incidents; the outputs hold them all
_STORIES_SHOWN = 5
_NO_LEAD = -6  # a link that scores less is routine, common, or has hardly begun
_COLOURS = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "bold red"}


class Printer:
    """Prints every string as plain text: names come from flows and files, and may hold anything."""

    def __init__(self, file: TextIO) -> None:
        # Where no terminal sets a width, an incident stays on one line, for grep and for logs.
        self._console = Console(file=file, width=None if file.isatty() else 10_000)

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(_plain(text, style), soft_wrap=True)

    def table(self, head: Iterable[str], rows: Iterable[Iterable[str]], right: tuple[int, ...] = ()) -> None:
        self.rows([[_plain(name, "dim") for name in head], *([*map(_plain, row)] for row in rows)], right)

    def rows(self, rows: list[list[Text]], right: tuple[int, ...] = ()) -> None:
        """Aligned columns, of which the last may wrap."""
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        last = len(rows[0]) - 1
        for n in range(last + 1):
            table.add_column(justify="right" if n in right else "left", no_wrap=n < last, overflow="fold")
        for row in rows:
            table.add_row(*row)
        for segments in self._console.render_lines(table, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self._console.print(line, soft_wrap=True)


def print_account(out: Printer, account: Account) -> None:
    if account.unchanged_files:
        out.line(f"Passed over {_count(account.unchanged_files, 'file')} that earlier runs processed.")
    if account.records or account.events:
        span = (
            f", {_time(account.first)} to {_time(account.last)} UTC" if account.first and account.last else ""
        )
        out.line(f"Read {_count(account.records, 'record')}{span}", "bold")
        learning = account.events - account.scored
        parts = [f"{account.scored:,} scored, {account.flagged:,} of them flagged"] if account.scored else []
        parts += [f"{learning:,} while learning" if parts else "all while learning"] if learning else []
        rows = [(account.events, f"events: {'; '.join(parts)}")] if account.events else []
        if account.waiting:
            rows.append((account.waiting, "flows wait in the state for more records; --flush ends them"))
        rows += [
            (n, "names from DNS, TLS, HTTP or DHCP" if why == "name" else f"skipped: {_words(why)}")
            for why, n in account.skipped.most_common()
        ]
        rows += [
            (n, f"rejected: {_words(why)} (first: {account.examples[why]})")
            for why, n in account.rejected.most_common()
        ]
        out.rows([[_plain(f"{n:,}"), _plain(what)] for n, what in rows], right=(0,))
    if account.inherited:
        out.line(f"Took over {_count(account.inherited, 'waiting flow')} from the last run.")
    for note in account.notes:
        out.line(f"Note: {note}", "yellow")


def print_sensors(out: Printer, status: EngineStatus) -> None:
    """One sensor is shown only if there is something to say about it."""
    sensors = status.sensors
    if len(sensors) > 1 or any(
        each.name or each.shift or each.scattered or each.sampling > 1 for each in sensors
    ):
        out.line(_count(len(sensors), "sensor"), "bold")
        worst_first = sorted(sensors, key=lambda each: (not each.is_silent, not each.shift, each.label))
        out.rows([_sensor_row(sensor) for sensor in worst_first[:SHOWN]], right=(1,))
    if len(sensors) > SHOWN:
        out.line(f"  and {len(sensors) - SHOWN:,} more; --report holds them all")
    if any(each.sampling > 1 for each in sensors):
        out.line("Note: sampling hides most small flows, and so all but the largest scans.", "yellow")


def _sensor_row(sensor: SensorStatus) -> list[Text]:
    facts = [f"{sensor.rate:,.1f} a second", f"clock {sensor.clock_text}"]
    facts += [f"samples 1 packet in {sensor.sampling:,}"] * (sensor.sampling > 1)
    facts += [f"silent for the last {sensor.silent / 60:,.0f} min"] * sensor.is_silent
    return [
        _plain(sensor.label),
        _plain(_count(sensor.records, "record")),
        _plain(f"last {_time(sensor.last_flow)}"),
        _plain(", ".join(facts), "yellow" if sensor.is_silent else ""),
    ]


def print_learning(out: Printer, baseline: BaselineStatus) -> None:
    if baseline.learning:
        left = ""
        if baseline.seconds_left is not None:
            left = f", about {math.ceil(baseline.seconds_left / 60):,} min more of traffic needed"
        out.line(
            f"Learning: {math.floor(100 * baseline.progress)}%{left}{' (frozen)' * baseline.frozen}", "bold"
        )
        return
    facts = [f"version {baseline.version} of the reference", f"MinPts {baseline.min_pts}"]
    if baseline.epsilon is not None:
        facts.append(f"epsilon {baseline.epsilon:.3g}")
    if baseline.frozen:
        facts.append("frozen")
    out.line(f"Learning: done ({', '.join(facts)})", "bold")
    if baseline.provisional:
        out.line("  Less than a day is known, so incidents are provisional.")


def print_review(out: Printer, baseline: BaselineStatus) -> None:
    if baseline.review:
        out.line()
        out.line("To review: hosts that were already unlike their cohort while learning", "bold")
        rows = [[_plain(f"{n}."), _plain(entry.text)] for n, entry in enumerate(baseline.review, 1)]
        out.rows(rows, right=(0,))


def print_incidents(out: Printer, incidents: list[Incident], account: Account, stateful: bool) -> None:
    out.line()
    raised = [incident for incident in incidents if incident.status != "suppressed"]
    muted = f", {len(incidents) - len(raised):,} suppressed" if len(raised) < len(incidents) else ""
    if account.events and not account.scored:
        out.line("This input is too short to learn from, so no flow was scored.", "bold yellow")
        advice = "Give more traffic, or carry the learning from run to run with --state."
        out.line("Learning goes on in the next run." if stateful else advice)
    elif not account.events and account.waiting:
        out.line("No flow has ended yet.", "bold")
    elif not account.events and not account.recalled:
        out.line("Nothing new to score; outputs that already exist were left as they are.", "bold")
    elif not raised:
        out.line(f"No incidents in {_count(account.scored, 'scored flow')}{muted}.", "bold")
    if raised:
        out.line(f"{_count(len(raised), 'incident')}{muted}", "bold")
        out.rows([_incident_row(n, incident) for n, incident in enumerate(raised[:SHOWN], 1)], right=(0,))
    if len(raised) > SHOWN:
        out.line(f"  and {len(raised) - SHOWN:,} more; --incidents and --report hold them all")


def print_stories(out: Printer, incidents: list[Incident]) -> None:
    stories = stories_of(incidents)
    for story in stories[:_STORIES_SHOWN]:
        out.line()
        heading = f"Story {story.id}: {story.severity}, {len(story.incidents):,} incidents"
        out.line(heading, f"bold {_COLOURS[story.severity]}")
        out.rows([[_plain(f"{story.summary}.")]])
        print_timeline(out, story)
    if len(stories) > _STORIES_SHOWN:
        out.line(f"  and {len(stories) - _STORIES_SHOWN:,} more; --incidents gives each incident's story")


def print_timeline(out: Printer, story: Story) -> None:
    rows = [
        [
            _time(step.at),
            step.stage,
            f"{step.host} {step.text}" + f". {step.others:,} more did the same" * bool(step.others),
        ]
        for step in story.timeline
    ]
    if rows:
        out.rows([list(map(_plain, row)) for row in rows])


def print_unraised(out: Printer, status: EngineStatus) -> None:
    if waiting := status.counters.left_out:
        out.line(
            f"No incident could be raised for {_count(waiting, 'more host')} with enough evidence: "
            "too many are open for the memory. Raise detection.memory_mb.",
            "bold yellow",
        )


def print_leads(out: Printer, top: list[HuntRow]) -> None:
    if leads := [row for row in top if row.score > _NO_LEAD]:
        out.line()
        print_hunt(out, leads)


def print_hunt(out: Printer, rows: list[HuntRow]) -> None:
    if rows:
        out.line("To hunt: the links most like a controller's, by score (0 raises an incident)", "bold")
        out.rows([_hunt_row(n, row) for n, row in enumerate(rows, 1)], right=(0, 1))


def print_reference(out: Printer, status: EngineStatus) -> None:
    baseline, counters = status.baseline, status.counters
    print_learning(out, baseline)
    rate = "not yet known" if baseline.flag_rate is None else f"{baseline.flag_rate:.2%}"
    facts = {
        "flows": f"{counters.flows:,}: {counters.scored:,} scored, {counters.flagged:,} flagged",
        "hosts": f"{counters.hosts:,} held, {counters.evicted:,} evicted",
        "open incidents": f"{Counter(counters.open_incidents).total():,}",
        "flag rate": f"{rate} (target {baseline.target_flag_rate:.2%})",
    }
    for part in baseline.references:
        facts[f"{part.view} view, {'home' if part.home else 'outside'}"] = _count(part.size, "point")
    out.rows([[_plain(name), _plain(value)] for name, value in facts.items()])
    print_unraised(out, status)
    print_review(out, baseline)


def also(incident: Incident) -> str:
    """What its one sentence leaves out, such as ". Also: Large upload"."""
    _, *others = dict.fromkeys(
        kind_of(reason.kind).title for reason in (*incident.reasons[:1], *telling(incident.reasons))
    )
    return f". Also: {', '.join(others)}" if others else ""


def _incident_row(rank: int, incident: Incident) -> list[Text]:
    peer = next((reason.peer for reason in incident.reasons if reason.peer in incident.owners), None)
    owner = f"; {peer} is in {in_words(incident.owners[peer])}" if peer else ""
    return [
        _plain(f"{rank}."),
        _plain(incident.severity, _COLOURS[incident.severity]),
        _plain(_time(incident.reopened_at or incident.opened_at)),
        _plain(f"{incident.summary}{owner}{also(incident)} ({incident.status}, score {incident.score:.1f})"),
    ]


def _hunt_row(rank: int, row: HuntRow) -> list[Text]:
    site = f"[{row.site}] " if row.site else ""
    score = _plain(f"{row.score:+.1f}", "yellow" if row.score >= 0 else "")
    host = f"{row.host_name} ({row.host})" if row.host_name else row.host
    return [_plain(f"{rank}."), score, _plain(f"{site}{host} {row.why}")]


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _words(reason: str) -> str:
    return explain(reason).replace("_", " ")


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
