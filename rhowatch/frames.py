"""Detection on DataFrames, with the same engine and the same results as `rhowatch detect`."""

import struct
import weakref
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from detector.config import load_settings
from detector.config.inputs import InputSettings
from detector.cores import cores
from detector.engine import Engine
from detector.files.outputs import PendingOutput
from detector.files.scoring import Scored, Scoring
from detector.incidents.stories.telling import stories_of
from detector.indicators.supply import Supply
from detector.records.hunt import HuntRow
from detector.records.incident import Incident
from detector.records.status import EngineStatus
from detector.records.story import Story
from stream_features.errors import UserError
from stream_features.formats import read_frame
from stream_features.formats.decoded import all_notes, all_skipped

_MAGIC = b"rhowatch detector, format 1\n"
_LEADS = 100
_ROWS = struct.Struct("<Q")


@dataclass(frozen=True)
class Detection:
    """Every row given is an event, or is skipped or rejected, or waits for the rest of its flow.

    An `id` is the row's number, from 0.
    """

    events: pl.DataFrame
    incidents: list[Incident]
    rejected: pl.DataFrame  # id, reason, detail
    skipped: dict[str, int]  # by reason
    notes: list[str]  # what was assumed, such as the time zone
    learning: bool  # if so, nothing could be scored yet, and no incidents does not mean no attack
    hunt: list[HuntRow] = field(default_factory=list)  # from `detect` alone: the top of `Detector.hunt`
    stories: list[Story] = field(default_factory=list)  # from `detect` alone


class Detector:
    """Scores frames one after another. Where they are cut changes no result.

    `config` is a TOML settings file. Keywords are settings of its `detection` and `input` sections,
    such as `home`, `sensitivity`, `format` and `timezone`. `indicators` names more files of them, and all
    lists are read again as they change. Use one detector from one thread at a time.
    """

    _reads_lists_once = False

    def __init__(self, config: str | Path | None = None, **settings: Any) -> None:
        if isinstance(settings.get("home"), str):
            settings["home"] = [settings["home"]]
        lists = settings.pop("indicators", None) or []
        reading = {key: settings.pop(key) for key in InputSettings.model_fields if key in settings}
        loaded = load_settings(Path(config) if config else None, detection=settings, input=reading)
        self._detection = loaded.detection
        self._options = loaded.input.options()
        self._mmdb = loaded.owners.mmdb
        self._scoring = Scoring(Engine(self._detection, cores()), mmdb=self._mmdb)
        self._rows, self._date_orders = 0, set[str]()
        loaded.indicators.files += map(Path, [lists] if isinstance(lists, str | Path) else lists)
        self._supply = Supply(loaded.indicators, once=self._reads_lists_once)
        weakref.finalize(self, self._supply.close)
        self._supply.start()

    def process(self, frame: Any) -> Detection:
        """Takes a polars or pandas DataFrame. The incidents are those that opened, closed or got worse."""
        if not hasattr(frame, "shape"):
            raise UserError(f"expected a polars or pandas DataFrame, not {type(frame).__name__}")
        notes, parts = [self._supply.update(self._scoring.engine)], []
        for batch in read_frame(frame, self._options, self._rows, self._date_orders):
            parts.append(self._scoring.score(batch))
            notes.append(batch.notes)
        self._rows += len(frame)
        return self._detection_of(parts, notes)

    def flush(self) -> Detection:
        """Ends the flows that wait for more records. Call it after the last frame of one-way input."""
        notes = self._supply.update(self._scoring.engine)
        return self._detection_of([self._scoring.flush()], [notes])

    def _detection_of(self, parts: list[Scored], notes: list[list[str]]) -> Detection:
        return Detection(
            events=pl.concat(part.events for part in parts),
            incidents=[incident for part in parts for incident in part.incidents],
            rejected=pl.concat(part.rejected for part in parts),
            skipped=all_skipped(part.skipped for part in parts),
            notes=all_notes(notes),
            learning=self._scoring.engine.learning,
        )

    def incidents(self) -> list[Incident]:
        """All so far, as they stand now, worst first."""
        return self._scoring.incidents()

    def stories(self) -> list[Story]:
        """Those of `incidents` that belong together, worst first."""
        return stories_of(self.incidents())

    def hunt(self, limit: int | None = None) -> list[HuntRow]:
        """The links to outside peers, those most like a controller's first."""
        return list(self._scoring.engine.hunt(limit))

    def status(self) -> EngineStatus:
        """Learning progress, the review list and the counts."""
        return self._scoring.status()

    def save(self, path: str | Path) -> None:
        with PendingOutput(Path(path)) as draft, draft.writing():
            draft.write(_MAGIC + _ROWS.pack(self._rows))
            self._scoring.engine.save(draft.file)
            draft.publish()

    @classmethod
    def load(cls, path: str | Path, config: str | Path | None = None, **settings: Any) -> Self:
        """Goes on where the saved detector stopped. Settings are not saved: give them again."""
        detector = cls(config, **settings)
        with open(path, "rb") as file:
            magic, rows = file.read(len(_MAGIC)), file.read(_ROWS.size)
            if magic != _MAGIC or len(rows) != _ROWS.size:
                raise UserError(f"{path} was not saved by this version of rhowatch.Detector")
            (detector._rows,) = _ROWS.unpack(rows)
            detector._scoring = Scoring(Engine.load(file, detector._detection, cores()), mmdb=detector._mmdb)
        return detector


class _OneCall(Detector):
    _reads_lists_once = True


def detect(frame: Any, config: str | Path | None = None, **settings: Any) -> Detection:
    """Scores a polars or pandas DataFrame of flows, in its order. The incidents are final, worst first."""
    detector = _OneCall(config, **settings)
    detector._scoring.engine.be_brief()
    result = detector.process(frame)
    if detector._scoring.engine.waiting:
        rest = detector.flush()
        result = replace(result, events=pl.concat([result.events, rest.events]), learning=rest.learning)
    detector._scoring.account.require_flows()
    notes = [*result.notes, *detector._scoring.engine.doubts()]
    incidents = detector.incidents()
    return replace(
        result, incidents=incidents, stories=stories_of(incidents), hunt=detector.hunt(_LEADS), notes=notes
    )
