"""Makes flows of records, stamps them with the stream's clock, cuts them into epochs, and deals them out."""

import hashlib
import io
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.engine import formats, storage, waiting
from detector.engine.checking import check
from detector.engine.log import NAMED, SHOWN
from detector.engine.routed import NONE_REJECTED, Routed, Step
from detector.engine.storage import FixedSettings, take
from detector.records.commands import (
    Command,
    Configure,
    Rebase,
    Recall,
)
from detector.records.incident import Asset
from detector.records.status import SensorStatus
from detector.records.times import to_datetime
from detector.signals.base import EPOCH
from detector.signals.indicators.matching import Indicators, Matching
from detector.signals.naming.lateness import Lateness
from detector.signals.naming.machines import Machines
from detector.signals.targets.lookout import Lookout, Sighted
from stream_features.flows import A_TARGET, SECOND
from stream_features.packing import Packer
from stream_features.pairing import Paired, Pairing
from stream_features.pairing.passing import pair_among_others
from stream_features.pairing.tables import STATE
from stream_features.sensors import REJECTED, Sensors


class Router:
    def __init__(self, detection: DetectionSettings) -> None:
        self._detection = detection
        self._packer = Packer(detection.home)
        self._sensors = Sensors()
        self._pairing = Pairing(waiting.budget(detection))
        self._lookout = Lookout(self._packer)
        self._machines = Machines(waiting.machines_budget(detection))
        self._position = _Position()
        self._matching = Matching()
        self._lateness = Lateness()

    @property
    def waiting(self) -> int:
        """The flows that wait for more of their records."""
        return self._pairing.waiting

    @property
    def has_paired(self) -> bool:
        """Whether there is anything for `snapshot` to hold."""
        return self._pairing.is_used or self._machines.is_used

    def watch(self, indicators: Indicators) -> None:
        """From now on, rows that meet one of them are marked. Only those marks enter the log."""
        self._matching.indicators = indicators

    def route(self, records: pl.DataFrame) -> Routed:
        stamps, rejected = self._sensors.stamp(records), NONE_REJECTED
        if not (kept := stamps["clock"] != REJECTED).all():
            rejected = _rejections(records, stamps["now"], np.flatnonzero(~kept))
            records, stamps = records.filter(kept), stamps[kept]
        packed = self._pack(Paired(records, stamps))
        sighted = self._lookout.see(records, packed, stamps["sensor"])
        paired = pair_among_others(self._pairing, records, stamps, self._position.clock)
        packed["clock"] = stamps["clock"]  # which that has set for rows that are no flows
        return self._cut(paired, packed if paired.flows is records else None, sighted, rejected)

    def wait(self) -> Routed:
        """A minute has passed without a record."""
        return self._cut(self._pairing.wait())

    def flush(self) -> Routed:
        """The input has ended, and with it every flow that waits."""
        return self._cut(self._pairing.flush())

    def _cut(
        self,
        paired: Paired,
        packed: np.ndarray | None = None,
        sighted: Sighted | None = None,
        rejected: pl.DataFrame = NONE_REJECTED,
    ) -> Routed:
        flows, packed = self._lookout.tell(paired, self._pack(paired) if packed is None else packed, sighted)
        self._machines.follow(packed, flows["mac"])
        position, clocks = self._position, paired.stamps["clock"]
        if sighted:  # a report lies in the epoch of the flow before it
            clocks = np.maximum.accumulate(
                np.where(packed["about"] == A_TARGET, position.clock, packed["clock"])
            )
        steps, first = [], 0
        for end in np.flatnonzero(np.diff(clocks // EPOCH, prepend=position.clock // EPOCH)).tolist():
            steps.append(self._close(slice(first, end), int(clocks[end])))
            first = end
        steps.append(Step(position.epoch, slice(first, flows.height)))
        position.clock = int(clocks[-1]) if len(clocks) else position.clock
        shown, skipped = pl.DataFrame(list(map(flows.get_column, SHOWN))), self._pairing.take_skipped()
        if names := flows["about"].count():
            shown, skipped["name"] = shown.hstack(list(map(flows.get_column, NAMED))), names
            self._lateness.see(packed)
        shown = self._matching.marked(shown, flows, packed)
        return Routed(self._detection.shards, steps, shown, packed, rejected, skipped, flows)

    def _pack(self, paired: Paired) -> np.ndarray:
        flows, stamps, rows = paired
        packed = self._packer.pack(flows, stamps["clock"], stamps["now"])
        packed["start"] += stamps["shift"]
        if rows is not None:
            packed["interim"], packed["continued"] = rows["interim"], rows["continued"]
            packed["blur"] = rows["blur"]
            if len(again := np.flatnonzero(rows["continued"])):
                # Each byte counts once, in the first row that has it.
                told = self._packer.pack(paired.told(again), stamps["clock"][again], stamps["now"][again])
                for way in ("sent", "received"):
                    totals, headers = packed[way][again], f"{way}_headers"
                    new = np.maximum(totals - np.maximum(told[way], 0), np.minimum(totals, 0))
                    logged = totals + packed[headers][again] - np.maximum(told[way], 0) - told[headers]
                    packed[way][again], packed[headers][again] = (
                        new,
                        np.maximum(logged, 0) - np.maximum(new, 0),
                    )
        return packed

    def doubts(self) -> list[str]:
        """About the settings, from the flows since it was made or restored."""
        return self._packer.doubts() + self._matching.doubts() + self._lateness.doubts()

    def sensors(self) -> list[SensorStatus]:
        return _statuses(self._sensors, self._pairing.lags())

    def command(self, command: Command | Recall) -> Routed:
        check(command, self._detection)
        if isinstance(command, Recall):
            now = to_datetime(self._sensors.clock["now"][0])
            command = replace(self._matching.without_resolvers(command), at=now)
        nothing = slice(0, 0)
        steps = [Step(self._position.epoch, nothing, commands=(command,))]
        if isinstance(command, Rebase):
            if command.action in ("reset", "import"):
                self._lookout.forget()
            # The network stage hears of it two epochs later, so those two pass now.
            steps += [self._close(nothing, self._position.clock) for _ in range(2)]
        return Routed(self._detection.shards, steps)

    def configure(self, assets: dict[str, Asset]) -> Routed:
        """Tells the shards of a changed asset list, or of changed suppressions in the settings."""
        position, rules = self._position, [rule.model_dump() for rule in self._detection.suppress]
        digest = hashlib.sha256(msgspec.json.encode([assets, rules])).hexdigest() if assets or rules else ""
        if digest == position.configured:
            return Routed(self._detection.shards, [])
        position.configured, position.configurations = digest, position.configurations + 1
        command = Configure(id=f"configuration-{position.configurations}", assets=assets)
        return Routed(self._detection.shards, [Step(position.epoch, slice(0, 0), commands=(command,))])

    def _close(self, rows: slice, clock: int) -> Step:
        self._position.epoch += 1
        return Step(self._position.epoch - 1, rows, clock)

    def state(self, waiting_too: bool = True) -> bytes:
        """Without the waiting flows it is small, and `restore` needs a snapshot and a journal beside it."""
        sensors, file = self._sensors, io.BytesIO()
        sections: dict[str, Any] = {
            "settings": FixedSettings.of(self._detection),
            "position": self._position,
            "sensor_names": sensors.names,
            **sensors.arrays(),
            "pairing": self._pairing.store.state,
            **self._lookout.stored(),
        }
        if self._matching.resolvers[0]:
            sections["resolvers"] = self._matching.resolvers
        if lags := self._pairing.lags():  # for `input_status`, which does not open the waiting flows
            sections["lags"] = lags
        if waiting_too and self.has_paired:
            sections["waiting"] = waiting.snapshot(self._pairing, self._machines)
        storage.write(file, "router", sections.items())
        return file.getvalue()

    def snapshot(self) -> bytes:
        """Of the waiting flows and the machines. It starts the journal anew."""
        self._pairing.journal, self._machines.journal = [], []
        return waiting.snapshot(self._pairing, self._machines)

    def take_journal(self) -> list[bytes]:
        """What has happened to those since the last call."""
        steps: list[Any] = [*(self._pairing.journal or []), *(self._machines.journal or [])]
        self._pairing.journal, self._machines.journal = [], []
        return list(map(waiting.journal_entry, steps))

    @classmethod
    def restore(
        cls, state: bytes, detection: DetectionSettings, snapshot: bytes = b"", journal: Iterable[bytes] = ()
    ) -> "Router":
        sections = dict(formats.read(io.BytesIO(state), "router"))
        take(sections, "settings", FixedSettings).require(detection)
        router = cls(detection)
        router._position, router._sensors = take(sections, "position", _Position), _take_sensors(sections)
        sections.pop("lags", None)
        if "waiting" in sections:
            snapshot = take(sections, "waiting", bytes)
        if snapshot:
            router._pairing = waiting.restore(snapshot, journal, detection, router._machines)
        if "pairing" not in sections:  # version 1, in which no flow waited
            router._position.clock = int(router._sensors.clock["clock"][0])
        storage.fill(
            {
                "pairing": router._pairing.store.state,
                **router._lookout.stored(),
                "resolvers": router._matching.resolvers,
            },
            sections,
        )
        return router


def input_status(state: bytes) -> tuple[list[SensorStatus], int]:
    """The sensors in a router's state, and how many flows wait."""
    sections: dict[str, Any] = dict(formats.read(io.BytesIO(state), "router"))
    count = sections["pairing"].read(STATE)["waiting"].item() if "pairing" in sections else 0
    lags = take(sections, "lags", dict[int, int]) if "lags" in sections else {}
    return _statuses(_take_sensors(sections), lags), count


def _take_sensors(sections: dict[str, Any]) -> Sensors:
    sensors = Sensors()
    if "sensor_names" in sections:
        sensors.names = take(sections, "sensor_names", list[str | None])
    arrays = sensors.arrays()
    storage.fill(arrays, {name: sections.pop(name) for name in arrays if name in sections})
    return sensors


def _statuses(sensors: Sensors, lags: dict[int, int]) -> list[SensorStatus]:
    """A lag is the offset of a sensor whose wrong clock has shown only by its copies."""
    offsets, statuses = {sensors.names[number]: lag / SECOND for number, lag in lags.items()}, []
    for state in sensors.states():
        fields = state._asdict()
        if state.name in offsets and not state.shift:
            fields["offset"] = offsets[state.name]
        statuses.append(SensorStatus(last_flow=to_datetime(fields.pop("latest")), **fields))
    return statuses


class _Position(msgspec.Struct):
    epoch: int = 0
    clock: int = 0  # of the last flow
    configured: str = ""  # a digest of what the shards were last told
    configurations: int = 0


def _rejections(flows: pl.DataFrame, nows: np.ndarray, rows: np.ndarray) -> pl.DataFrame:
    far = pl.DataFrame(
        {"id": flows["id"][rows], "start": flows["start"][rows], "now": nows[rows], "index": rows}
    )
    start, now = (pl.col(name).cast(pl.Datetime("us")).dt.date() for name in ("start", "now"))
    return far.select(
        "id",
        reason=pl.lit("far_from_clock"),
        detail=pl.format("it starts on {}, more than a year from the stream's {}", start, now),
        index=pl.col("index").cast(pl.UInt32),
    )
