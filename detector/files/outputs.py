"""Output files that appear whole or not at all, and never in place of an input."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from detector.disk import sync_folder
from stream_features.errors import UserError

STANDARD = Path("-")


def is_stream(path: Path) -> bool:
    """Standard output, a pipe or a device: written as the run goes, and never replaced."""
    if path == STANDARD or path.parent == Path("/dev/fd") or is_stdout(path):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


def is_stdout(path: Path) -> bool:
    return path in (STANDARD, Path("/dev/stdout"))


def check_outputs(outputs: Mapping[str, Path], inputs: Iterable[Path], state: Path | None = None) -> None:
    """Refuses, before any work, outputs that would destroy an input or each other. Keys are the flags."""
    taken = {_identity(path, descriptor=0): "an input" for path in inputs}
    for flag, path in outputs.items():
        if path == Path(os.devnull):
            continue
        if path.is_dir():
            raise UserError(f"{flag} {path} is a folder; name a file")
        if state and not is_stream(path) and path.resolve().parent == state.resolve():
            raise UserError(f"{flag} {path} lies in the state folder; write it elsewhere")
        identity = _identity(path, descriptor=1)
        if identity in taken:
            raise UserError(f"{flag} {path} would overwrite {taken[identity]}")
        taken[identity] = f"the output of {flag}"


def _identity(path: Path, descriptor: int) -> object:
    """The same for every name of one file, links and redirected streams included."""
    if path == STANDARD or is_stdout(path):
        found = os.fstat(descriptor)
        # A terminal or a socket is rightly both input and output.
        return (found.st_dev, found.st_ino) if os.path.isfile(descriptor) else descriptor
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


@contextmanager
def explained(target: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # `| head` is not an error to report
        raise
    except OSError as error:
        raise UserError(f"cannot write {target}: {error.strerror or error}") from None


class PendingOutput:
    """An output under a hidden name beside its own, until it is published."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self.path: Path | None = None  # streams have no draft
        self.file: BinaryIO = sys.stdout.buffer if is_stdout(target) else self._create()

    def _create(self) -> BinaryIO:
        with self.writing():
            if is_stream(self.target):
                return self.target.open("wb")
            final = self.target.resolve()
            self.path = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.partial")
            file = self.path.open("xb")
            if final.exists():  # a file that was kept private stays so
                shutil.copymode(final, self.path)
            return file

    def writing(self) -> AbstractContextManager[None]:
        return explained(self.target)

    def write(self, content: bytes) -> None:
        with self.writing():
            self.file.write(content)
            self.file.flush()

    def publish(self) -> None:
        if self.path:
            with self.writing():
                self.file.flush()
                os.fsync(self.file.fileno())
                self.file.close()
                final = self.path.replace(self.target.resolve())
                sync_folder(final.parent)

    def __enter__(self) -> "PendingOutput":
        return self

    def __exit__(self, *_: object) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
        if not is_stdout(self.target):
            with self.writing():
                self.file.close()
