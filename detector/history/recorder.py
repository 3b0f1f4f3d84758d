"""The history of a state folder. Its index is one of the folder's marks, so it commits with the state."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from detector.config.history import HistorySettings
from detector.history.files import IN_STATE, Index
from detector.history.recall import CHECKED, Check
from detector.history.search import History
from detector.history.store import Store, rows_within
from detector.history.tally import Tally
from detector.records.commands import Recall
from detector.signals.batch import Batch

Mark = Callable[[str], bytes | None]


def recall_only(state: Path, mark: Mark, indicators: pl.DataFrame) -> Recall | None:
    """As `Recorder.recall`, for a run that changes nothing."""
    return Check(indicators, mark(CHECKED)).against(History(state / IN_STATE, partial(mark, IN_STATE)))


class Recorder:
    """For the holder of the folder's lock: `add` each batch, commit `prepare()`'s marks, then `committed`.

    `add` and `prepare` raise UserError on a full disk and lose nothing, so `prepare` may be tried again.
    """

    def __init__(self, state: Path, mark: Mark, settings: HistorySettings, memory_mb: int) -> None:
        most = rows_within(memory_mb)
        self._store = Store(state / IN_STATE, settings, Index.decode(mark(IN_STATE)), most)
        self._path, self._checked, self._unsaved = state / IN_STATE, mark(CHECKED), False
        self._tally = Tally(most) if settings.days else None

    def add(self, batch: Batch) -> None:
        if self._tally is not None:
            self._tally.add(batch)
            if self._tally.full:
                self._store.add(self._tally.take_full())

    def recall(self, indicators: pl.DataFrame) -> Recall | None:
        """What the history holds of those that are new. Apply it to the engine before the next commit."""
        check = Check(indicators, self._checked)
        if check and self._tally:
            self._store.add(self._tally.take())
        command = check.against(History(self._path, self._store.index.encode))
        self._checked, self._unsaved = check.checked, self._unsaved or check.checked != self._checked
        return command

    def prepare(self) -> dict[str, bytes]:
        if self._tally is None:
            self._store.index = Index()
        else:
            self._store.add(self._tally.take())
        checked = {CHECKED: self._checked} if self._checked and self._unsaved else {}
        return {IN_STATE: self._store.prepare(), **checked}

    def committed(self) -> None:
        self._unsaved = False
        self._store.sweep()
