"""A shard's totals on their way to the history's topic.

Writing them in every transaction would leave millions of tiny records. They gather for some seconds instead,
and the checkpoint says up to where in the shard's log they are written. A successor counts the rest again
as it replays that log.
"""

import time
from collections.abc import Iterator

from aiokafka import TopicPartition

from detector.history.tally import Tally
from detector.history.totals import Totals, encode
from detector.kafka.client.pieces import PIECE_BYTES
from detector.kafka.client.writer import Outbox
from detector.kafka.service.context import Context
from detector.kafka.service.replica import Step

_CAPACITY = 2**15
_GATHER_SECONDS = 15
_IDLE_SECONDS = 2


class Totalling:
    def __init__(self, context: Context) -> None:
        self._partition = TopicPartition(context.topics.history, 0)
        self._tally = Tally(_CAPACITY) if context.settings.history.days else None
        self._metrics = context.metrics
        self._written = 0  # the position in the log
        self._written_at = self._added_at = time.monotonic()

    def resume(self, written: int) -> None:
        self._written = written

    def add(self, step: Step) -> None:
        if self._tally is not None:
            self._tally.add(step.outcome.batch)
            self._added_at = time.monotonic()

    @property
    def is_stranded(self) -> bool:
        """Flows have stopped, so no transaction will take these totals along."""
        return bool(self._tally) and time.monotonic() - self._added_at >= _IDLE_SECONDS

    def pack(self, outbox: Outbox, position: int, replay_from: int) -> int:
        """Adds the totals up to `position` if they are due, and gives the position for the checkpoint."""
        if self._tally:
            is_old = time.monotonic() - self._written_at >= _GATHER_SECONDS
            if not (is_old or self.is_stranded or self._tally.full or self._written < replay_from):
                return self._written
            for totals in self._tally.take():
                for message in _messages(totals):
                    outbox.add(self._partition, message)
            self._metrics.totalled()
        self._written, self._written_at = position, time.monotonic()
        return position


def _messages(totals: Totals) -> Iterator[bytes]:
    if len(message := encode(totals)) <= PIECE_BYTES or totals.rows.height == 1:
        yield message
    else:
        for half in totals.rows.iter_slices((totals.rows.height + 1) // 2):
            yield from _messages(totals._replace(rows=half))
