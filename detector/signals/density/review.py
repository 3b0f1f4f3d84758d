"""A host that was infected before learning began has made that its habit. Only its cohort can show it up."""

from collections.abc import Sequence

import numpy as np

from detector.records.status import ReviewEntry
from detector.signals.density.cohorts import built_in, cohort_of
from detector.signals.density.levels import REGULARITY, to_plain
from detector.signals.density.shapes import SWARM, has_swarm_shape
from detector.signals.density.wording import Deed, leading_level, sentence
from stream_features.networks import address_text
from stream_features.services import ALL_SERVICES, INSIDE

_MOST_ENTRIES = 10
_LEAST_SCORE = 1.0


def review_list(census: np.ndarray, cohorts: np.ndarray, lengths: Sequence[float]) -> list[ReviewEntry]:
    """The home hosts whose habits are furthest above their cohorts' ceilings."""
    census = census[census["home"]]
    services, members = np.unique(census["service"], return_inverse=True)
    ceilings = cohorts["ceiling"][[cohort_of(cohorts, service, True) for service in services]][members]
    excess = np.maximum(census["habit"] - ceilings, 0)
    for row in np.flatnonzero((census["service"] == ALL_SERVICES) & excess.any(axis=1)):
        _, bits, _, peers, _ = to_plain(census["habit"][row])
        if has_swarm_shape(bits, peers):
            excess[row] = np.maximum(census["habit"][row] - np.maximum(ceilings[row], SWARM), 0)
    excess[:, REGULARITY] = 0  # every network has its pollers
    scores = np.linalg.norm(excess, axis=1)
    entries: dict[str, ReviewEntry] = {}
    for row in np.argsort(-scores, kind="stable"):
        if scores[row] < _LEAST_SCORE or len(entries) == _MOST_ENTRIES:
            break
        host, service = (
            address_text(census["host_hi"][row], census["host_lo"][row]),
            int(census["service"][row]),
        )
        host_view = service == ALL_SERVICES
        inside = not host_view and bool(service & INSIDE)
        level = leading_level(excess[row], host_view)
        value = to_plain(census["habit"][row], inside)
        deed = Deed(level, service, lengths[not host_view], value)
        did = sentence(deed, None, to_plain(ceilings[row], inside), built_in(ceilings[row], service)[level])
        entries.setdefault(
            host, ReviewEntry(host=host, score=round(float(scores[row]), 2), text=f"{host} {did}")
        )
    return list(entries.values())
