"""The process around a worker: faust's lifecycle and web server, and the signals."""

import asyncio
import logging
import signal
from typing import Any

import faust
from aiokafka.errors import KafkaError

from detector.config import Settings
from detector.kafka.client.connection import NoRepeats
from detector.kafka.service.worker import Worker
from detector.metrics import CONTENT_TYPE, Metrics
from stream_features.errors import UserError

log = logging.getLogger(__name__)


class Shell(faust.App):
    logger = logging.getLogger("faust")  # its own starts and stops are not the worker's news

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = False  # the worker has clients of its own

    async def on_first_start(self) -> None:
        """Makes no data folder: all state is in Kafka."""

    async def on_start(self) -> None:
        self.finalize()


def run(settings: Settings) -> None:
    for handler in logging.root.handlers:
        handler.addFilter(NoRepeats())
    asyncio.run(_run(settings))


async def _run(settings: Settings) -> None:
    metrics = Metrics()
    worker = Worker(settings, metrics)
    shell = _shell(settings, worker, metrics)
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_report_stray)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, _drain, worker, number)
    try:
        await shell.start()
    except OSError as error:
        address = f"{settings.kafka.http_host}:{settings.kafka.http_port}"
        raise UserError(f"cannot serve on {address} ({error.strerror}): set kafka.http_port") from None
    try:
        await worker.run()  # to its end before the shell stops, which would cancel it in the middle
    finally:
        await shell.stop()


def _report_stray(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # A discarded client fails every future that it held. The cause has been logged once already.
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


def _drain(worker: Worker, number: signal.Signals) -> None:
    log.info("draining; a second signal ends the worker at once", extra={"signal": number.name})
    worker.stopping.set()
    signal.signal(number, signal.SIG_DFL)


def _shell(settings: Settings, worker: Worker, metrics: Metrics) -> Shell:
    shell = Shell(
        settings.kafka.name,
        web_bind=settings.kafka.http_host,
        web_port=settings.kafka.http_port,
        web_router_enabled=False,
        web_tables_enabled=False,
    )

    @shell.page("/metrics")
    async def serve_metrics(view: Any, _: Any) -> Any:
        return view.bytes(metrics.render(), headers={"Content-Type": CONTENT_TYPE})

    @shell.page("/healthz")
    async def serve_health(view: Any, _: Any) -> Any:
        return view.text("alive\n")

    @shell.page("/readyz")
    async def serve_readiness(view: Any, _: Any) -> Any:
        return view.text("ready\n") if worker.ready else view.text("not ready\n", status=503)

    return shell
