"""What takes every shard's links at once, where all the shards are at hand."""

from collections.abc import Sequence

import numpy as np

from detector.engine.network import Network
from detector.engine.shard import Shard
from detector.records.incident import Incident
from detector.signals.links.prevalence import summed


def incidents(shards: Sequence[Shard], network: Network) -> list[Incident]:
    """With those of sessions that have just been logged, which would wait four epochs for prevalence."""
    waiting = np.unique(np.concatenate([shard.links.unjudged_networks() for shard in shards]))
    use = summed([shard.links.use(waiting) for shard in shards]) if len(waiting) else None
    return [incident for shard in shards for incident in shard.incidents(network, use)]
