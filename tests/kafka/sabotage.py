"""A worker whose commit protocol is broken on purpose: its output commits without its checkpoint."""

from detector.cli import main
from detector.kafka.service.scorer import Scorer

commit = Scorer._commit


async def commit_apart(self, outbox):
    # Only a snapshot commits with nothing else in the outbox.
    await (self._writer.commit(outbox) if outbox._batches else commit(self, outbox))


if __name__ == "__main__":
    Scorer._commit = commit_apart
    main()
