"""How well a score puts attack flows above the others."""

import numpy as np


def roc_auc_and_precision(scores: np.ndarray, attack: np.ndarray) -> tuple[float, float] | None:
    """ROC-AUC and average precision; None unless there are flows of both kinds.

    >>> roc_auc_and_precision(np.array([3, 2, 1, 0]), np.array([True, False, True, False]))
    (0.75, 0.8333333333333333)
    """
    if attack.all() or not attack.any():
        return None
    _, rank = np.unique(-scores, return_inverse=True)
    hits, misses = np.bincount(rank, attack), np.bincount(rank, ~attack)
    found, mistaken = hits.cumsum(), misses.cumsum()
    auc = (misses * (found - hits / 2)).sum() / (found[-1] * mistaken[-1])
    return float(auc), float((hits * found / (found + mistaken)).sum() / found[-1])
