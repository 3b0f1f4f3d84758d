"""From records to flows: pairs directions, joins parts, takes running totals as updates, drops copies."""

from stream_features.pairing.reading import as_flows
from stream_features.pairing.stage import Paired, Pairing, Step
from stream_features.pairing.tables import WAIT

__all__ = ["WAIT", "Paired", "Pairing", "Step", "as_flows"]
