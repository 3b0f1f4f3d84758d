"""ρ for a batch against 10,000 five-dimensional points, beside cKDTree, KDTree and pynndescent.

Only queries are timed for the target. Real points come from CTU-13 if RHOWATCH_SAMPLES holds it.
On its first run, pynndescent compiles for minutes.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl
from pynndescent import NNDescent
from scipy.spatial import cKDTree
from sklearn.neighbors import KDTree

from benchmarks.measure import Row, cpu_seconds, report
from benchmarks.traffic import usual
from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.manifold.build import build_index
from detector.manifold.paper_rule import MIN_PTS, paper_epsilon
from stream_features.formats import flow_batch

REFERENCE = 10_000
QUERIES = 20_000

Case = tuple[str, np.ndarray, np.ndarray, float]
"""A name, the reference, the queries and ε."""


def synthetic(queries: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    points = random.normal(size=(REFERENCE + queries, 5)).astype(np.float32)
    yield "Gaussian", points[:REFERENCE], points[REFERENCE:], paper_epsilon(points)
    points = (0.2 * points + random.normal(size=(30, 5))[random.integers(30, size=len(points))]).astype(
        np.float32
    )
    yield "30 clusters", points[:REFERENCE], points[REFERENCE:], 0.3


def observed(queries: int, scale: float) -> Iterator[Case]:
    """For each view, the engine's points of home hosts after learning: earlier ones are the reference."""
    traffic, seen = usual(scale), []
    engine = Engine(
        DetectionSettings(home=[traffic.home]),
        observe=lambda flows, batch, events: seen.append(
            batch.points[batch.records["home"] & events["rho"].is_not_null().to_numpy()]
        ),
    )
    engine.process(flow_batch(pl.concat([traffic.learning, traffic.learned])))
    random, epsilon = np.random.default_rng(0), engine.status().baseline.epsilon
    assert epsilon is not None, "learning never ended"
    for view, points in enumerate(np.concatenate(seen).swapaxes(0, 1), start=1):
        earlier, later = np.array_split(points, 2)
        # Like the engine, ask about each distinct point once.
        asked = random.permutation(np.unique(later, axis=0))[:queries]
        yield f"{traffic.name}, view {view}", random.choice(earlier, REFERENCE), asked, epsilon


def race(name: str, reference: np.ndarray, queries: np.ndarray, epsilon: float) -> Iterator[Row]:
    index, scipy_tree, graph = build_index(reference), cKDTree(reference), NNDescent(reference, n_jobs=1)
    rivals = {
        "cKDTree": partial(scipy_tree.query_ball_point, queries, epsilon, return_length=True),
        "KDTree": partial(KDTree(reference).query_radius, queries, epsilon, count_only=True),
        "pynndescent": lambda: (graph.query(queries, k=MIN_PTS)[1] <= epsilon).sum(axis=1),
    }
    # On a grid many points lie on the sphere, where float32 and float64 may differ.
    inner, outer = (
        scipy_tree.query_ball_point(queries, epsilon * by, return_length=True) for by in (0.9999, 1.0001)
    )
    rho = index.count(queries, epsilon)
    assert ((inner <= rho) & (rho <= outer)).all()

    def speed(work: Callable[[], object]) -> float:
        return len(queries) / cpu_seconds(work)

    theirs, rival = max((speed(work), rival) for rival, work in rivals.items())
    unit = "queries/CPU-s"
    yield Row(f"ρ: {name}", speed(partial(index.count, queries, epsilon)), unit, rival, theirs, at_least=15)
    ours, theirs = (
        speed(partial(index.kth_distance, queries, 20)),
        speed(partial(scipy_tree.query, queries, [20])),
    )
    yield Row("  distance to the 20th", ours, unit, "cKDTree", theirs)
    ours, theirs = (1 / cpu_seconds(partial(build, reference), repeats=9) for build in (build_index, cKDTree))
    yield Row("  building", ours, "indexes/CPU-s", "cKDTree", theirs)


def rows(scale: float = 1.0) -> list[Row]:
    queries = max(100, round(QUERIES * scale))
    return [row for case in (*observed(queries, scale), *synthetic(queries)) for row in race(*case)]


if __name__ == "__main__":
    report(rows, __doc__)
