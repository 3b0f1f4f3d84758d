"""Fetches Apache Kafka and runs one broker on this machine's loopback address. Needs Java 17 or newer.

python scripts/kafka_broker.py [--port 9092] [--data DIR]
"""

import argparse
import contextlib
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from jgo.maven import MavenContext

JARS = Path(__file__).with_name("kafka_jars.txt")
CACHE = Path(__file__).resolve().parents[1] / ".cache" / "kafka"

_CLUSTER_ID = "rhowatch-local-cluster"  # any 22 letters of base64
_SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "2",
    "log.cleaner.dedupe.buffer.size": str(8 * 2**20),
    "log.index.size.max.bytes": str(2**20),
    # A broker that was killed is let back in only when its old session has run out.
    "broker.session.timeout.ms": "4000",
    "broker.heartbeat.interval.ms": "500",
}


class BrokerError(Exception):
    pass


def fetch_jars() -> list[Path]:
    pinned = [line.split() for line in JARS.read_text().splitlines() if not line.startswith("#")]
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda pin: _fetch(*pin), pinned))


def _fetch(coordinates: str, sha256: str) -> Path:
    """Several processes may fetch at once: each works in its own folder, and renames a jar into place."""
    group, artifact, version = coordinates.split(":")
    jar = CACHE / f"{artifact}-{version}.jar"
    if jar.exists():
        return jar
    mirrors = {"mirror": url.rstrip("/")} if (url := os.environ.get("MAVEN_REPOSITORY")) else None
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        maven = MavenContext(repo_cache=Path(folder), remote_repos=mirrors, timeout=60)
        try:
            fetched = maven.project(group, artifact).at_version(version).artifact().resolve()
        except (OSError, RuntimeError) as error:
            raise BrokerError(
                f"cannot fetch {coordinates}: {error}; MAVEN_REPOSITORY names a mirror"
            ) from None
        if hashlib.sha256(fetched.read_bytes()).hexdigest() != sha256:
            raise BrokerError(f"{coordinates} does not have the checksum in {JARS.name}")
        return fetched.replace(jar)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Broker:
    """One node in KRaft mode. It can be stopped and started again on the same data.

    `listeners` adds to the plain one, as name -> security protocol; their ports are in `ports`.
    `plugins` are added to the class path.
    """

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        *,
        listeners: Mapping[str, str] | None = None,
        properties: Mapping[str, str] | None = None,
        format_arguments: Sequence[str] = (),
        java_options: Sequence[str] = ("-Xmx512m",),
        plugins: Sequence[Path] = (),
    ) -> None:
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.ports = {name: free_port() for name in protocols} | ({"PLAINTEXT": port} if port else {})
        self.address = f"127.0.0.1:{self.ports['PLAINTEXT']}"
        self.data = folder / "data"
        self.log = folder / "broker.log"
        self._config = folder / "server.properties"
        self._format_arguments = format_arguments
        self._java_options = java_options
        self._plugins = plugins
        self._process: subprocess.Popen[bytes] | None = None
        settings = {
            **_SINGLE_NODE,
            "log.dirs": self.data.as_posix(),
            "controller.quorum.voters": f"1@127.0.0.1:{self.ports['CONTROLLER']}",
            "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in self.ports.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            **(properties or {}),
        }
        folder.mkdir(parents=True, exist_ok=True)
        self._config.write_text("")
        self.configure(settings)

    def configure(self, properties: Mapping[str, object]) -> None:
        """Adds to its settings, or overrides them, from the next start on."""
        with self._config.open("a") as file:
            file.writelines(f"{key}={value}\n" for key, value in properties.items())

    def start(self, timeout: float = 180) -> None:
        if not (self.data / "meta.properties").exists():
            arguments = ["format", f"--cluster-id={_CLUSTER_ID}", "-c", str(self._config)]
            if self._java("kafka.tools.StorageTool", *arguments, *self._format_arguments).wait():
                raise self._failure("could not format its folder")
        self._process = self._java("kafka.Kafka", str(self._config))
        deadline = time.monotonic() + timeout
        while "Kafka Server started" not in self.log.read_text(errors="replace"):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise self._failure("did not start")
            time.sleep(0.1)

    def stop(self, *, kill: bool = False) -> None:
        if self._process:
            self._process.kill() if kill else self._process.terminate()
            self._process.wait()
            self._process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(kill=True)

    def _java(self, main: str, *arguments: str) -> subprocess.Popen[bytes]:
        java = shutil.which("java")
        if not java:
            raise BrokerError("Kafka needs Java 17 or newer, and there is no `java` on the PATH")
        options = [
            *self._java_options,
            "-XX:+UseSerialGC",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
        ]
        classpath = os.pathsep.join(map(str, [*fetch_jars(), *self._plugins]))
        with self.log.open("wb") as log:
            command = [java, *options, "-cp", classpath, main, *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def _failure(self, what: str) -> BrokerError:
        return BrokerError(f"the broker {what}:\n{self.log.read_text(errors='replace')[-3000:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs one Apache Kafka broker on the loopback address.")
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data", type=Path, help="keep the topics here; without it they are discarded")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        broker = Broker(options.data or Path(scratch), options.port)
        try:
            broker.start()
            print(f"Kafka is listening on {broker.address}. Ctrl-C stops it.", flush=True)
            signal.pause()
        except BrokerError as error:
            sys.exit(str(error))
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
