"""The engine: flow batches in, events and incidents out. Files and Kafka are two drivers around it."""

from detector.engine.engine import Engine, Result
from detector.engine.export import describe_export
from detector.engine.log import LogEntry
from detector.engine.network import Network
from detector.engine.routed import Routed
from detector.engine.router import Router
from detector.engine.shard import Outcome, Shard
from detector.engine.warm_up import warm_up
from stream_features.errors import StateError

__all__ = [
    "Engine",
    "LogEntry",
    "Network",
    "Outcome",
    "Result",
    "Routed",
    "Router",
    "Shard",
    "StateError",
    "describe_export",
    "warm_up",
]
