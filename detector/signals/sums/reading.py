"""A sum's row in plain figures, for a reason."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from detector.records.incident import Chart, Count, Reason
from detector.records.times import to_datetime
from detector.signals.base import DAY, EPOCH
from detector.signals.ranges import peer_networks
from detector.signals.sums.rows import EPOCHS_AN_HOUR, HOUR, usual_day
from stream_features.flows import SECOND
from stream_features.networks import address_text
from stream_features.services import INSIDE, service_text, split_service


class Window(NamedTuple):
    name: str
    length: int
    amount: float
    flows: int
    began: int
    usual: float


class Reading:
    def __init__(self, row: Any, state: Any) -> None:
        self.row = row
        # The hour's sum holds the present epoch besides a whole hour, so up to 65 minutes.
        hour_began = max(int(row.hour_began), int(row.last_seen) - HOUR - int(row.clock) % EPOCH)
        day_began = max(int(row.day_began), int(row.last_seen) - DAY)
        hour_flows, day_flows = int(row.recent_flows.sum()), int(row.hourly_flows.sum())
        self.hour = Window("an hour", HOUR, float(row.hour), hour_flows, hour_began, float(row.usual_hour))
        self.day = Window("a day", DAY, float(row.day), day_flows, day_began, float(usual_day(row, state)))
        self.judged = self.day if row.by_day else self.hour

        peers, services = Counter[str](), Counter[int]()
        fields = (row.peer_epoch, row.peer_hi, row.peer_lo, row.peer_service, row.peer_flows)
        slots = zip(*(field.tolist() for field in fields), strict=True)
        for epoch, hi, lo, service, flows in sorted(slots, reverse=True):
            if epoch and row.epoch - epoch < 24 * EPOCHS_AN_HOUR:
                # A slot counts for as long as its peer stays, and a finding only for a day.
                peers[address_text(hi, lo)] = min(flows, day_flows)
                services[service] += min(flows, day_flows)
        self.peers = [Count(name=name, flows=flows) for name, flows in peers.most_common()]
        self.service = int(row.service) if 2 * row.lead >= row.day else None
        self.services = services.most_common()
        self.has_all_peers = len(self.peers) < len(row.peer_epoch)
        self.has_several_services = float(row.lead) < 0.999 * float(row.day)

    def on_services(self) -> str:
        """Such as " on tcp/445 and tcp/3389"."""
        services = [self.service] if self.service is not None else [service for service, _ in self.services]
        names = [name for name in map(service_text, services) if name]
        has_others = self.service is not None and self.has_several_services
        return f"{' mostly' * has_others} on {listed(names)}" if names else ""

    def during(self, window: Window) -> str:
        minutes = round((int(self.row.last_seen) - window.began) / (60 * SECOND))
        return f"in {minutes / 60:.0f} h" if minutes >= 120 else f"in {max(minutes, 1)} min"

    def reason(self, kind: str, text: str, chart: Chart, peer: str | None, amount: float) -> Reason:
        row, names = self.row, [peer.name for peer in self.peers]
        if not self.has_all_peers:
            names = list(map(str, peer_networks(row)))
        proto, port = (None, None) if self.service is None else split_service(self.service)
        return Reason(
            kind=kind,
            text=text,
            view="sum",
            window=self.judged.length / SECOND,
            proto=proto,
            port=port,
            inside=bool(row.service & INSIDE),
            share=1.0,
            chart=chart,
            peer=peer,
            peer_ranges=[] if names == [peer] else names,
            flows=self.day.flows,
            amount=float(amount),
        )

    def chart(self, title: str, unit: str, hours: np.ndarray, usual: float) -> Chart:
        """`hours` has the newest first. Those before the signal began are left out."""
        values = hours[: self.row.epoch // EPOCHS_AN_HOUR + 1][::-1].astype(float).round().tolist()
        start = int(self.row.last_seen) // EPOCH * EPOCH - int(self.row.epoch) % EPOCHS_AN_HOUR * EPOCH
        return Chart(
            title=title,
            unit=unit,
            start=to_datetime(start - (len(values) - 1) * HOUR),
            step=HOUR / SECOND,
            values=values,
            usual=float(usual) or None,
        )


def listed(names: list[str], count: int = 0) -> str:
    """Up to four names, of `count` in all.

    >>> listed(["a", "b"]), listed(["a", "b", "c", "d", "e"], 9)
    ('a and b', 'a, b, c and 6 more')
    """
    if (count := max(count, len(names))) > min(len(names), 4):
        names = [*names[:3], f"{count - len(names[:3]):,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
