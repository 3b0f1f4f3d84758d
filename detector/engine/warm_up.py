"""Compiles the kernels, or loads them from the cache, before the first flow has to wait for it."""

import numpy as np
import polars as pl

from detector.config.detection import DetectionSettings
from detector.engine.engine import Engine
from detector.engine.log import SHOWN
from detector.engine.network import Network
from detector.engine.shard import Shard
from stream_features.flows import SCHEMA, SECOND
from stream_features.formats import flow_batch
from stream_features.packing import FLOW

_SMALL = DetectionSettings(shards=1, memory_mb=32)


def rehearse() -> None:
    """The kernels of the later signals and of later epochs, without those that lead to them."""
    shard, flows = Shard(_SMALL, 0), SCHEMA.to_frame().select(SHOWN).clear(1)
    shard.signals.rehearse(shard.new_batch(flows, np.zeros(1, FLOW)), Network.of(_SMALL))


def warm_up() -> None:
    """Scores a quiet hour, a port scan, its aftermath and a flood. Rarer kernels compile when used."""
    rehearse()
    seconds = np.r_[0:3600:10, 3600:3610:0.02, 3610:7200:60]
    ports = np.where((seconds >= 3600) & (seconds < 3610), np.arange(len(seconds)), 443)
    hosts = [f"10.0.0.{1 + (row % 4 if port == 443 else 0)}" for row, port in enumerate(ports)]
    flows = {"start": ((1.8e9 + seconds) * SECOND).astype(np.int64), "host": hosts, "port": ports}
    peer = pl.when(port=443).then(pl.lit("192.0.2.9")).otherwise(pl.lit("10.0.0.9"))
    frame = pl.DataFrame(flows).with_columns(id=pl.lit(""), peer=peer)
    engine = Engine(_SMALL)
    engine.process(flow_batch(frame))
    flood = pl.DataFrame({"host": [f"198.18.{row // 250}.{row % 250}" for row in range(1000)]})
    engine.process(flow_batch(flood.with_columns(start=frame["start"][-1], peer=pl.lit("10.0.0.9"))))
    engine.process(flow_batch(frame.tail(1).with_columns(one_way=True)))
