"""Runs a broker, a worker and a simulated office on this machine, and prints the incidents as they come.

python -m scripts.kafka_demo [--live]
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from pathlib import Path

from detector.cli.stopping import interrupt_on_sigterm
from detector.config import load_settings
from detector.kafka.tools import link
from detector.records.incident import Change, Incident
from detector.records.status import EngineStatus
from scripts.kafka_broker import Broker, BrokerError, free_port
from stream_features.errors import UserError

RHOWATCH = (sys.executable, "-c", "from detector.cli import main; main()")
CAUGHT_UP = 1000  # messages of lag; live traffic never lets it stay at none

Running = tuple[subprocess.Popen[bytes], Path]  # with its log


@contextmanager
def rhowatch(folder: Path, *arguments: str, **env: str) -> Iterator[Running]:
    print("$ rhowatch", *arguments, flush=True)
    log = folder / f"{arguments[0]}.log"
    with log.open("wb") as file:
        process = subprocess.Popen([*RHOWATCH, *arguments], stdout=file, stderr=file, env=os.environ | env)
    try:
        yield process, log
    finally:
        process.kill()  # the broker's data is about to go too
        process.wait()


async def print_incidents(brokers: str, live: bool) -> None:
    revisions: dict[str, int] = {}
    async with aclosing(follow_when_there(brokers)) as items:
        async for item in items:
            if isinstance(item, Incident) and revisions.get(item.id, 0) < item.revision:
                revisions[item.id] = item.revision
                state, story = (
                    f"{item.status:6} {item.severity:8}",
                    f" [story {item.story}]" * bool(item.story),
                )
                print(f"{item.last_seen:%H:%M} {state} {item.summary}{story}", flush=True)
            elif isinstance(item, EngineStatus) and not live and caught_up(item):
                print(f"{item.counters.flows:,} flows, {len(revisions)} incidents. --live keeps it running.")
                return


async def follow_when_there(brokers: str) -> AsyncGenerator[object, None]:
    while True:
        with suppress(UserError):  # until the worker has made its topics
            async for written in link.follow(load_settings(kafka={"brokers": brokers})):
                if written:
                    yield written.record.incident if isinstance(written.record, Change) else written.record
        await asyncio.sleep(0.5)


def caught_up(status: EngineStatus) -> bool:
    return not status.baseline.learning and (status.lag or 0) < CAUGHT_UP


async def watch(brokers: str, live: bool, processes: list[Running]) -> None:
    printing = asyncio.create_task(print_incidents(brokers, live))
    while not printing.done():
        for process, log in processes:
            if process.poll() is not None:
                sys.exit(f"{log.stem} ended:\n{log.read_text()}")
        await asyncio.wait([printing], timeout=0.5)
    printing.result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Runs the Kafka service on a simulated office, without Docker."
    )
    parser.add_argument("--live", action="store_true", help="go on after the history, until Ctrl-C")
    live = parser.parse_args().live
    interrupt_on_sigterm()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        print("Starting Kafka. The first run fetches it and compiles the kernels.", flush=True)
        try:
            address = stack.enter_context(Broker(folder)).address
        except BrokerError as error:
            sys.exit(str(error))
        at, port = ("--brokers", address), str(free_port())
        processes = [
            stack.enter_context(rhowatch(folder, "replay", "--demo", "--topic", "flows", *at)),
            stack.enter_context(rhowatch(folder, "worker", *at, RHOWATCH_KAFKA__HTTP_PORT=port)),
        ]
        if live:
            print(f"Metrics: http://127.0.0.1:{port}/metrics   Console: rhowatch console --brokers {address}")
        asyncio.run(watch(address, live, processes))


if __name__ == "__main__":
    main()
