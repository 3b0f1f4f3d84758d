"""What verdicts teach: levels that are expected of a window, and windows that are never learned."""

from collections.abc import Sequence

import numpy as np

from detector.records.commands import Verdict
from stream_features.features import window_key
from stream_features.packing import key_of_host
from stream_features.services import ALL_SERVICES, join_service
from stream_features.table import Table, keyed, new_table, put_all

RULING = keyed(levels=("f4", 5), barred="?")


def rulings_of(verdicts: Sequence[Verdict]) -> Table:
    """By the key of the window."""
    records: dict[int, np.ndarray] = {}
    for verdict in verdicts:
        for reason in verdict.reasons:
            if not reason.levels or verdict.verdict == "acknowledged":
                continue
            if len(reason.levels) != 5 or not np.isfinite(reason.levels).all():
                raise ValueError("a reason has five finite levels")
            service = (
                ALL_SERVICES
                if reason.view == "host"
                else join_service(reason.proto, reason.port, reason.inside)
            )
            key = window_key(np.uint64(key_of_host(verdict.host, verdict.site)), np.uint32(service))
            ruling = records.setdefault(key, np.zeros(1, RULING))
            ruling["key"] = key
            if verdict.verdict == "threat":
                ruling["barred"] = True
            else:
                ruling["levels"] = np.maximum(ruling["levels"], reason.levels)
    table = new_table(RULING, len(records))
    for ruling in records.values():
        put_all(table, ruling)
    return table
