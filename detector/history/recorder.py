"""The history of a state folder. Its index is one of the folder's marks, so it commits with the state."""

from collections.abc import Callable
from pathlib import Path

from detector.config.history import HistorySettings
from detector.history.files import IN_STATE, Index
from detector.history.store import PART_ROWS, Store
from detector.history.tally import Tally
from detector.signals.batch import Batch


class Recorder:
    """For the holder of the folder's lock: `add` each batch, commit `prepare()`'s marks, then `committed`.

    `add` and `prepare` raise UserError on a full disk and lose nothing, so `prepare` may be tried again.
    """

    def __init__(self, state: Path, mark: Callable[[str], bytes | None], settings: HistorySettings) -> None:
        self._store = Store(state / IN_STATE, settings, Index.decode(mark(IN_STATE)))
        self._tally = Tally(PART_ROWS) if settings.days else None

    def add(self, batch: Batch) -> None:
        if self._tally is not None:
            self._tally.add(batch)
            if self._tally.full:
                self._store.add(self._tally.take_full())

    def prepare(self) -> dict[str, bytes]:
        if self._tally is None:
            self._store.index = Index()
        else:
            self._store.add(self._tally.take())
        return {IN_STATE: self._store.prepare()}

    def committed(self) -> None:
        self._store.sweep()
