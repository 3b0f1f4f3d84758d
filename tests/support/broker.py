"""A real Kafka broker, and real workers on topics of their own.

from tests.support.broker import broker, service  # noqa: F401  (or list this module in pytest_plugins)

def test_something(service):
    service.send(write_records(flows).to_list())
    worker = service.start_worker()
    events = service.read_json("alerts", count=len(flows))
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from detector.config import load_settings
from detector.kafka.client.writer import Outbox
from scripts.kafka_broker import Broker, free_port
from tests.support.needs import program

RHOWATCH = (sys.executable, "-c", "from detector.cli import main; main()")
# The first tier of the JIT compiler starts faster, and is fast enough.
SMALL_JVM = ("-Xmx512m", "-XX:TieredStopAtLevel=1")
PATIENCE = 180  # seconds; generous, as the first worker may have to compile the kernels


def new_broker(folder, **options):
    program("java")
    return Broker(folder, java_options=SMALL_JVM, **options)


@contextmanager
def new_cluster(folder):
    """Three brokers, any one of which may be away."""
    brokers = [new_broker(folder / str(number)) for number in range(3)]
    shared = {
        "controller.quorum.voters": ",".join(
            f"{number}@127.0.0.1:{broker.ports['CONTROLLER']}" for number, broker in enumerate(brokers)
        ),
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
        "transaction.state.log.min.isr": 2,
        "min.insync.replicas": 2,
    }
    for number, broker in enumerate(brokers):
        broker.configure(shared | {"node.id": number})
    try:
        with ThreadPoolExecutor(3) as pool:  # none starts without the others
            list(pool.map(Broker.start, brokers))
        yield brokers
    finally:
        for broker in brokers:
            broker.stop(kill=True)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Has `.address`. Tests share it, so one that stops a broker makes its own with `new_broker`."""
    with new_broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def service(broker, tmp_path):
    with Service(broker.address, tmp_path) as made:
        yield made


def wait_until(condition, what="the condition", timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


class Worker:
    """One `rhowatch worker` process."""

    def __init__(self, config, log, command=RHOWATCH, env=None):
        self.port = free_port()
        self._log = log
        env = {**os.environ, "RHOWATCH_KAFKA__HTTP_PORT": str(self.port), **(env or {})}
        with log.open("wb") as file:
            arguments = [*command, "worker", "--config", config]
            self.process = subprocess.Popen(arguments, stdout=file, stderr=file, env=env)

    def log(self):
        return self._log.read_text()

    def get(self, path):
        """The page's text, or None unless it answers 200."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=5) as response:
                return response.read().decode()
        except OSError:
            return None

    def metric(self, name):
        """The sum of the series `rhowatch_NAME`; 0 if there is none, or no answer."""
        return sum(
            map(float, re.findall(rf"^rhowatch_{name}(?:{{.*}})? (\S+)$", self.get("/metrics") or "", re.M))
        )

    def wait_ready(self):
        def ready():
            assert self.process.poll() is None, f"the worker ended:\n{self.log()}"
            return self.get("/readyz")

        wait_until(ready, "/readyz")
        return self

    def stop(self):
        """Drains it with SIGTERM and returns its exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Service:
    """A configuration with its own topics, here called "flows", "alerts", "incidents" and "rejected"."""

    def __init__(self, address, folder, name=None):
        self.address = address
        self.name = name or f"t{uuid.uuid4().hex[:10]}"
        self.folder = folder
        self.config = folder / f"{self.name}.toml"
        self.workers = []
        self._sections = {}
        self.configure(
            detection={"shards": 2, "memory_mb": 64},
            history={"folder": folder / f"{self.name}-history"},
            kafka={
                "brokers": address,
                "name": self.name,
                "inputs": [self.topic("flows")],
                **{f"{kind}_topic": self.topic(kind) for kind in ("alerts", "incidents", "rejected")},
            },
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            print(worker.log()[-4000:])  # pytest shows it if the test failed

    def topic(self, kind):
        return f"{self.name}.{kind}"

    def configure(self, **sections):
        """Merges keys into the file `self.config`, as in `configure(feed={"alerts": "flagged"})`.

        None removes a section.
        """
        for section, values in sections.items():
            if values is None:
                del self._sections[section]
            else:
                self._sections.setdefault(section, {}).update(values)
        self.config.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in self._sections.items()))

    @property
    def settings(self):
        return load_settings(self.config)

    def start_worker(self, *, wait=True, **options):
        worker = Worker(self.config, self.folder / f"{self.name}-{len(self.workers)}.log", **options)
        self.workers.append(worker)
        return worker.wait_ready() if wait else worker

    def start_workers(self, count):
        """Returns once each holds a shard."""
        workers = [self.start_worker(wait=False) for _ in range(count)]

        def dealt():
            held = [(worker.get("/metrics") or "").count("rhowatch_hosts{") for worker in workers]
            return all(held) and sum(held) == shards and all(worker.get("/readyz") for worker in workers)

        shards = self.settings.detection.shards
        wait_until(dealt, "the shards to be dealt")
        return workers

    def run(self, *arguments, env=None):
        """Runs `rhowatch ARGUMENTS --config ...` to its end."""
        command = [*RHOWATCH, *map(str, arguments), "--config", self.config]
        env = {**os.environ, **(env or {})}
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=env)

    def admin(self, call):
        """The result of `await call(admin_client)`."""

        async def run():
            client = AIOKafkaAdminClient(bootstrap_servers=self.address)
            await client.start()
            try:
                return await call(client)
            finally:
                await client.close()

        return asyncio.run(run())

    def create(self, kind, partitions=1, configs=None):
        """Does nothing if the topic is there."""
        topic = NewTopic(self.topic(kind), partitions, 1, topic_configs=configs)
        self.admin(lambda client: client.create_topics([topic]))

    def send(self, values, kind="flows"):
        """Produces the values (bytes, text or None) to the topic's partitions in turn."""

        async def run():
            options = {"enable_idempotence": True, "max_batch_size": 2**18, "max_request_size": 2**24}
            async with AIOKafkaProducer(bootstrap_servers=self.address, **options) as producer:
                topic = self.topic(kind)
                partitions = len(await producer.partitions_for(topic))
                outbox = Outbox(producer)
                for index, value in enumerate(values):
                    value = value.encode() if isinstance(value, str) else value
                    outbox.add(TopicPartition(topic, index % partitions), value, key=b"")
                await outbox.send()

        self.create(kind)
        asyncio.run(run())

    def read(self, kind, count=0, timeout=PATIENCE, isolation="read_committed"):
        """All the records that a stock consumer sees, once there are at least `count`."""

        async def run():
            options = {"isolation_level": isolation, "auto_offset_reset": "earliest", "fetch_max_wait_ms": 50}
            deadline = time.monotonic() + timeout
            records = []
            async with AIOKafkaConsumer(bootstrap_servers=self.address, **options) as consumer:
                numbers = await consumer._client._wait_on_metadata(self.topic(kind))
                partitions = [TopicPartition(self.topic(kind), number) for number in numbers]
                consumer.assign(partitions)
                while True:
                    for batch in (await consumer.getmany(timeout_ms=50)).values():
                        records += batch
                    if len(records) >= count:
                        ends = await consumer.end_offsets(partitions)
                        if all([await consumer.position(tp) >= ends[tp] for tp in partitions]):
                            return records
                    assert time.monotonic() < deadline, f"{kind} has {len(records)} records of {count}"

        return asyncio.run(run())

    def read_json(self, kind, count=0, timeout=PATIENCE):
        return [json.loads(record.value) for record in self.read(kind, count, timeout)]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, default=str)
