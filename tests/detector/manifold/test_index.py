import doctest
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial import cKDTree

from detector.manifold import build
from detector.manifold.build import build_index
from detector.manifold.index import RHO_CAP

# pynndescent builds a graph from 128 distinct points on, and its first graph compiles for minutes.
builds_a_graph = pytest.mark.long
both_kinds = pytest.mark.parametrize("kind", ["exact", pytest.param("pynndescent", marks=builds_a_graph)])


def distances(points, queries):
    """The oracle: every pair, in float32, one column after another."""
    points, queries = points.astype(np.float32), queries.astype(np.float32)
    with np.errstate(over="ignore"):
        return np.sqrt(sum((queries[:, None, c] - points[None, :, c]) ** 2 for c in range(points.shape[1])))


def kth(pairs, k):
    return np.sort(pairs, axis=1)[:, k - 1] if k <= pairs.shape[1] else np.full(len(pairs), np.inf)


def assert_brute_force(points, queries, k, pick):
    index, pairs = build_index(points), distances(points, queries)
    # An ε that is itself one of the distances, and its two neighbours, put points exactly on the sphere.
    tie = pairs.flat[pick % pairs.size]
    with np.errstate(over="ignore"):
        radii = (tie, np.nextafter(tie, np.float32(0)), np.nextafter(tie, np.float32(np.inf)), 0, np.inf)
    for epsilon in radii:
        np.testing.assert_array_equal(index.count(queries, epsilon), (pairs <= epsilon).sum(axis=1))
    np.testing.assert_array_equal(index.kth_distance(queries, k), kth(pairs, k))


def cloud(seed, rows, columns, grid=0.0):
    random = np.random.default_rng(seed)
    points = random.normal(size=(rows, columns)) * random.choice([0.05, 0.3, 2], size=(rows, 1))
    return (np.round(points / grid) * grid if grid else points).astype(np.float32)


@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([1, 2, 31, 32, 33, 1023, 1024, 1025]) | st.integers(1, 3000),
    columns=st.sampled_from([1, 2, 5, 5, 5, 6, 17, 70]),
    grid=st.sampled_from([0, 0.05, 1, 100]),
    k=st.sampled_from([1, 20, 32, 33, 50]) | st.integers(1, 300),
)
def test_exact_index_never_differs_from_brute_force(seed, rows, columns, grid, k):
    points = cloud(seed, rows, columns, grid)
    assert_brute_force(points, np.vstack([points[:20], cloud(seed + 1, 30, columns, grid)]), k, seed)


@given(
    points=arrays(
        np.float32,
        st.tuples(st.integers(1, 90), st.integers(1, 3)),
        elements=st.floats(width=32, allow_nan=False, allow_infinity=False),
    ),
    k=st.integers(1, 40),
    pick=st.integers(0, 10_000),
)
def test_huge_tiny_and_signed_zero_coordinates_do_not_break_exactness(points, k, pick):
    assert_brute_force(points, np.vstack([points, -points]), k, pick)


def test_a_deep_tree_with_reordered_queries_is_still_exact():
    points = cloud(1, 70_000, 5)
    assert_brute_force(points, cloud(2, 100, 5), k=20, pick=12345)


def test_counts_agree_with_scipy():
    points, queries = cloud(1, 3000, 5), cloud(2, 300, 5)
    tree, index = cKDTree(points), build_index(points)
    assert (
        index.count(queries, 0.4).tolist() == tree.query_ball_point(queries, 0.4, return_length=True).tolist()
    )
    np.testing.assert_allclose(index.kth_distance(queries, 20), tree.query(queries, 20)[0][:, -1], rtol=1e-6)


def test_a_processor_without_wide_vectors_gives_the_same_answers(tmp_path):
    points = cloud(1, 2000, 5, grid=0.05)
    np.save(tmp_path / "points.npy", points)
    program = (
        "import numpy as np; from detector.manifold.build import build_index;"
        "points = np.load('points.npy'); index = build_index(points);"
        "np.save('answers.npy', [index.count(points, 0.25), index.kth_distance(points, 20)])"
    )
    plain = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=plain, check=True)
    pairs = distances(points, points)
    np.testing.assert_array_equal(np.load(tmp_path / "answers.npy"), [(pairs <= 0.25).sum(1), kth(pairs, 20)])


@both_kinds
@pytest.mark.parametrize(("columns", "grid"), [(5, 0.05), (40, 0)])
def test_an_answer_never_depends_on_the_batch_or_the_thread(kind, columns, grid):
    points, queries = cloud(1, 1500, columns, grid), cloud(2, 300, columns, grid)
    index = build_index(points, kind, seed=3)
    order = np.random.default_rng(0).permutation(len(queries))
    again = build_index(points, kind, seed=3)

    def answers(index, batch):
        return np.column_stack([index.count(batch, 0.5), index.kth_distance(batch, 50)])

    with ThreadPoolExecutor(3) as pool:
        pieces = list(pool.map(lambda batch: answers(again, batch), np.array_split(queries[order], 40)))
    np.testing.assert_array_equal(np.vstack(pieces), answers(index, queries)[order])


@pytest.mark.parametrize(
    ("kind", "distinct"),
    [
        pytest.param(kind, distinct, marks=[builds_a_graph] * (kind == "pynndescent" and distinct >= 128))
        for kind in ("exact", "pynndescent")
        for distinct in (0, 1, 2, 19, 65, 127, 128, 140)
    ],
)
@pytest.mark.parametrize("copies", [1, 70])
def test_small_references_and_copies_are_counted_in_full(kind, distinct, copies):
    points = np.repeat(cloud(1, distinct, 5), copies, axis=0)
    queries = np.vstack([points[::70], cloud(2, 20, 5)])
    index, pairs = build_index(points, kind), distances(points, queries)
    cap = RHO_CAP if kind == "pynndescent" else None
    np.testing.assert_array_equal(index.count(queries, 0.3), (pairs <= 0.3).sum(axis=1).clip(max=cap))
    for k in (1, 20, 200):
        np.testing.assert_array_equal(index.kth_distance(queries, k), kth(pairs, k))


@both_kinds
def test_odd_batches_get_answers_of_the_right_shape_and_type(kind):
    index = build_index(cloud(1, 1100, 2), kind)
    odd = np.array([[np.nan, 0], [0, np.inf], [-np.inf, 0], [0, 0]])
    assert (index.count(odd, 1) > 0).tolist() == [False, False, False, True]
    assert np.isinf(index.kth_distance(odd, 3)).tolist() == [True, True, True, False]
    empty = np.empty((0, 2))
    assert (index.count(empty, 1).dtype, index.count(empty, 1).shape) == (np.int32, (0,))
    assert (index.kth_distance(empty, 1).dtype, index.kth_distance(empty, 1).shape) == (np.float32, (0,))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: build_index(np.array([[np.nan]])), "finite"),
        (lambda: build_index(np.zeros(3)), "shape"),
        (lambda: build_index(np.zeros((3, 2)), "annoy"), "annoy"),
        (lambda: build_index(np.zeros((3, 2))).count(np.zeros((1, 1)), 1), "columns"),
        (lambda: build_index(np.zeros((3, 2))).count(np.zeros((1, 2)), -1), "epsilon"),
        (lambda: build_index(np.zeros((3, 2))).count(np.zeros((1, 2)), np.nan), "epsilon"),
        (lambda: build_index(np.zeros((3, 2))).kth_distance(np.zeros((1, 2)), 0), "k must"),
    ],
)
def test_a_wrong_argument_never_reaches_a_kernel(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@builds_a_graph
@pytest.mark.parametrize("columns", [5, 40])
def test_pynndescent_invents_no_neighbour_and_misses_few(columns):
    points, queries = cloud(1, 3000, columns), cloud(2, 500, columns)
    pairs = distances(points, queries)
    epsilon = np.median(kth(pairs, 20))
    true = (pairs <= epsilon).sum(axis=1).clip(max=RHO_CAP)
    index = build_index(points, "pynndescent")
    rho = index.count(queries, epsilon)
    assert (rho <= true).all()
    assert (rho == true).mean() >= 0.95
    np.testing.assert_array_equal(rho >= 20, index.kth_distance(queries, 20) <= epsilon)


def test_the_cap_on_rho_can_be_raised():
    points = cloud(1, 120, 5)
    assert build_index(points, "pynndescent").count(points[:1], 100)[0] == RHO_CAP
    assert build_index(points, "pynndescent", cap=100).count(points[:1], 100)[0] == 100


def test_pynndescent_is_not_imported_until_it_is_chosen():
    program = (
        "import sys; from detector.manifold.build import build_index;"
        "print(build_index([[0]]).count([[0]], 1), 'pynndescent' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "[1] False\n"


def test_the_example_in_the_docstring_holds():
    assert doctest.testmod(build) == (0, 3)
