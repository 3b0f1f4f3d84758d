"""The engine: flow batches in, events and incidents out. Files and Kafka are two drivers around it."""

from detector.engine.engine import Engine, Result
from detector.engine.export import describe_export
from detector.engine.log import LogEntry
from detector.engine.network import Baseline
from detector.engine.router import Routed, Router
from detector.engine.shard import Outcome, Shard
from detector.engine.storage import StateError
from detector.engine.warm_up import warm_up

__all__ = [
    "Baseline",
    "Engine",
    "LogEntry",
    "Outcome",
    "Result",
    "Routed",
    "Router",
    "Shard",
    "StateError",
    "describe_export",
    "warm_up",
]
