"""The `lateral` reason, and `sweep` for a few attempts that fail."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.records.answers import peers_of
from detector.records.incident import Count, Reason
from detector.signals.answers import Answers
from detector.signals.base import Context, Stored
from detector.signals.batch import Batch
from detector.signals.finding import Finding, sample_of, time_of
from detector.signals.lateral.entering import (
    DISOWNED,
    ENTERED,
    ENTRY,
    HOST,
    LEAST_HOUR,
    LINK,
    OTHER_PORT,
    Store,
    has_known_users,
    is_login,
    keys_of_clients,
    note_flows,
    weigh_in_hindsight,
)
from detector.signals.sums import habits
from detector.signals.sums.reading import Reading, Window, listed
from detector.signals.sums.rows import EPOCHS_AN_HOUR, WARM_UP
from detector.signals.sums.signal import LASTS, Summing
from detector.signals.sums.votes import COUNT, KEY, Ballot, Votes
from stream_features.packing import key_of_host
from stream_features.rows import Rows
from stream_features.services import service_text
from stream_features.table import new_table, row_bytes, used_rows

_A_DAY = 24 * EPOCHS_AN_HOUR
_REMEMBERED = 35 * _A_DAY  # so that a monthly job finds its links
_MOST_VOTES = 4096  # in one epoch; a link that finds no room votes with its next flow
_MOST_ENTRIES = 4096


class Lateral(Summing):
    """It misses moves along links that exist, to servers that many use that way, and on other ports."""

    name = "lateral"
    memory = 0.04
    kinds = ("lateral", "sweep")
    weakest = 0.1

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        votes = min(_MOST_VOTES, budget // 10 // KEY.itemsize)
        entries = np.zeros(min(_MOST_ENTRIES, budget // 20 // ENTRY.itemsize + 1), ENTRY)
        budget -= votes * KEY.itemsize + entries.nbytes
        super().__init__(detection, shard, budget // 2)
        hosts, links = (
            new_table(row, budget * part // 6 // row_bytes(row)) for row, part in ((HOST, 1), (LINK, 2))
        )
        ballot, entry_count = np.zeros(votes, KEY), np.zeros(1, np.int64)
        self._store = Store(hosts, links, self._sums, self._state, ballot, entries, entry_count)
        self._votes = self._state["votes"]
        self._broken_into = np.zeros(0, KEY)  # the keys for the clients of peers that a threat has entered

    def obey(self, answers: Answers) -> None:
        super().obey(answers)
        entries = ((site, peer) for site, r in answers.threats if r.kind == "lateral" for peer in peers_of(r))
        peers = {key_of_host(peer, site) for site, peer in entries if "/" not in peer}
        self._broken_into = np.array([key for peer in peers for key in keys_of_clients(peer)], KEY)

    def stored(self) -> Stored:
        own = ("hosts", "links", "ballot", "entries", "entry_count")
        return {**super().stored(), **{name: getattr(self._store, name) for name in own}}

    def entries(self, hosts: list[int], take: bool) -> np.ndarray:
        """The ENTRY rows of these hosts that have not been taken yet."""
        ring = self._store.entries[: self._store.entry_count[0]]
        if not len(ring):
            return ring
        found = ring[places := np.flatnonzero(np.isin(ring["host"], np.array(hosts, np.uint64)))]
        if take:
            ring["host"][places] = 0
        return found

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        counts = context.known.counts.read(COUNT)
        if len(self._broken_into):
            counts = counts[~np.isin(counts["key"], self._broken_into)]
        while len(rows):
            taken, place, clients = note_flows(self._store, counts, batch.records, rows)
            if place:
                yield from self._tell_now(place, batch, int(rows[taken - 1]), context)
            if clients and self._age[0] >= WARM_UP:
                yield int(rows[taken - 1]), _login_by_device(batch, int(rows[taken - 1]), clients, context)
            rows = rows[taken:]

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        _, findings = super().end_epoch(clock, held, context)
        if self._age[0] % _A_DAY == 0:
            for table in (self._store.hosts, self._store.links):
                habits.drop(table, self._age[0] - used_rows(table)["seen"] > _REMEMBERED)
        if self._threats:
            self._disown_threats()
        if not self._votes[0]:
            return None, findings
        ballot = Ballot(Rows.of(self._store.ballot[: self._votes[0]]))
        self._store.ballot[: self._votes[0]] = self._votes[0] = 0
        return ballot, findings

    def _disown_threats(self) -> None:
        """Or the hosts that an intruder has moved through would raise the limits for the next."""
        hosts, cast = used_rows(self._store.hosts), int(self._votes[0])
        rows = np.flatnonzero(hosts["is_roamer"] & ~hosts["disowned"])
        rows = rows[np.isin(hosts["key"][rows], np.array(self._threats, KEY))][
            : len(self._store.ballot) - cast
        ]
        hosts["disowned"][rows], self._store.ballot[cast : cast + len(rows)] = True, DISOWNED
        self._votes[0] += len(rows)

    def _end_warm_up(self, sums: np.ndarray, votes: Votes) -> None:
        weigh_in_hindsight(sums, votes.counts.read(COUNT))
        super()._end_warm_up(sums, votes)
        for name in ("recent", "recent_flows", "hourly", "hourly_flows", "peer_epoch"):
            sums[name] = 0  # those flows were first only because all were

    def _tell(self, row: Any, context: Context) -> Iterator[Finding]:
        if row.weight * self.detection.sensitivity < 1 and self._is_no_hint(row):
            row.due = False
        else:
            yield from super()._tell(row, context)

    def _is_no_hint(self, row: Any) -> bool:
        """Every desk has a few first flows where they use each other, and to SMB on the first day."""
        services = row.peer_service[row.peer_epoch > 0].tolist()
        return row.least_hour > LEAST_HOUR or (self._age[0] < _A_DAY and not any(map(is_login, services)))

    def _make_room(self) -> None:
        super()._make_room()
        hosts, links = self._store.hosts, self._store.links
        if habits.is_crowded(hosts):
            rows = used_rows(hosts)
            habits.drop_least(hosts, 2 * rows["seen"] - rows["born"])  # spoofed sources are seen only once
        if habits.is_crowded(links):
            rows = used_rows(links)
            is_used = ((rows["entered"] | rows["voted"]) & ~np.uint16(OTHER_PORT)) > 0
            habits.drop_least(links, rows["seen"] + _REMEMBERED * is_used)

    def _reason(self, reading: Reading) -> Reason:
        judged, day, names = reading.judged, reading.day, [peer.name for peer in reading.peers]
        entered = reading.row.subject == ENTERED
        did = "connected for the first time to" if entered else "tried in vain to connect to"
        if _hosts_in(judged, reading) <= 1:
            text = f"{did} {names[0]}{reading.on_services()}"
        else:
            text = (
                f"{did} {_hosts_text(judged, reading)} hosts{reading.on_services()} {reading.during(judged)} "
                f"({listed(names[: judged.flows], _hosts_in(judged, reading))})"
            )
        if all(has_known_users(service) for service, _ in reading.services):
            text += ", which few hosts use that way"
        if _hosts_in(day, reading) > _hosts_in(judged, reading):
            text += f", and to {_hosts_text(day, reading)} {reading.during(day)}"
        if entered and judged.usual < 0.5:  # less is a trace of its first flows to the common servers
            text += "; it does not usually do so"
        elif entered and judged.amount >= 2 * judged.usual:
            text += (
                f"; that is {judged.amount / judged.usual:,.0f} times what it usually does in {judged.name}"
            )
        chart = reading.chart("New peers each hour", "peers", reading.row.hourly_flows, 0)
        peer = names[0] if day.flows <= 1 else None
        reason = reading.reason("lateral" if entered else "sweep", text, chart, peer, day.flows)
        return replace(reason, flows=None)  # only first flows were counted


def _hosts_in(window: Window, reading: Reading) -> int:
    """A day counts a peer again for each way in that is an hour after the last."""
    return min(window.flows, len(reading.peers)) if reading.has_all_peers else window.flows


def _hosts_text(window: Window, reading: Reading) -> str:
    may_repeat = window is reading.day and not reading.has_all_peers and reading.has_several_services
    return f"{'up to ' * may_repeat}{_hosts_in(window, reading):,}"


def _login_by_device(batch: Batch, index: int, clients: int, context: Context) -> Finding:
    """The one first flow that is enough by itself."""
    flow, sample = batch.records[index], sample_of(batch.flows.row(index, named=True))
    service = service_text(int(flow["service"]))
    reason = Reason(
        kind="lateral",
        text=(
            f"logged in to {sample.peer} on {service}, a server of {clients:,} hosts; "
            "it behaves like a printer or another device, and has never logged in anywhere"
        ),
        view="link",
        window=1.0,
        peer=sample.peer,
        proto=sample.proto,
        port=sample.port,
        inside=True,
        share=1.0,
        flows=1,
    )
    return Finding(
        host=context.host(flow),
        topic=int(flow["peer"]),
        weight=2.0,
        until=int(flow["clock"]) + LASTS,
        reasons=[reason],
        first_seen=int(time_of(flow)),
        last_seen=int(time_of(flow)),
        flows=1,
        peers=[Count(name=sample.peer, flows=1)],
        ports=[Count(name=service, flows=1)],
        samples=[sample],
    )
