"""Hands the lists to an engine in this process, and keeps the last good ones in its state folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from detector.config.indicators import IndicatorSettings
from detector.disk import make_folder, write_durably
from detector.records.indicators import SourceStatus
from stream_features.errors import UserError

if TYPE_CHECKING:
    from detector.signals.indicators.matching import Indicators

_SUFFIX = ".list"


class Watching(Protocol):
    def watch(self, indicators: "Indicators") -> None: ...


class Supply:
    """Enter it while holding the state's lock, and call `update` before each batch.

    With `once` each source is read one time. With no source in the settings it does and imports nothing.
    """

    def __init__(
        self,
        settings: IndicatorSettings,
        state: Path | None = None,
        once: bool = False,
        dry_run: bool = False,
    ) -> None:
        self.indicators: Indicators | None = None  # that the engine has now
        self._folder, self._dry_run, self._watcher = state and state / "indicators", dry_run, None
        if settings:
            from detector.indicators.watcher import Watcher

            paths = self._folder.glob(f"*{_SUFFIX}") if self._folder else ()
            self._watcher = Watcher(settings, {path.stem: path.read_bytes() for path in paths}, once)

    def start(self) -> None:
        if self._watcher:
            self._watcher.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    def update(self, engine: Watching) -> list[str]:
        """Gives the engine the lists if they have changed. Returns what the user should hear of."""
        if not self._watcher:
            return []
        if indicators := self._watcher.changed():
            engine.watch(indicators)
            self.indicators = indicators
        if self._folder and not self._dry_run and self._watcher.has_unsaved:
            _save(self._folder, self._watcher.unsaved(), self._watcher.keys)
        return self._watcher.notes()

    def statuses(self) -> list[SourceStatus]:
        return self._watcher.statuses() if self._watcher else []


def _save(folder: Path, lists: dict[str, bytes], in_use: list[str]) -> None:
    try:
        make_folder(folder, shared_like_parent=True)
        for key, content in lists.items():
            write_durably(draft := folder / f"{key}.new", content)
            draft.replace(draft.with_suffix(_SUFFIX))
        for path in folder.glob(f"*{_SUFFIX}"):
            if path.stem not in in_use:
                path.unlink()
    except OSError as error:
        raise UserError(f"cannot keep the indicators in {folder}: {error.strerror}") from None
