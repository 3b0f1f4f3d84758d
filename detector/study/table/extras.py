"""Libraries that only some of the work needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from stream_features.errors import UserError


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Around imports: turns a missing library into a message that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{purpose} needs the `{name}` extra: pip install 'rhowatch[{name}]'") from error
