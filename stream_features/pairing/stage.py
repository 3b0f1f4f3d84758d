"""The stage that turns batches of records into batches of flows."""

from typing import NamedTuple

import numpy as np
import polars as pl

from stream_features.flows import SCHEMA, filled
from stream_features.pairing.held import NAMING, NO_NAMES, OTHER_END, Held, names_of
from stream_features.pairing.joining import join
from stream_features.pairing.lags import SURE
from stream_features.pairing.queue import in_order
from stream_features.pairing.records import COUNTS, observers, pack
from stream_features.pairing.tables import FLOW_BYTES, FLUSH, RECORD, ROW, TICK, WAIT, new_store
from stream_features.sensors import STAMP
from stream_features.table import Table, size, used_rows

_SLACK = 4096  # rows


class Paired(NamedTuple):
    flows: pl.DataFrame  # with their totals so far
    stamps: np.ndarray  # each flow's `clock`, `now` and `shift`
    rows: np.ndarray | None = None  # each flow's ROW, unless every flow is a record as it came

    def told(self, some: np.ndarray) -> pl.DataFrame:
        """Some of the flows, with the counts that their earlier rows have told."""
        assert self.rows is not None
        counts = self.rows["told"][some]
        return self.flows[some].with_columns(
            _column(name, counts[:, place]) for place, name in enumerate(COUNTS)
        )


class Step(NamedTuple):
    """All that one call gave to the tables. Taking the same steps again makes the same state."""

    records: np.ndarray
    names: pl.DataFrame


class Pairing:
    """Records of one flow go in, in any batches, and the flow comes out once, a minute after the first.

    A flow that goes on comes out as interim rows until it ends. Whole two-way records do not wait, and
    touch no table while they all come from one place. All that is kept fits in `budget` bytes.
    """

    def __init__(self, budget: int) -> None:
        self.budget, self.store = budget, new_store(budget)
        self._held, self._held_weight = Held(), 0
        self.journal: list[Step] | None = None  # if a list, it is given every step

    @property
    def waiting(self) -> int:
        """The flows that have not gone out for the last time."""
        return self._figure("waiting")

    @property
    def is_used(self) -> bool:
        return size(self.store.known) > 0

    def lags(self) -> dict[int, int]:
        """By their numbers, the sensors whose copies of another's flows have shown their clocks to differ."""
        manners = self.store.manners
        return {
            int(number): int(manners["lag"][number])
            for number in np.flatnonzero(manners["lag_votes"] >= SURE)
        }

    def take_skipped(self) -> dict[str, int]:
        """The records that have become part of another's flow, or were copies, since the last call."""
        skipped = {"joined": self._figure("joined"), "copy": self._figure("copies")}
        self.store.state["joined"] = self.store.state["copies"] = 0
        return {reason: count for reason, count in skipped.items() if count}

    def pair(self, batch: pl.DataFrame, stamps: np.ndarray) -> Paired:
        if not batch.height or self._passes(batch, stamps):
            return Paired(batch, stamps)
        first = self._figure("serial")
        records = pack(batch, stamps, first)
        rows = self._step(Step(records, names_of(batch, records["serial"])))
        if rows["unchanged"].all():
            paired = Paired(batch if len(rows) == batch.height else batch[rows["serial"] - first], rows)
        else:
            paired = _paired(rows, self._held.take(rows["serial"]))
        self._tidy()
        return paired

    def wait(self) -> Paired:
        """Lets a minute pass without traffic."""
        return self._release(TICK)

    def flush(self) -> Paired:
        """Ends every flow that waits."""
        return self._release(FLUSH)

    def repeat(self, step: Step) -> None:
        """Takes a step of a journal again."""
        self._step(step)
        self._tidy()

    @property
    def names(self) -> pl.DataFrame:
        """The addresses and text of the waiting records."""
        return self._keep_waiting()

    @names.setter
    def names(self, names: pl.DataFrame) -> None:
        self._held.add(names)
        self._held_weight = self._figure("weight")

    def _step(self, step: Step) -> np.ndarray:
        records, state = step.records, self.store.state
        if records["kind"][0] == TICK:
            state["idle"] += WAIT
        state["serial"] = records["serial"][-1] + 1
        parts, taken = [], 0
        while taken < len(records):
            rows = np.empty(len(records) + _SLACK, ROW)
            taken, made = join(self.store, records, taken, rows)
            parts.append(rows[:made])
        rows = np.concatenate(parts) if len(parts) > 1 else parts[0]
        if state["queued"] or not rows["unchanged"].all():
            self._held.add(step.names)
            self._held_weight += int(records["weight"].sum())
        if self.journal is not None:
            self.journal.append(step if state["queued"] else Step(records, NO_NAMES))
        return rows

    def _tidy(self) -> None:
        if self._held_weight > 1.5 * self._figure("weight") + _SLACK * FLOW_BYTES:
            self._keep_waiting()

    def _keep_waiting(self) -> pl.DataFrame:
        flows, self._held_weight = used_rows(self.store.flows), self._figure("weight")
        return self._held.keep(flows["serial"][flows["ticket"] > 0])

    def parts(self, whole: bool = False) -> dict[str, Table | np.ndarray]:
        """All the state but `names`: the parts in use, or the `whole` arrays to restore them to."""
        store = self.store
        return {name: part for name, part in store._asdict().items() if name not in ("line", "span")} | {
            "sides": store.sides if whole else store.sides[: 2 * len(used_rows(store.flows))],
            "queue": store.queue if whole else in_order(store),
        }

    def _passes(self, batch: pl.DataFrame, stamps: np.ndarray) -> bool:
        """Whether the kernel would pass every record on untouched. If so, it is as though it had."""
        state = self.store.state
        if state["watch"] or state["queued"] or batch["extent"].count() or batch["one_way"].any():
            return False
        if batch["vantage"].count() and batch["file_code"].count():
            return False
        if batch["sensor"].count() or batch["vantage"].count() or state["observer"]:
            named = batch["sensor"].is_not_null().to_numpy()
            if (observers(batch, stamps["sensor"], named) != state["observer"]).any():
                return False
        if (batch["file_code"].count() or state["file"]) and (
            filled(batch["file_code"], 0) != state["file"]
        ).any():
            return False
        state["serial"] += batch.height
        state["clock"] = state["told_clock"] = stamps["clock"][-1]
        state["now"] = stamps["now"][-1]
        return True

    def _release(self, kind: int) -> Paired:
        if not self._figure("queued"):
            return Paired(SCHEMA.to_frame(), np.zeros(0, STAMP))
        record = np.zeros(1, RECORD)
        record["kind"] = kind
        for name in ("serial", "clock", "now"):
            record[name] = self._figure(name)
        rows = self._step(Step(record, NO_NAMES))
        paired = _paired(rows, self._held.take(rows["serial"]))
        self._tidy()
        return paired

    def _figure(self, name: str) -> int:
        return int(self.store.state[name][0])


def _column(name: str, values: np.ndarray, least: int = 0) -> pl.Series:
    return pl.Series(name, values.copy()).scatter(np.flatnonzero(values < least), None)


def _paired(rows: np.ndarray, named: pl.DataFrame) -> Paired:
    columns = {name: named[name] for name in NAMING}
    if rows["turned"].any():
        turned = pl.Series(rows["turned"])
        columns |= {name: named[other].zip_with(turned, named[name]) for name, other in OTHER_END.items()}
    columns |= {name: _column(name, rows["counts"][:, place]) for place, name in enumerate(COUNTS)}
    columns |= {name: _column(name, rows[name]) for name in ("start", "duration")}
    columns["outcome"] = _column("outcome", rows["outcome"], least=1)
    nothing = pl.repeat(None, len(rows), eager=True)
    flows = pl.DataFrame(
        {name: columns[name] if name in columns else nothing.cast(kind) for name, kind in SCHEMA.items()}
    )
    return Paired(flows, rows, rows)
