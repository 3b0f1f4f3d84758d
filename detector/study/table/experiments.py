"""The paper's experiments, beside Isolation Forest and LOF."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from detector.study.table.datasets import Dataset, synthetic
from detector.study.table.extras import extra
from detector.study.table.summary import Sheet
from stream_features.errors import UserError

with extra("study", "rhowatch reproduce"):
    from sklearn.ensemble import IsolationForest
    from sklearn.metrics import precision_score, recall_score, roc_auc_score
    from sklearn.neighbors import LocalOutlierFactor
    from sklearn.preprocessing import StandardScaler

from detector.study.table.estimator import DensityDetector

NORMAL_ROWS, ANOMALOUS_ROWS = 10_000, 800
_FALSE_ALARM_RATE = 0.05
_FEWEST_NORMAL = 200

Verdict = tuple[str, np.ndarray, np.ndarray]
"""A method's name, its scores (higher is stranger) and its flags."""


def table_3() -> Sheet:
    data = synthetic()
    normal = data.rows[~data.anomalous]
    detectors = {"the paper: fitted on all": DensityDetector(1, 5, scale=False).fit(data.rows)}
    for rate in (0.01, _FALSE_ALARM_RATE):
        calibrated = DensityDetector(min_pts=5, false_alarm_rate=rate, scale=False)
        detectors[f"{rate:.0%} false alarms: fitted on normal"] = calibrated.fit(normal)
    rows = []
    for name, detector in detectors.items():
        flagged = detector.predict(data.rows) < 0
        counts = (f"{flagged[rows].sum()} of {rows.sum()}" for rows in (~data.anomalous, data.anomalous))
        rows.append([name, f"{detector.epsilon_:.3g}", *counts])
    return Sheet(
        "The paper's Table 3 (MinPts 5)", ["", "epsilon", "normal flagged", "anomalous flagged"], rows
    )


def draw_rows(data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row numbers, none twice: normal and anomalous ones to test on, and other normal ones to fit on."""
    random = np.random.default_rng(seed)
    normal, anomalous = (
        random.permutation(np.flatnonzero(rows)) for rows in (~data.anomalous, data.anomalous)
    )
    if len(normal) < _FEWEST_NORMAL or not len(anomalous):
        raise UserError(
            f"{data.name} has {len(normal)} normal and {len(anomalous)} anomalous rows; "
            f"the comparison needs at least {_FEWEST_NORMAL} and 1"
        )
    tested = min(NORMAL_ROWS, len(normal) // 2)
    return normal[:tested], anomalous[:ANOMALOUS_ROWS], normal[tested : 2 * tested]


def compare(data: Dataset, seeds: int) -> list[Sheet]:
    """Each figure is a mean over the seeds, with its standard deviation."""
    figures: list[dict[str, list]] = [defaultdict(list), defaultdict(list)]
    for seed in range(seeds):
        normal, anomalous, known = draw_rows(data, seed)
        tested = np.concatenate([normal, anomalous])
        rows, truth = data.rows[tested], data.anomalous[tested]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Duplicate values")  # LOF's weakness, and part of its result
            settings = [*_without_labels(rows, seed)], [*_from_normal_rows(data.rows[known], rows, seed)]
        for found, verdicts in zip(figures, settings, strict=True):
            for method, scores, flags in verdicts:
                precision = precision_score(truth, flags, zero_division=0)
                found[method].append(
                    [
                        roc_auc_score(truth, scores),
                        precision,
                        recall_score(truth, flags),
                        flags[~truth].mean(),
                    ]
                )

    tested_on = f"{data.name}, {len(normal):,} normal and {len(anomalous):,} anomalous rows"
    titles = f"{tested_on}, fitted on themselves", f"{tested_on}, fitted on {len(known):,} other normal rows"
    header = ["", "ROC-AUC", "precision", "recall", "false alarms"]
    return [
        Sheet(title, header, [[method, *map(_mean, np.transpose(runs))] for method, runs in found.items()])
        for title, found in zip(titles, figures, strict=True)
    ]


def _without_labels(rows: np.ndarray, seed: int) -> Iterator[Verdict]:
    """The paper's setting. Every method keeps its own default threshold."""
    density = DensityDetector(random_state=seed).fit(rows)
    flags = density.predict(rows) < 0
    yield "density, ranked by rho", -density.density(rows), flags
    yield "density, ranked by distance", -density.score_samples(rows), flags
    scaled = StandardScaler().fit_transform(rows)
    yield _verdict("Isolation Forest", IsolationForest(random_state=seed).fit(scaled), scaled)
    factor = LocalOutlierFactor()
    flags = factor.fit_predict(scaled) < 0
    yield "LOF", -factor.negative_outlier_factor_, flags


def _from_normal_rows(known: np.ndarray, rows: np.ndarray, seed: int) -> Iterator[Verdict]:
    """Every method aims at the same false-alarm rate."""
    scaler = StandardScaler().fit(known)
    methods = {
        "density, calibrated": DensityDetector(false_alarm_rate=_FALSE_ALARM_RATE, random_state=seed),
        "Isolation Forest": IsolationForest(contamination=_FALSE_ALARM_RATE, random_state=seed),
        "LOF": LocalOutlierFactor(novelty=True, contamination=_FALSE_ALARM_RATE),
    }
    for name, method in methods.items():
        yield _verdict(name, method.fit(scaler.transform(known)), scaler.transform(rows))


def _verdict(name: str, fitted: Any, rows: np.ndarray) -> Verdict:
    margin = fitted.decision_function(rows)
    return name, -margin, margin < 0


def _mean(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {values.std():.3f}"
