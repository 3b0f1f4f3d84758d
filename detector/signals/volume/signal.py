"""The `upload` and `download` reasons."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from detector.records.incident import Reason
from detector.signals.base import Context
from detector.signals.batch import Batch
from detector.signals.density.wording import size_text
from detector.signals.finding import Finding
from detector.signals.sums.reading import Reading, listed
from detector.signals.sums.rows import EPOCHS_AN_HOUR, WARM_UP
from detector.signals.sums.signal import Summing
from detector.signals.sums.votes import COUNT, Votes
from detector.signals.volume.summing import LEVELS, UPLOAD, UPLOADS, add_flows
from stream_features.table import used_rows


class Volume(Summing):
    """It misses what stays under its limits, what is padded to look two-way, and sensors without bytes."""

    name = "volume"
    memory = 0.04
    kinds = ("upload", "download")
    weakest = 0.5

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        counts = context.known.counts.read(COUNT)
        while len(rows):
            taken, *places = add_flows(self._sums, self._state, counts, batch.records, rows)
            for place in filter(None, places):
                yield from self._tell_now(place, batch, int(rows[taken - 1]), context)
            rows = rows[taken:]

    def _end_warm_up(self, sums: np.ndarray, votes: Votes) -> None:
        super()._end_warm_up(sums, votes)
        sums["usual_hour"] *= EPOCHS_AN_HOUR / WARM_UP

    def _votes_for(self, learned: np.ndarray) -> np.ndarray:
        sums = used_rows(self._sums)[1:]
        levels = np.arange(len(LEVELS), dtype=np.uint64)
        reached = np.searchsorted(LEVELS, learned, "right") * (sums["key"] != 0) * (sums["cohort"] != 0)
        rows = np.flatnonzero(reached > sums["voted"])
        new = (sums["voted"][rows, None] <= levels) & (levels < reached[rows, None])
        sums["voted"][rows] = reached[rows]
        return (sums["cohort"][rows, None] + levels)[new]

    def _reason(self, reading: Reading) -> Reason:
        row, judged, day = reading.row, reading.judged, reading.day
        names = [peer.name for peer in reading.peers]
        is_upload = row.subject in (UPLOAD, UPLOADS)
        verb, did, way = ("send", "sent", "to") if is_upload else ("pull", "pulled", "from")
        peers = f"{names[0]} and others" if row.subject == UPLOADS and len(names) > 1 else listed(names)
        amount = f"about {size_text(judged.amount)}"  # small flows are sampled
        text = f"{did} {amount} {way} {peers}{reading.on_services()} {reading.during(judged)}"
        if day.amount > 1.1 * judged.amount:
            text += f", and {size_text(day.amount)} {reading.during(day)}"
        where = "to peers that few hosts use" if row.subject == UPLOADS else "there"
        if judged.usual:
            text += f"; it usually {verb}s at most {size_text(judged.usual)} {judged.name} {where}"
        else:
            text += f"; it usually {verb}s next to nothing {where}"
        if row.similar:
            text += f", and other hosts up to {size_text(2 * row.similar)} a day"
        elif row.subject != UPLOADS:
            text += f", and few hosts {'upload to' if is_upload else 'download from'} it"
        chart = reading.chart(f"Bytes {did} each hour", "bytes", row.hourly, round(reading.hour.usual))
        peer, total = None if row.subject == UPLOADS else names[0], round(day.amount)
        reason = reading.reason("upload" if is_upload else "download", text, chart, peer, total)
        return replace(reason, bytes_sent=total) if is_upload else replace(reason, bytes_received=total)
