"""What input may be. Anything past a limit is rejected, with the limit as the reason."""

from datetime import UTC, datetime
from typing import Any

from stream_features.flows import SECOND

MAX_MESSAGE_BYTES = 1 << 20
MAX_RECORD_BYTES = 256 << 10
MAX_NESTING = 32
MAX_TEXT_BYTES = 256
MAX_NAME_BYTES = 253
MAX_ANSWERS = 64  # the further addresses of one lookup are passed over
MAX_TTL = 7 * 86400  # seconds; a longer one counts as this
MAX_FLOW_BYTES = 10**15
MAX_ARCHIVE_FILES = 100_000
FIRST_YEAR, LAST_YEAR = 1970, 2080

EARLIEST = 1  # a clock that was never set starts in 1970, but 0 is how sensors write no time at all
LATEST = int(datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC).timestamp()) * SECOND - 1


def most_unpacked(size: int) -> int:
    """How many bytes an archive of this size may unpack to. Logs shrink to a tenth, or a fiftieth."""
    return (16 << 20) + 200 * size


def most_records(size: Any) -> Any:
    """How many records a message or line of this size may hold. Thousands of scraps are one fault."""
    return 8 + size // 32
