"""The signal that raises `dns_tunnel` and `generated_domains`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.records.incident import Count, Reason
from detector.signals.answers import Answers
from detector.signals.base import EPOCH, Context, Signal, Stage, Stored
from detector.signals.batch import Batch
from detector.signals.dns import wording
from detector.signals.dns.recording import record_lookups
from detector.signals.dns.tables import GENERATED, RECURSIVE, TUNNEL, new_store
from detector.signals.dns.users import FAILS, RESOLVES, USER, Company, Users, company, merged
from detector.signals.finding import Finding, sample_of
from detector.signals.links.charts import hourly_chart
from detector.signals.links.samples import Samples
from detector.signals.links.tables import DAY, MONTH
from detector.signals.sums import habits
from stream_features.flows import A_FLOW, A_LOOKUP, A_QUESTION, SECOND
from stream_features.networks import PRIVATE, network_bits
from stream_features.packing import host_key
from stream_features.rows import Rows, joined
from stream_features.services import service_text, split_service
from stream_features.table import row_of, size, used_rows

_MOST_WEIGHT = 16.0  # as for links
_HEARD = 2  # epochs, after which every shard knows what another has told
_FADE = 0.5 ** (DAY / MONTH)  # a day's, of a tunnel's evidence
_LINGERS = 2 * DAY
_EVER_EXPECTED = 250  # lookups an hour; an antivirus is raised long before its busiest
_MAIL_FILTER = 20  # lookups of addresses at blocklists


class Dns(Signal):
    name = "dns"
    memory = 0.04
    sees = (A_FLOW, A_LOOKUP, A_QUESTION)
    Summary = Known = Users

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self._samples = Samples(detection.shards, 256)
        self._store = new_store(budget - self._samples.slots.nbytes)
        self._state = self._store.state[0]
        self._home = np.array([network_bits(text) for text in (*detection.home, *PRIVATE)], np.uint64)
        self._threats: set[str] = set()  # domains

    def obey(self, answers: Answers) -> None:
        self._threats = {reason.domain for _, reason in answers.threats if reason.domain}

    def stored(self) -> Stored:
        return {**self._store._asdict(), "samples": self._samples.slots}

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        if not (batch.names.are_given or size(self._store.hosts)):
            return ()
        sampled = np.zeros((len(rows), 2), np.uint64)
        arrays, done = (batch.records, rows, batch.names.given, self._home), 0
        sensitivity = float(self.detection.sensitivity)
        while (done := record_lookups(self._store, *arrays, done, sensitivity, sampled)) < len(rows):
            self._make_room(int(batch.records["clock"][rows[done]]) // SECOND)
        for index, kind in zip(*sampled.nonzero(), strict=True):
            sample = sample_of(batch.flows.row(row := int(rows[index]), named=True))
            self._samples.put(int(sampled[index, kind]), replace(sample, peer_name=batch.names.at(row)))
        return ()

    def _make_room(self, clock: int) -> None:
        """A tunnel's evidence outlasts any flood of names that carry less."""
        contacts, domains, hosts, resolvers, _ = self._store
        if habits.is_crowded(contacts):
            habits.drop_least(contacts, used_rows(contacts)["seen"])
        if habits.is_crowded(resolvers):
            habits.drop_least(resolvers, used_rows(resolvers)["told"])
        for table in filter(habits.is_crowded, (domains, hosts)):
            rows = used_rows(table)
            habits.drop_least(table, (rows["evidence"] + 1) / (1 + (clock - rows["seen"]) / DAY))

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        state, seconds = self._state, clock // SECOND
        state["epoch"] += 1
        if state["day"] != seconds // DAY:
            self._begin_day(seconds)
        summary, findings = None, []
        if state["any_to_tell"]:
            tables = self._store.resolvers, self._store.domains, self._store.hosts
            summary = self._users(*(used_rows(table)["to_tell"] for table in tables))
            for table in tables:
                used_rows(table)["to_tell"] = False
        if state["any_due"]:
            state["any_due"] = False
            for case, finding, is_passed_on in self._judged(context.known, seconds, context):
                case["evidence"] *= not is_passed_on  # or it would count once the client is forgotten
                # By the time that it is raised, its clients and its fellows have been heard of.
                case["crossed"] = (case["crossed"] or state["epoch"]) if finding else 0
                case["due"] = bool(finding) and state["epoch"] - case["crossed"] < _HEARD
                state["any_due"] |= case["due"]
                if finding and not case["due"]:
                    findings.append(finding)
        state["any_to_tell"] = False
        return summary, findings

    def _begin_day(self, clock: int) -> None:
        store = self._store
        if size(store.hosts):
            used_rows(store.domains)["evidence"] *= _FADE
            for table in (store.contacts, store.domains, store.hosts):
                habits.drop(table, clock - used_rows(table)["seen"] > MONTH)
        self._state["day"] = clock // DAY

    @classmethod
    def merge(
        cls, known: Users, summaries: Sequence[Users], clock: int, stage: Stage, detection: DetectionSettings
    ) -> Users:
        return merged([known, *summaries]) if summaries else known

    @property
    def waits(self) -> bool:
        """To hear of the other hosts, before it raises one."""
        return bool(self._state["any_due"])

    def all_users(self) -> Users:
        """What it has told the other shards, or is about to."""
        resolvers, domains, hosts = (
            used_rows(table) for table in (self._store.resolvers, self._store.domains, self._store.hosts)
        )
        return self._users(resolvers["told"] > 0, domains["told"] > 0, hosts["told"] > 0)

    def foreseen(self, known: Users, clock: int, context: Context) -> list[Finding]:
        """What it will raise once it knows that. It changes nothing."""
        return [finding for _, finding, _ in self._judged(known, clock // SECOND, context) if finding]

    def _users(self, *chosen: np.ndarray) -> Users:
        """Of the chosen resolvers, domains and hosts."""
        parts = []
        tables = self._store.resolvers, self._store.domains, self._store.hosts
        for table, marks, domain in zip(tables, chosen, (RESOLVES, None, FAILS), strict=True):
            rows = used_rows(table)
            if not len(places := np.flatnonzero(marks & (rows["key"] != 0))):
                continue
            rows, users = rows[places], np.zeros(len(places), USER)
            users["domain"], users["born"], users["seen"] = (
                domain or rows["domain"],
                rows["told"],
                rows["told"],
            )
            if domain == RESOLVES:
                users["host"] = rows["key"]
            else:
                users["host"], users["inside"] = rows["host"], rows["inside"]
                users["address"] = [_address_key(row) for row in rows]
            parts.append(users)
        return Users(Rows.of(joined(parts))) if parts else Users()

    def _judged(
        self, known: Users, clock: int, context: Context
    ) -> Iterator[tuple[np.void, Finding | None, bool]]:
        """Each row that is due, its finding if that makes an incident, and whether a client is to blame."""
        domains, hosts = self._store.domains, self._store.hosts
        for table in (domains, hosts):
            rows = used_rows(table)
            for place in np.flatnonzero(rows["due"] & (rows["key"] != 0)):
                case, is_tunnel = rows[place], table is domains
                host = hosts.rows[row_of(hosts, case["host"])]
                domain = int(case["domain"]) if is_tunnel else FAILS
                others = company(known, domain, int(case["host"]), _address_key(case), clock)
                weight = case["evidence"] / GENERATED
                if is_tunnel:
                    is_threat = self._threats and wording.domain_of(case) in self._threats
                    weight = _tunnel(case, others._replace(others=0) if is_threat else others, clock, context)
                weight /= (crowd := _stands_for(host, others, is_tunnel))
                is_passed_on = _passes_on(case, host, others)
                if is_passed_on or weight * self.detection.sensitivity < 1:
                    yield case, None, is_passed_on
                else:
                    finding = self._finding(case, is_tunnel, others, crowd > 1, weight, clock, context)
                    yield case, finding, False

    def _finding(
        self,
        case: np.void,
        is_tunnel: bool,
        others: Company,
        for_others: bool,
        weight: float,
        clock: int,
        context: Context,
    ) -> Finding:
        service, key = int(case["service"]), int(case["key"])
        proto, port = split_service(service)
        lookups = int(max(case["lookups"], 1) if is_tunnel else case["count"])
        peer = wording.server_of(case) if case["direct"] else None  # a resolver is everybody's peer
        domain = wording.domain_of(case) if is_tunnel else None
        reason = Reason(
            kind="dns_tunnel" if is_tunnel else "generated_domains",
            text=wording.tunnel(case, others.others, for_others)
            if is_tunnel
            else wording.generated(case, for_others),
            view="dns",
            window=float(max(int(case["last"] - case["first"]) // SECOND, 1)),
            proto=proto,
            port=port,
            share=1,
            major=True,
            chart=hourly_chart(
                case, f"{'Lookups' if is_tunnel else 'New domains that failed'}, each hour", "lookups"
            ),
            peer=peer,
            peer_name=domain,
            domain=None if is_tunnel and case["doubted"] else domain,
            flows=lookups,
            amount=max(int(case["hourly"].max()), _EVER_EXPECTED)
            if is_tunnel
            else round(float(case["evidence"]), 1),
        )
        return Finding(
            host=context.host(case),
            topic=key,
            weight=min(float(weight), _MOST_WEIGHT),
            until=(clock + _LINGERS) * SECOND,
            reasons=[reason],
            first_seen=int(case["first"]),
            last_seen=int(case["last"]),
            flows=lookups,
            peers=[Count(name=peer, flows=lookups)] if peer else [],
            ports=[Count(name=name, flows=lookups) for name in [service_text(service)] if name],
            samples=self._samples.of(key),
        )


def _address_key(case: np.void) -> int:
    """As its clients know a host, whatever lease or machine it is followed by."""
    return int(host_key(case["host_hi"], case["host_lo"], int(case["site"])))


def _tunnel(under: np.void, others: Company, clock: int, context: Context) -> float:
    # A browser goes on to connect to the names that it has looked up, and a tunnel does not.
    used = min(2 * under["flows"] / max(under["count"], 1), 1)
    # Hosts that took to the domain after the first day may all be infected.
    is_new = clock - others.since < (context.stage.epochs * EPOCH // SECOND) - DAY
    fellows = others.others / (2 if is_new else 1)
    return under["evidence"] / TUNNEL / (1 + 31 * used) / 4 ** min(max(fellows - 1, 0), 8)


def _stands_for(host: np.void, others: Company, is_tunnel: bool) -> int:
    """How many times more it takes of a host that asks for many."""
    if others.is_resolver or (host["address_checks"] >= _MAIL_FILTER and not is_tunnel):
        return 16
    return 4 if host["server_count"] >= RECURSIVE else 1


def _passes_on(case: np.void, host: np.void, others: Company) -> bool:
    if case["inside"]:
        return others.is_resolver and others.has_client
    # A resolver may ask from another address than it answers on. It connects to little of what it asks for.
    seems_resolver = not case["direct"] and 4 * host["flows"] < host["domains"]
    return (others.is_resolver or seems_resolver) and others.has_asker
