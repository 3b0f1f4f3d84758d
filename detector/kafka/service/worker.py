"""A worker: joins the group, holds the roles that it is dealt, and starts over after any failure."""

import asyncio
import gc
import logging
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aiokafka import errors

from detector import engine
from detector.config import Settings
from detector.cores import cores
from detector.history import tally
from detector.kafka.client import batches, topics
from detector.kafka.client.connection import Unreachable, describe
from detector.kafka.client.reader import Reader
from detector.kafka.service import lists
from detector.kafka.service.context import Context, unless
from detector.kafka.service.delivery import deliver
from detector.kafka.service.group import Membership, Roles
from detector.kafka.service.networks import Networks
from detector.kafka.service.reporting import report_status
from detector.kafka.service.router import route
from detector.kafka.service.scorer import Scorer
from detector.metrics import Metrics
from stream_features import formats
from stream_features.errors import UserError

log = logging.getLogger(__name__)

_PASSING = (Unreachable, errors.KafkaError, OSError)  # TimeoutError is an OSError
_DENIED = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15  # seconds


def warm_up() -> None:
    """Compiles or loads the kernels that every service needs."""
    for part in (formats, batches, engine, tally):
        part.warm_up()


class Worker:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._threads = ThreadPoolExecutor(settings.kafka.threads or min(cores(), 4))
        self._unrestored: set[int | None] | None = None  # of the roles held; None between two deals
        self._warm = False
        self._delivery: asyncio.Task[None] | None = None
        self.stopping = asyncio.Event()  # set it to drain

    @property
    def ready(self) -> bool:
        """It is in the group, and has restored whatever it was dealt."""
        return self._unrestored == set() and not self.stopping.is_set()

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        try:
            while not self.stopping.is_set():
                began = time.monotonic()
                try:
                    await self._serve()
                except Exception as error:
                    cause = _passing_cause(error)
                    pause = _FIRST_PAUSE if time.monotonic() - began > 30 else min(2 * pause, _LONGEST_PAUSE)
                    log.warning("starting over", extra={"cause": describe(cause), "pause": pause})
                    await unless(self.stopping, asyncio.sleep(pause * random.uniform(0.5, 1)))
        finally:
            if self._delivery:
                self._delivery.cancel()
                await asyncio.wait([self._delivery], timeout=5)
            self._threads.shutdown(wait=False, cancel_futures=True)

    async def _serve(self) -> None:
        """Whatever fails in here, all memory is discarded, and the group is left and joined again."""
        settings = self._settings
        async with Reader.open(settings.kafka) as reader:
            context = Context(settings, reader, self._metrics, self._threads)
            await unless(self.stopping, topics.prepare(reader, settings.kafka, topics.needs(settings)))
            if self.stopping.is_set():
                return
            if not self._warm:  # before joining: the others must not wait for our compiler
                await context.compute(warm_up)
                if settings.indicators:
                    await context.compute(lists.warm_up)
                # Records come in such numbers that the collector would keep walking the compiler's objects.
                gc.freeze()
                gc.set_threshold(50_000)
                self._warm = True
                self._delivery = asyncio.create_task(self._keep_delivering())
            async with Membership.join(settings.kafka) as membership, asyncio.TaskGroup() as tasks:
                watch = tasks.create_task(membership.watch())
                while not self.stopping.is_set():
                    if roles := await unless(self.stopping, membership.next_roles()):
                        await self._hold(context, roles)
                watch.cancel()

    async def _hold(self, context: Context, roles: Roles) -> None:
        log.info("roles dealt", extra={"router": roles.router, "shards": roles.shards})
        unrestored = self._unrestored = {*roles.shards, *([None] if roles.router else [])}
        networks = Networks(context, roles.shards)
        scorers = {number: Scorer(context, networks, number) for number in roles.shards}
        try:
            async with asyncio.TaskGroup() as helpers:
                duties = [networks.follow(), networks.report()] if scorers else []
                duties += [report_status(context, networks)] if 0 in scorers else []
                chores = [helpers.create_task(duty) for duty in duties]
                async with asyncio.TaskGroup() as holders:
                    if roles.router:
                        holders.create_task(route(context, roles.leaving, partial(unrestored.discard, None)))
                    for number, scorer in scorers.items():
                        holders.create_task(scorer.run(roles.leaving, partial(unrestored.discard, number)))
                    await unless(self.stopping, roles.leaving.wait())
                    roles.leaving.set()
                for chore in chores:
                    chore.cancel()
        except Exception:
            self._metrics.recovered()
            raise
        finally:
            self._unrestored = None
        roles.released.set()
        log.info("roles released")

    async def _keep_delivering(self) -> None:
        while True:
            try:
                return await deliver(self._settings, self._metrics)
            except Exception:
                log.exception("delivery failed, and will start again")
                await asyncio.sleep(_LONGEST_PAUSE)


def _passing_cause(error: BaseException) -> BaseException:
    """The cause, if trying again may help. Raises it otherwise."""
    causes = list(_leaves(error))
    for cause in causes:
        if isinstance(cause, _DENIED):
            raise UserError(f"{describe(cause)}: `rhowatch worker --check` lists the ACLs needed") from None
        if not isinstance(cause, _PASSING):
            raise cause
    return causes[0]


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error
