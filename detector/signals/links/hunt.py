"""Every link that has lasted, ranked as if all shards had just been asked about its network."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from detector.records.hunt import HuntRow
from detector.records.times import to_datetime
from detector.signals.links.prevalence import note_use, summed
from detector.signals.links.scoring import scored
from detector.signals.links.wording import domain_of, peer_of, sentence
from stream_features.keys import distinct, places_in
from stream_features.networks import address_text
from stream_features.packing import key_of_host
from stream_features.rows import joined
from stream_features.services import split_service


class ShardLinks(NamedTuple):
    """A copy of what the hunt needs from one shard."""

    links: np.ndarray  # LINK, in their places
    use: np.ndarray  # USE
    sites: Mapping[int, str]
    names: Mapping[int, str | None]  # by their hashes
    host_names: Mapping[int, str | None]  # by their keys
    clock: int  # seconds


def _total_use(shards: Sequence[ShardLinks]) -> np.ndarray:
    """Of the networks that any link leads to."""
    linked = distinct(np.concatenate([shard.links["network"] for shard in shards]))
    return summed([shard.use[places_in(linked, shard.use["network"]) >= 0] for shard in shards])


def hunt(shards: Sequence[ShardLinks], limit: int | None = None) -> Iterator[HuntRow]:
    """Highest score first."""
    use, used, terms = _total_use(shards), [np.flatnonzero(shard.links["network"]) for shard in shards], []
    for shard, rows in zip(shards, used, strict=True):
        note_use(shard.links, rows, use)
        terms.append(scored(shard.links, rows))
    every, rows = joined(terms), np.concatenate(used)
    owners = np.repeat(np.arange(len(shards)), list(map(len, used)))
    for index in np.argsort(-every["score"], kind="stable")[:limit]:
        yield _row(shards[owners[index]], rows[index], every[index])


def _row(shard: ShardLinks, row: int, terms: np.void) -> HuntRow:
    link = shard.links[row]
    name = shard.names[int(link["name"])]
    proto, port = split_service(int(link["service"]))
    host, site = address_text(link["host_hi"], link["host_lo"]), shard.sites.get(int(link["site"]))
    return HuntRow(
        host=host,
        host_name=shard.host_names[int(link["host"])],
        site=site,
        machine=None if int(link["host"]) == key_of_host(host, site) else f"{int(link['host']):016x}",
        peer=peer_of(link),
        peer_name=name,
        domain=domain_of(link, name),
        proto=proto,
        port=port,
        first_seen=to_datetime(int(link["first"])),
        last_seen=to_datetime(int(link["last"])),
        flows=int(link["flows"]),
        bytes_sent=int(link["sent"]) if link["knows_sent"] else None,
        bytes_received=int(link["received"]) if link["knows_received"] else None,
        score=round(float(terms["score"]), 2) + 0,
        why=sentence(link, name, terms, shard.clock),
    )
