"""One shard's names: of its hosts' peers, and of the hosts themselves."""

import re

import numpy as np
from msgspec.structs import replace

from detector.records.answers import peers_of
from detector.records.incident import Reason
from detector.signals.base import Stored
from detector.signals.batch import Batch
from detector.signals.finding import NETWORK, Finding, Host
from detector.signals.naming.matching import name_rows
from detector.signals.naming.tables import make_room, new_store
from stream_features.domains import is_popular, owner_of, parent_with
from stream_features.formats.limits import MAX_NAME_BYTES
from stream_features.kernels import brief_kernel, mix
from stream_features.networks import address_text, network_bits
from stream_features.packing import CLAIMED, RESOLVED, key_of_host
from stream_features.table import Table, find, size

MEMORY = 0.08  # relative to the signals'
_AT_ONCE = 16384  # rows, for whose names there is room


class Naming:
    def __init__(self, budget: int) -> None:
        self._store = new_store(budget)
        self._serial = self._store.state["serial"]
        self._taken = np.empty(0, np.int64)  # the rows of the last update

    def stored(self) -> Stored:
        return self._store._asdict()

    def update(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """Returns the first rows, which it has taken. Their findings must be labelled before the next."""
        names = batch.names
        if not (names.are_given or self._serial[0]):
            return rows
        rows = rows[:_AT_ONCE]
        text, ends = np.empty(len(rows) * MAX_NAME_BYTES, np.uint8), np.zeros(len(rows) + 1, np.int64)
        while not (
            taken := name_rows(self._store, batch.records, rows, names.starts, names.given, text, ends)
        ):
            for table in self._store[1:]:
                make_room(table)
        self._taken = rows[:taken]
        names.add(self._taken, ends[: taken + 1], text)
        return self._taken

    def end_epoch(self) -> None:
        self._store.state["epoch_began"] = self._serial

    def text(self, name: int) -> str | None:
        """Of a name's hash, unless it has been forgotten for lack of room."""
        texts, text = self._store.texts, b""
        while name and len(text) < (piece := texts.rows[_row_of(texts, name, len(text))])["size"]:
            text += piece["text"].tobytes()
            if len(text) >= piece["size"]:
                return text[: piece["size"]].decode()
        return None

    def label(self, finding: Finding, batch: Batch | None = None, row: int = 0) -> Finding:
        """With the names of its host and its peers, as they were known at the row that caused it."""
        serial, host = int(self._serial[0]), finding.host
        if host.role == "source" and host.key != NETWORK:
            finding = replace(finding, host=self.as_leased(host))
        if not serial:
            return finding
        own: dict[str, tuple[int, int]] = {}
        if batch:
            serial -= len(self._taken) - 1 - int(self._taken.searchsorted(row))
            if how := int(batch.records["named"][row]):
                name, id_ = batch.names.at(row), batch.flows["id"][row]
                if how in (RESOLVED, CLAIMED):
                    own = {batch.flows["peer"][row]: (int(batch.records["name"][row]), how)}
                samples = [replace(s, peer_name=name) if s.id == id_ else s for s in finding.samples]
                finding = replace(finding, samples=samples)

        def known(peer: str) -> tuple[int, int]:
            if "/" in peer:
                return 0, 0
            hi, lo, _, _ = map(np.uint64, network_bits(peer))
            return own.get(peer) or self._shown(host.key, _peer_key(hi, lo), serial)

        def labelled(reason: Reason) -> Reason:
            if reason.peer_name:
                return reason
            if len(domains := {self._domain(*known(peer)) for peer in peers_of(reason)}) == 1:
                reason = replace(reason, domain=domains.pop())
            name, how = known(reason.peer) if reason.peer else (0, 0)
            return with_name(reason, text, how) if (text := self.text(name)) else reason

        return replace(finding, reasons=list(map(labelled, finding.reasons)))

    def as_leased(self, host: Host) -> Host:
        """With its name, and the address that it has now: a signal may have noted one that it has left."""
        if (lease := self._lease(host.key)) is not None:
            address = host.address if ":" in host.address else address_text(0, lease["address"])
            host = replace(host, address=address, name=self.text(int(lease["name"])))
        is_own = host.key == key_of_host(host.address, host.site)
        return replace(host, machine=None if is_own else f"{host.key:016x}")

    def of_host(self, key: int) -> str | None:
        """The name in its lease."""
        return None if (lease := self._lease(key)) is None else self.text(int(lease["name"]))

    def _lease(self, key: int) -> np.void | None:
        hosts = self._store.hosts
        return hosts.rows[row] if size(hosts) and (row := _row_of(hosts, key, 0)) else None

    def _domain(self, name: int, how: int) -> str | None:
        """What an answer for a peer of that name holds for. A claim of a popular name may be forged."""
        facts, text = self._store.texts.rows[_row_of(self._store.texts, name, 0)], self.text(name)
        if not text or (how == CLAIMED and is_popular(facts["standing"])):
            return None
        return parent_with(text, int(owner_of(np.uint64(name), facts["domain"], facts["standing"])))

    def _shown(self, host: int, peer: int, serial: int) -> tuple[int, int]:
        pair = self._store.pairs.rows[_row_of(self._store.pairs, host, peer)]
        which = "shown" if pair["since"] <= serial else "before"
        return int(pair[which]), int(pair[f"{which}_how"])


def with_name(reason: Reason, name: str, how: int) -> Reason:
    """The reason, saying the name where it first has its peer's address, or else at its end."""
    peer = reason.peer or ""
    said = f"{name} ({peer})" if how == RESOLVED else f"{peer} (claimed as {name})"
    text, found = re.subn(
        rf"(?<![\w.:]){re.escape(peer)}(?![\w/]|[.:]\w)", lambda _: said, reason.text, count=1
    )
    return replace(reason, peer_name=name, text=text if found else f"{text}; its main peer is {said}")


def _row_of(table: Table, key: int, part: int) -> int:
    return _find(table.links, table.buckets, table.meta, np.uint64(key), np.uint64(part))


@brief_kernel
def _find(links: np.ndarray, buckets: np.ndarray, meta: np.ndarray, key: np.uint64, part: np.uint64) -> int:
    return find(Table(links, links, buckets, meta), mix(key, part) if part else key)


@brief_kernel
def _peer_key(hi: np.uint64, lo: np.uint64) -> int:
    return mix(hi, lo)  # type: ignore[return-value]
