"""The paper's figures. They are for looking at: none of them decides a flag."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from detector.study.table.extras import extra
from detector.study.table.scoring import Scored
from detector.study.table.sweep import Sweep, sample

with extra("study", "--report"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = {"normal": "#0072b2", "flagged": "#d55e00"}  # told apart by colour-blind readers too
_MOST_POINTS = 10_000
_PAIRS = 20_000
_UMAP_NEIGHBOURS = 15


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png: bytes


def draw(scored: Scored, swept: Sweep, umap: bool) -> Iterator[Picture]:
    seed = scored.model.rule.seed
    shown = sample(len(scored.points), _MOST_POINTS, seed)
    points, flagged = scored.points[shown], scored.flagged[shown]
    rows = f"{len(shown):,} of {len(scored.points):,} rows."

    plane, shares = principal_plane(points)
    axes = _scatter(plane, flagged)
    axes.set(xlabel=f"PC1 ({shares[0]:.1%} of the variance)", ylabel=f"PC2 ({shares[1]:.1%})")
    for set_scale, reach in zip((axes.set_xscale, axes.set_yscale), np.abs(plane).T, strict=True):
        if 0 < 10 * (usual := np.quantile(reach, 0.95)) < reach.max():  # a few far rows would hide the rest
            set_scale("symlog", linthresh=10 ** np.ceil(np.log10(usual)), linscale=2)
    yield _picture(axes, "PCA", f"The two directions of most variance; {rows}")
    if umap:
        axes = _scatter(_umap_plane(points, seed), flagged)
        axes.set(xticks=[], yticks=[])
        yield _picture(axes, "UMAP", f"Neighbours stay together, but gaps and sizes mean little; {rows}")
    yield _picture(_histogram(scored), "Density histogram", "Rows left of the line are flagged.")
    yield _picture(
        _box_plot(scored, seed),
        "Distance box plot",
        "Distances between random pairs within each group, and from flagged rows to the nearest normal "
        "point. Whiskers reach the 1st and 99th percentiles.",
    )
    yield _picture(
        _stability(swept),
        "Stability of the flags",
        "The Jaccard index of each setting's flags with the chosen setting's. 1 means the same rows.",
    )


def principal_plane(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first two principal components, and their shares of the variance. A missing one is zeros."""
    left, singular, _ = np.linalg.svd(points - points.mean(axis=0, dtype=np.float64), full_matrices=False)
    missing = max(0, 2 - len(singular))
    shares = singular**2 / (np.sum(singular**2) or 1)
    return np.pad((left * singular)[:, :2], ((0, 0), (0, missing))), np.pad(shares[:2], (0, missing))


def _umap_plane(points: np.ndarray, seed: int) -> np.ndarray:
    with extra("umap", "--umap"), warnings.catch_warnings(action="ignore"):
        from umap import UMAP

        # Copies would fill each other's neighbour lists.
        distinct, position = np.unique(points, axis=0, return_inverse=True)
        if len(distinct) <= _UMAP_NEIGHBOURS:
            return principal_plane(points)[0]
        layout = UMAP(n_neighbors=_UMAP_NEIGHBOURS, random_state=seed, n_jobs=1).fit_transform(distinct)
    return layout[position.ravel()]


def _groups(flagged: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    return ((name, rows) for name, rows in (("normal", ~flagged), ("flagged", flagged)) if rows.any())


def _axes() -> Axes:
    return Figure(figsize=(6.4, 4.4), layout="constrained").add_subplot()


def _scatter(plane: np.ndarray, flagged: np.ndarray) -> Axes:
    axes = _axes()
    for name, rows in _groups(flagged):
        across, up = plane[rows].T
        axes.scatter(across, up, s=9, alpha=0.6, linewidths=0, color=_COLOURS[name], label=name)
    axes.legend(markerscale=2)
    return axes


def _histogram(scored: Scored) -> Axes:
    axes, rho, min_pts = _axes(), scored.rho, scored.model.min_pts
    top = max(int(rho.max()), min_pts) + 1
    steps = np.arange(top + 1) if top <= 60 else np.geomspace(1, top, 50).round()
    edges = np.unique([0, min_pts, *steps]) - 0.5
    for name, rows in _groups(scored.flagged):
        axes.stairs(np.histogram(rho[rows], edges)[0], edges, fill=True, color=_COLOURS[name], label=name)
    axes.axvline(min_pts - 0.5, color="black", linestyle="--", label=f"MinPts = {min_pts}")
    if top > 60:
        axes.set_xscale("symlog", linthresh=2)
    axes.set(xlabel="ρ", ylabel="rows", xlim=(edges[0], edges[-1]))
    axes.legend()
    return axes


def _box_plot(scored: Scored, seed: int) -> Axes:
    axes, random, boxes = _axes(), np.random.default_rng(seed), {}
    for name, rows in _groups(scored.flagged):
        if len(points := scored.points[rows]) > 1:
            first = random.integers(len(points), size=_PAIRS)
            other = (first + random.integers(1, len(points), size=_PAIRS)) % len(points)
            boxes[f"{name} to {name}"] = np.linalg.norm(points[first] - points[other], axis=1)
    if len(nearest := scored.distance[scored.flagged & ~np.isnan(scored.distance)]):
        boxes["flagged to nearest normal"] = nearest
    if boxes:
        axes.boxplot(list(boxes.values()), tick_labels=list(boxes), whis=(1, 99), showfliers=False)
    axes.set(ylabel="distance")
    axes.set_ylim(bottom=0)
    return axes


def _stability(swept: Sweep) -> Axes:
    axes = _axes()
    axes.imshow(swept.jaccard, vmin=0, vmax=1, cmap="Blues", origin="lower", aspect="auto")
    for (row, column), overlap in np.ndenumerate(swept.jaccard):
        colour = "white" if overlap > 0.6 else "black"
        axes.text(column, row, f"{overlap:.2f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(swept.epsilons)), [f"{epsilon:.3g}" for epsilon in swept.epsilons])
    axes.set_yticks(range(len(swept.min_pts)), [str(min_pts) for min_pts in swept.min_pts])
    axes.set(xlabel="ε", ylabel="MinPts")
    return axes


def _picture(axes: Axes, title: str, caption: str) -> Picture:
    file = io.BytesIO()
    axes.figure.figure.savefig(file, format="png", dpi=140, metadata={"Software": None})
    return Picture(title, caption, file.getvalue())
