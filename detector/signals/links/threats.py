"""The peers that analysts have called a controller."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from detector.records.incident import Reason
from stream_features.domains import is_popular, name_facts
from stream_features.networks import network_bits


class Threats:
    """By domain where there is one, as its address may serve others too. A popular domain is only cover."""

    def __init__(self, reasons: Sequence[Reason]) -> None:
        reasons = [reason for reason in reasons if reason.view == "link"]
        self._addresses = {network_bits(r.peer)[:2] for r in reasons if r.peer and not r.peer_name}
        self._owners = np.zeros(0, np.uint64)
        if domains := [reason.domain for reason in reasons if reason.domain]:
            self._owners = name_facts(pl.Series(domains))["name"]

    def __bool__(self) -> bool:
        return bool(self._addresses) or len(self._owners) > 0

    def mark(self, links: np.ndarray) -> None:
        """Those that this changes are scored anew with their next flow."""
        hostile = np.isin(links["owner"], self._owners) & ~is_popular(links["standing"])
        lows = np.array([low for _, low in self._addresses], np.uint64)
        for row in np.flatnonzero(np.isin(links["peer_lo"], lows)):
            hostile[row] |= (int(links["peer_hi"][row]), int(links["peer_lo"][row])) in self._addresses
        links["due_at"][hostile != links["hostile"]], links["hostile"] = 0, hostile
