"""Fitting and scoring a table of five columns, beside the same counts from SciPy and scikit-learn.

At the paper's ε a row has some 2% of the table for neighbours, and the rivals would take an hour. So they
are timed on a sample of the rows, and that time is scaled up; `--full` times them on all. We always do all.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import KDTree
from sklearn.preprocessing import StandardScaler

from benchmarks.measure import Row, print_rows
from detector.study.table.estimator import DensityDetector

_RUN = 50
_RIVALS: dict[str, tuple[Callable, Callable]] = {
    "cKDTree": (cKDTree, lambda tree, rows, radius: tree.query_ball_point(rows, radius, return_length=True)),
    "KDTree": (KDTree, lambda tree, rows, radius: tree.query_radius(rows, radius, count_only=True)),
}


def timed(work: Callable, *arguments: Any) -> tuple[Any, float]:
    began = time.process_time()
    return work(*arguments), time.process_time() - began


def race(name: str, table: np.ndarray, detector: DensityDetector, sampled: int) -> Row:
    rho, ours = timed(lambda: detector.fit(table).density(table))
    scaled, scaling = timed(StandardScaler().fit_transform, table)
    # Runs of neighbouring rows, so that the rivals' caches are as warm as in a whole pass in the best order.
    runs = np.array_split(cKDTree(scaled).indices, max(1, len(table) // _RUN))
    asked = np.concatenate(runs[:: max(1, len(table) // sampled)])
    speeds = {}
    for rival, (build, count) in _RIVALS.items():
        tree, building = timed(build, scaled)
        counts, counting = timed(count, tree, scaled[asked], detector.epsilon_)
        # Their float64 and our float32 may disagree on a point that lies on the sphere.
        np.testing.assert_allclose(rho[asked], counts, atol=3)
        speeds[rival] = len(table) / (scaling + building + counting * len(table) / len(asked))
    fastest = max(speeds, key=speeds.__getitem__)
    work = f"{len(table):,} rows, {name} (ε {detector.epsilon_:.2f}, mean ρ {rho.mean():,.0f})"
    rival = f"{fastest} on {len(asked):,} rows"
    return Row(work, len(table) / ours, "rows/CPU-s", rival, speeds[fastest], at_least=5)


def rows(scale: float = 1.0, full: bool = False) -> list[Row]:
    table = np.random.default_rng(0).normal(size=(round(1_000_000 * scale), 5))
    DensityDetector().fit(table[:100]).density(table[:100])  # compiles
    return [
        race("the paper's rule", table, DensityDetector(), len(table) if full else 2500),
        race("a small radius", table, DensityDetector(epsilon=0.25), len(table) if full else 100_000),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="1 is a million rows")
    parser.add_argument("--full", action="store_true", help="time the rivals on every row")
    print_rows(rows(**vars(parser.parse_args())))
