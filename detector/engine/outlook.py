"""How incidents will stand once the shards have heard from each other, for a driver that has them all."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detector.engine.network import Network
from detector.engine.shard import Shard
from detector.incidents.stories.noting import in_its_story
from detector.records.incident import Incident
from detector.signals.base import Signal
from detector.signals.dns.signal import Dns
from detector.signals.dns.users import merged
from detector.signals.links.prevalence import summed
from detector.signals.links.signal import Links


def incidents(shards: Sequence[Shard], network: Network, summaries: Sequence[bytes]) -> list[Incident]:
    """With what would take some more epochs: those of the latest sessions and lookups, and stories."""
    links, dns = [shard.signals[Links] for shard in shards], [shard.signals[Dns] for shard in shards]
    heard: dict[type[Signal], Any] = {}
    if len(waiting := np.unique(np.concatenate([own.unjudged_networks() for own in links]))):
        heard[Links] = summed([own.use(waiting) for own in links])
    if any(own.waits for own in dns):
        heard[Dns] = merged([network.known[Dns.name], *(own.all_users() for own in dns)])
    outlooks = [shard.outlook(network, heard) for shard in shards]
    stories = network.foreseen_stories(summaries, [notes for _, notes in outlooks if notes])
    return [in_its_story(incident, stories) for own, _ in outlooks for incident in own]
