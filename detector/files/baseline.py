"""Shows, exports and rebases what was learned in a state folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from detector.config import Settings
from detector.files.state import StateFolder
from detector.records.commands import Rebase
from detector.records.hunt import HuntRow
from detector.records.status import EngineStatus
from stream_features.errors import UserError

if TYPE_CHECKING:
    from detector.engine import Engine


class FolderBaseline:
    def __init__(self, path: Path, settings: Settings) -> None:
        self._folder = StateFolder(path)
        self._settings = settings

    def status(self) -> EngineStatus:
        return self._folder.status() or self._refuse_empty()

    def export(self) -> bytes:
        return self._engine().export()

    def hunt(self, limit: int | None) -> Iterator[HuntRow]:
        return self._engine().hunt(limit)

    def send(self, command: Rebase) -> str:
        """Says when the command takes effect."""
        if command.action != "import":  # only an import may start a state: otherwise the path is a typo
            self.status()
        self._folder.send(command, self._settings.detection)
        if any(waiting.id == command.id for waiting in self._folder.pending()):
            return "A run is using the state. If it follows, it applies this now; if not, the next run will."
        return "Done."

    def _engine(self) -> "Engine":
        with self._folder.open(self._folder.detection() or self._refuse_empty(), lock=False) as session:
            return session.engine

    def _refuse_empty(self) -> NoReturn:
        raise UserError(f"there is no state in {self._folder.path}; `rhowatch detect --state` makes one")
