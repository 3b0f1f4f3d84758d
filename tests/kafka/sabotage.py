"""A worker whose commit protocol is broken on purpose: its output commits before its checkpoint does."""

import asyncio

from detector.cli import main
from detector.kafka.scorer import Scorer

commit = Scorer._commit


async def commit_in_two_steps(self, outbox):
    await self._writer.commit(outbox)
    await asyncio.sleep(0.3)
    await commit(self, self._writer.outbox())


if __name__ == "__main__":
    Scorer._commit = commit_in_two_steps
    main()
