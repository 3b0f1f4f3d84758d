"""The density rule as a scikit-learn outlier detector."""

from typing import Any, Self

import numpy as np

from detector.manifold.build import IndexKind
from detector.study.table.extras import extra
from detector.study.table.model import Model, Rule

with extra("study", "DensityDetector"):
    from sklearn.base import BaseEstimator, OutlierMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data


class DensityDetector(OutlierMixin, BaseEstimator):
    """Flags a row that has fewer than `min_pts` of the fitted rows within `epsilon` of it.

    One radius serves the whole table, so a sparse but normal cluster is flagged, and a tight cluster of
    anomalies among the fitted rows is not. A fitted row counts itself.

    Parameters
    ----------
    epsilon : float, optional
        The radius, after scaling. By default, the median 20th-neighbour distance in 1,000 rows.
    min_pts : int, optional
        By default one for every 200 rows, from 5 to 50.
    false_alarm_rate : float, optional
        The share of new normal rows to flag. Sets `epsilon` or, where that is given, `min_pts`.
    scale : bool
        Whether each column is divided by its standard deviation.
    index : {"exact", "pynndescent"}
        pynndescent is for wide tables. It stops counting at 64 or twice `min_pts`, whichever is more.
    random_state : int, RandomState or None
        For the 1,000 rows, and for pynndescent.

    Attributes
    ----------
    epsilon_, min_pts_ : the values in use.
    offset_ : the score below which a row is flagged, which is -epsilon_.

    Examples
    --------
    >>> normal = np.random.RandomState(0).normal(size=(2000, 3))
    >>> detector = DensityDetector(false_alarm_rate=0.01).fit(normal)
    >>> detector.predict([[0, 0, 0], [4, 4, 4]]).tolist()
    [1, -1]
    >>> detector.density([[4, 4, 4]]).tolist()
    [0]
    """

    def __init__(
        self,
        epsilon: float | None = None,
        min_pts: int | None = None,
        *,
        false_alarm_rate: float | None = None,
        scale: bool = True,
        index: IndexKind = "exact",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.epsilon = epsilon
        self.min_pts = min_pts
        self.false_alarm_rate = false_alarm_rate
        self.scale = scale
        self.index = index
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Takes the rows of X as the reference. `y` is ignored."""
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        rule = Rule(self.epsilon, self.min_pts, self.false_alarm_rate, self.scale, self.index, int(seed))
        self._model = Model(validate_data(self, X, dtype=np.float64), rule)
        self.epsilon_, self.min_pts_ = self._model.epsilon, self._model.min_pts
        self.offset_ = -float(np.float32(self.epsilon_))
        return self

    def density(self, X: Any) -> np.ndarray:
        """ρ: how many fitted rows lie within `epsilon_` of each row."""
        points = self._place(X)
        return self._model.density(points)

    def predict(self, X: Any) -> np.ndarray:
        """-1 where ρ < `min_pts_`, else 1."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus the distance to the `min_pts_`-th fitted row. Unlike ρ, it also ranks rows far from all."""
        points = self._place(X)
        return -self._model.reach(points).astype(np.float64)

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for flagged rows. Its size is the margin: a smaller move cannot change the flag."""
        return self.score_samples(X) - self.offset_

    def _place(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "offset_")
        return self._model.place(validate_data(self, X, dtype=np.float64, reset=False))
