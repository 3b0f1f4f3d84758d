"""What takes every shard's state at once, where all the shards are at hand."""

from collections.abc import Sequence

import numpy as np

from detector.engine.network import Network
from detector.engine.shard import Shard
from detector.incidents.stories.noting import in_its_story
from detector.records.incident import Incident
from detector.signals.dns.signal import Dns
from detector.signals.dns.users import merged
from detector.signals.links.prevalence import summed


def incidents(shards: Sequence[Shard], network: Network, summaries: Sequence[bytes]) -> list[Incident]:
    """With what would take some more epochs: those of the latest sessions and lookups, and stories."""
    waiting = np.unique(np.concatenate([shard.links.unjudged_networks() for shard in shards]))
    use = summed([shard.links.use(waiting) for shard in shards]) if len(waiting) else None
    users = None
    if any(shard.dns.waits for shard in shards):
        users = merged([network.known[Dns.name], *(shard.dns.all_users() for shard in shards)])
    outlooks = [shard.outlook(network, use, users) for shard in shards]
    stories = network.foreseen_stories(summaries, [notes for _, notes in outlooks if notes])
    return [in_its_story(incident, stories) for own, _ in outlooks for incident in own]
