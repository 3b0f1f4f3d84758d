"""The stories of the incidents in the store."""

import sqlite3

from msgspec import json

from detector.incidents.stories.telling import Chapter, chapter_of, is_story, tell
from detector.records.incident import Incident
from detector.records.story import Story, founder_of

_MOST_KEPT = 1000
_CHAPTER = json.Decoder(Chapter)


class StoryTable:
    """A story is told anew from its incidents' chapters when one has changed, and someone asks."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._told: dict[str, Story | None] = {}

    def write(self, number: int, incident: Incident) -> None:
        old = self._db.execute("SELECT story, record FROM chapters WHERE number = ?", [number]).fetchone()
        new = (incident.story, json.encode(chapter_of(incident))) if incident.story else None
        if new == old:  # a source repeats itself after a restart
            return
        for story, _ in filter(None, (old, new)):
            self._told.pop(story, None)
        if new:
            self._db.execute("REPLACE INTO chapters VALUES (?, ?, ?)", [number, *new])
        else:
            self._db.execute("DELETE FROM chapters WHERE number = ?", [number])

    def forget(self) -> None:
        """Incidents have been deleted."""
        self._told.clear()

    def get(self, id: str) -> Story | None:
        if id not in self._told:
            if len(self._told) >= _MOST_KEPT:
                self.forget()
            rows = self._db.execute("SELECT record FROM chapters WHERE story = ?", [id])
            chapters = [_CHAPTER.decode(record) for (record,) in rows]
            self._told[id] = tell(id, chapters) if is_story(chapters) else None
        return self._told[id]

    def find(self, id: str) -> Story | None:
        """Or the one that it has merged into."""
        merged = self._db.execute("SELECT story FROM incidents WHERE id = ?", [founder_of(id)]).fetchone()
        return self.get(id) or (self.get(merged[0]) if merged and merged[0] else None)
