"""Which changes of an incident a receiver hears of."""

from typing import Literal

from detector.feed.alert import changed_at
from detector.records.incident import Incident


class Pager:
    """Sees every change in order. Its answers depend on the log alone, so a replay rebuilds it.

    Age is measured when a change was written, not when it is delivered: a backlog of old flows
    pages nobody, while a receiver that was down for a day still hears of everything.
    """

    def __init__(self, max_age: float) -> None:
        self._max_age = max_age
        self._told: dict[str, tuple[int, int, str, str | None]] = {}  # opening, revision, severity, story
        self._stale: set[str] = set()

    def judge(self, incident: Incident, written_at: float) -> Literal["tell", "joined", "stale", "quiet"]:
        """An incident is "stale" once. It is told after all if it goes on into the present.

        One that has only "joined" a story, or followed it into another, must page nobody.
        """
        was_told = self._told.pop(incident.id, None)
        if incident.status != "open":
            self._stale.discard(incident.id)
            return "tell" if was_told else "quiet"
        if was_told or written_at - changed_at(incident).timestamp() <= self._max_age:
            now = self._told[incident.id] = (
                incident.opening,
                incident.revision,
                incident.severity,
                incident.story,
            )
            if was_told and was_told[3] != now[3] and was_told[:3] == (now[0], now[1] - 1, now[2]):
                return "joined"
            return "quiet" if was_told and was_told[:2] == now[:2] else "tell"
        if incident.id in self._stale:
            return "quiet"
        self._stale.add(incident.id)
        return "stale"
