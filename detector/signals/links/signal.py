"""The signal that raises `beacon` and `long_session`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.records.incident import Count, Reason
from detector.signals.answers import Answers
from detector.signals.base import Context, Signal, Stage, Stored
from detector.signals.batch import Batch
from detector.signals.finding import Finding, sample_of
from detector.signals.links import forgetting
from detector.signals.links.charts import held_chart, hourly_chart
from detector.signals.links.hunt import ShardLinks
from detector.signals.links.prevalence import USE, note_use, own_use, rest, summed, take_due
from detector.signals.links.recording import record_flows
from detector.signals.links.samples import Samples
from detector.signals.links.scoring import scored
from detector.signals.links.tables import DAY, FLAT_LINK, new_store
from detector.signals.links.threats import Threats
from detector.signals.links.wording import domain_of, peer_of, sentence
from detector.signals.naming.naming import Naming
from stream_features.flows import SECOND
from stream_features.keys import distinct
from stream_features.packing import PROXIED
from stream_features.rows import Rows, copy_of, read_all
from stream_features.services import service_text, split_service
from stream_features.table import size, used_rows

_KEY = np.dtype(np.uint64)
_MOST_WEIGHT = 16.0  # calling home is never critical by itself
# Doublings short of an incident, from which a link keeps a sample flow, counts as weak evidence if it is
# new, and keeps open an incident that it has raised.
_SAMPLED, _WEAK, _KEPT = -3.0, -1.5, -1.0
_FAR = -6.0  # a score takes a long time to make up so many
_LINGERS = 4 * DAY  # so that a long weekend does not make a link news again
_WEAK_WEIGHT = 0.75  # of an incident, at most


class Exchange(Struct, frozen=True, omit_defaults=True):
    """One epoch's questions about networks, and its answers to earlier ones."""

    asked: Rows = Rows()  # keys
    use: Rows = Rows()  # USE


_SILENCE = Exchange()


class Links(Signal):
    name = "links"
    memory = 0.22
    Summary = Known = Exchange

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self._samples = Samples(detection.shards, 4096)
        self._store = new_store(budget - self._samples.slots.nbytes)
        self._state = self._store.state[0]
        self._with_names: bool | None = None  # it only chooses a kernel
        self._threats = Threats([])

    def stored(self) -> Stored:
        parts = self._store._asdict()
        parts["links"] = parts["links"]._replace(rows=parts["links"].rows.view(FLAT_LINK))
        return {**parts, "samples": self._samples.slots}

    def obey(self, answers: Answers) -> None:
        self._threats = Threats([reason for _, reason in answers.threats])
        self._threats.mark(used_rows(self._store.links))

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        store, state = self._store, self._state
        if batch.names.are_given:
            self._with_names = True
        while len(rows):
            done = record_flows(store, batch.records, rows, self._with_names)
            if state["sampled"]:
                sample = sample_of(batch.flows.row(row := int(rows[done - 1]), named=True))
                sample = replace(sample, peer_name=batch.names.at(row))
                self._samples.put(int(store.links.rows[state["sampled"]]["topic"]), sample)
                state["sampled"] = 0
            elif done < len(rows) and not self._with_names and batch.records["name"][rows[done]]:
                self._with_names = True
            elif done < len(rows):
                forgetting.make_room(store, int(batch.records["clock"][rows[done]]) // SECOND)
            rows = rows[done:]
        return ()

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        store, state, known, seconds = self._store, self._state, context.known, clock // SECOND
        if not state["epoch"]:
            state["remembers_from"] = seconds
        state["epoch"] += 1
        if seconds // DAY != state["swept_day"]:
            forgetting.expire(store, seconds)
        asked, use, findings = Rows(), Rows(), []
        if (
            known.asked
            and size(store.networks)
            and len(own := own_use(store.networks, known.asked.read(_KEY)))
        ):
            use = Rows.of(own)
        if self._threats:
            self._threats.mark(used_rows(store.links))
        if state["first_due"]:
            ready, asks = np.empty(size(store.links), np.int64), np.empty(size(store.links), _KEY)
            readied, asking = take_due(store, known.use.read(USE), seconds, ready, asks)
            if asking:
                asked = Rows.of(distinct(asks[:asking]))
            if readied:
                findings = list(self._judge(store.links.rows, ready[:readied], seconds, held, context))
        return Exchange(asked, use) if asked or use else None, findings

    def rehearse(self, batch: Batch, context: Context) -> None:
        scored(self._store.links.rows, np.arange(1))

    @classmethod
    def merge(
        cls,
        known: Exchange,
        summaries: Sequence[Exchange],
        clock: int,
        stage: Stage,
        detection: DetectionSettings,
    ) -> Exchange:
        if not summaries:
            return _SILENCE
        asked, use = (
            [part.asked for part in summaries if part.asked],
            [part.use for part in summaries if part.use],
        )
        return Exchange(
            Rows.of(distinct(read_all(asked, _KEY))) if asked else Rows(),
            Rows.of(summed([read_all(use, USE)])) if use else Rows(),
        )

    def _judge(
        self, links: np.ndarray, rows: np.ndarray, clock: int, held: np.ndarray, context: Context
    ) -> Iterator[Finding]:
        """Strongest first."""
        terms, sensitivity = scored(links, rows), self.detection.sensitivity
        margins = terms["score"] + np.log2(sensitivity)
        rest(links, rows[margins < _FAR], clock)
        is_open = links["open_until"][rows] > clock
        if not len(near := np.flatnonzero((margins >= _SAMPLED) | is_open)):
            return
        links["wants_sample"][rows[near]] = True
        near, explained = near[(margins[near] >= _WEAK) | is_open[near]], set()
        for index in near[np.argsort(-margins[near], kind="stable")]:
            link, margin = links[rows[index]], float(margins[index])
            if margin >= 0 or (link["raised"] and margin >= _KEPT):
                link["raised"], link["open_until"], weight = True, clock + _LINGERS, 2 ** max(margin, 0)
                explained.add(link["host"])
            elif is_open[index]:
                weight = 1  # it prolongs nothing, but its incident must say what is so now
            elif terms[index]["novelty"] and link["host"] not in explained and link["host"] not in held:
                weight = min(2**margin, _WEAK_WEIGHT)  # it would only clutter an incident that is open anyway
            else:
                continue
            yield self._finding(link, terms[index], min(weight / sensitivity, _MOST_WEIGHT), clock, context)

    def _finding(self, link: np.void, terms: np.void, weight: float, clock: int, context: Context) -> Finding:
        peer, service, flows = peer_of(link), int(link["service"]), int(link["flows"])
        proto, port = split_service(service)
        name, is_session = context.name_text(int(link["name"])), terms["is_session"]
        reason = Reason(
            kind="long_session" if is_session else "beacon",
            text=sentence(link, name, terms, clock),
            view="link",
            window=float(max(int(link["last"] - link["first"]) // SECOND, 1)),
            proto=proto,
            port=port,
            share=1,
            major=bool(link["raised"]),
            chart=held_chart(link)
            if is_session
            else hourly_chart(link, "Flows to the peer, each hour", "flows"),
            peer=None if name and link["named"] == PROXIED else peer,  # a proxy is everybody's peer
            peer_name=name,
            domain=domain_of(link, name),
            flows=flows,
            bytes_sent=int(link["sent"]) if link["knows_sent"] else None,
            bytes_received=int(link["received"]) if link["knows_received"] else None,
        )
        return Finding(
            host=context.host(link),
            topic=int(link["topic"]),
            began=max(int(link["born"]), 1) * SECOND,
            weight=weight,
            until=(int(link["open_until"]) if link["open_until"] > clock else clock + DAY) * SECOND,
            reasons=[reason],
            first_seen=int(link["first"]),
            last_seen=int(link["last"]),
            flows=flows,
            peers=[Count(name=peer, flows=flows)],
            ports=[Count(name=name, flows=flows) for name in [service_text(service)] if name],
            samples=self._samples.of(int(link["topic"])),
        )

    def for_hunt(self, sites: dict[int, str], clock: int, naming: Naming) -> ShardLinks:
        links, use = (
            copy_of(used_rows(self._store.links)),
            self.use(used_rows(self._store.networks)["key"].copy()),
        )
        names = {name: naming.text(name) for name in np.unique(links["name"]).tolist()}
        host_names = {host: naming.of_host(host) for host in np.unique(links["host"]).tolist()}
        return ShardLinks(links, use, sites, names, host_names, clock // SECOND)

    def unjudged_networks(self) -> np.ndarray:
        """Those of the raised links that have gone on, and of the sessions that are yet to be scored.

        A log's longest sessions are its last lines.
        """
        return used_rows(self._store.links)["network"][self._unjudged()]

    def use(self, networks: np.ndarray) -> np.ndarray:
        return own_use(self._store.networks, networks)

    def foreseen(self, use: np.ndarray, clock: int, context: Context) -> list[Finding]:
        """What those will raise once `use` has come round. It changes nothing."""
        if not len(rows := self._unjudged()):
            return []
        links = copy_of(used_rows(self._store.links))
        note_use(links, rows, use)
        findings = self._judge(links, rows, clock // SECOND, np.zeros(0, _KEY), context)
        return [finding for finding in findings if finding.reasons[0].major]

    def _unjudged(self) -> np.ndarray:
        links = used_rows(self._store.links)
        has_grown = (links["open_until"] > links["seen"]) & (links["open_until"] - _LINGERS <= links["seen"])
        return np.flatnonzero(((links["due"] & (links["held"] > 0)) | has_grown) & (links["network"] != 0))
