"""Compiles the kernels, or loads them from the cache, before the first flow has to wait for it."""

from collections.abc import Callable

import numpy as np
import polars as pl

from detector.config.detection import DetectionSettings
from detector.engine.baseline import Baseline
from detector.engine.router import Router
from detector.engine.shard import Shard
from detector.engine.sheet import Sheet
from detector.manifold.index import build_index
from stream_features.flows import SCHEMA


def warm_up(progress: Callable[[int, int], None] | None = None) -> None:
    """Calls `progress(done, total)` as it goes. Kernels that few runs need compile when first used."""
    detection = DetectionSettings(shards=1, memory_mb=32)
    shard, baseline = Shard(detection, 0), Baseline.initial(detection)
    no_flows, no_rows = pl.DataFrame(schema=SCHEMA), np.arange(0)
    point = np.zeros((1, 5), np.float32)
    steps: list[Callable[[], object]] = [
        lambda: Router(detection).route(no_flows),
        lambda: shard.place(Sheet(no_flows, Router(detection).route(no_flows).records, 2), no_rows, baseline),
        lambda: shard.end_epoch(0, baseline),
        lambda: build_index(point).count(point, 1),
        lambda: build_index(point).kth_distance(point, 1),
    ]
    for done, step in enumerate(steps):
        if progress:
            progress(done, len(steps))
        step()
    if progress:
        progress(len(steps), len(steps))
