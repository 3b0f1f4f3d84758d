"""What the engine says of itself, for summaries, metrics and the console."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

_MOST_SITES = 256  # a status is sent every few seconds


class ReferenceStatus(Struct, kw_only=True):
    view: str
    home: bool
    size: int
    sample: list[list[float]]  # up to 300 distinct points, for maps


class ReviewEntry(Struct, kw_only=True):
    """A home host whose habits, when learning ended, were far above its cohort's."""

    host: str
    score: float
    text: str


class BaselineStatus(Struct, kw_only=True):
    """The same for every shard in an epoch."""

    epoch: int
    version: int  # of the reference; events name it
    age: float  # seconds of traffic since that version was built
    learning: bool
    progress: float  # 0 to 1
    seconds_left: float | None  # of traffic; null while it cannot be told
    provisional: bool  # in the first day
    frozen: bool
    epsilon: float | None
    min_pts: int
    target_flag_rate: float
    flag_rate: float | None  # recent, with hosts weighted equally, as the target is
    references: list[ReferenceStatus]
    review: list[ReviewEntry]


class Counters(Struct, kw_only=True):
    """Of one shard or a sum of shards. Totals run from the state's creation."""

    flows: int = 0
    scored: int = 0  # had a ρ: the rest came while learning
    flagged: int = 0
    late: int = 0  # older than a window, so scored without entering it
    hosts: int = 0  # held now
    evicted: int = 0
    unraised: int = 0  # hosts that wait for an incident, because too many are open for the memory
    left_out: int = 0  # those, and all that stopped before they got one
    open_incidents: dict[str, int] = {}  # by severity
    sites: list[str] | None = None  # that flows have had; null if they are too many to list, or not known


def listed_sites(sites: Iterable[str]) -> list[str] | None:
    return sorted(distinct) if len(distinct := set(sites)) <= _MOST_SITES else None


def total(parts: Iterable[Counters]) -> Counters:
    numbers, open_incidents = Counter[str](), Counter[str]()
    sites: list[str] | None = []
    for part in map(asdict, parts):
        own = part.pop("sites")
        sites = None if sites is None or own is None else listed_sites([*sites, *own])
        open_incidents.update(part.pop("open_incidents"))
        numbers.update(part)
    return Counters(**numbers, open_incidents=dict(open_incidents), sites=sites)


class SensorStatus(Struct, kw_only=True):
    name: str | None
    records: int
    last_flow: datetime  # its latest start, by its own clock
    silent: float  # seconds of other sensors' traffic since that record came
    rate: float  # records a second, over the last five to ten minutes
    offset: float  # seconds that its clock is ahead of the collector's, or else of the stream's
    shift: float  # seconds that are added to its times for detection
    scattered: bool  # its times scatter against their arrival, which stands in for them
    sampling: int  # it looks at one packet in this many

    @property
    def label(self) -> str:
        return self.name or "unnamed"

    @property
    def is_silent(self) -> bool:
        return self.silent > 900

    @property
    def clock_text(self) -> str:
        if self.scattered:
            return "scattered, so times of arrival are used"
        if abs(self.offset) < 120:
            return "in step"
        error = f"{timedelta(seconds=round(abs(self.offset)))} {'ahead' if self.offset > 0 else 'behind'}"
        return f"{error}, corrected" if self.shift else error


class EngineStatus(Struct, kw_only=True):
    baseline: BaselineStatus
    counters: Counters
    sensors: list[SensorStatus] = []
    waiting: int = 0  # flows that wait for more of their records
    # Filled by the driver.
    skipped: dict[str, int] = {}
    rejected: dict[str, int] = {}
    lag: int | None = None  # messages not yet scored
    commands_taken: int = 0  # on Kafka: the offset of the first command that no router has read
