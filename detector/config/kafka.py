"""The Kafka service."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from detector.config.section import Section

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


def _addresses(text: str) -> str:
    addresses = [address.strip() for address in text.split(",") if address.strip()]
    for address in addresses or [""]:
        host, _, port = address.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise ValueError("each broker is written HOST:PORT, with commas between them")
    return ",".join(addresses)


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


class TlsSettings(Section):
    enabled: bool = False
    """Naming any file below also turns TLS on."""
    ca_file: Path | None = None
    """The authorities to trust, as PEM. Without it: the system's."""
    cert_file: Path | None = None
    """Our own certificate, for mutual TLS."""
    key_file: Path | None = None
    """Its key, unless `cert_file` holds that too."""
    key_password: SecretStr | None = None
    key_password_file: Path | None = None

    @property
    def wanted(self) -> bool:
        return bool(self.enabled or self.ca_file or self.cert_file)

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        return self


class SaslSettings(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        given = [self.mechanism, self.username, self.password or self.password_file]
        if any(given) and not all(given):
            raise ValueError("SASL needs a mechanism, a username, and a password or password_file")
        return self


class KafkaSettings(Section):
    brokers: Annotated[str, BeforeValidator(_joined), AfterValidator(_addresses)] = "localhost:9092"
    """Bootstrap servers, as HOST:PORT with commas between them."""
    tls: TlsSettings = Field(default_factory=TlsSettings)
    sasl: SaslSettings = Field(default_factory=SaslSettings)

    name: TopicName = "rhowatch"
    """The service's consumer group, and the prefix of its internal topics and transactional ids."""
    inputs: list[TopicName] = Field(default=["flows"], min_length=1)
    """The topics that hold flows."""
    alerts_topic: TopicName = "alerts"
    incidents_topic: TopicName = "incidents"
    rejected_topic: TopicName = "flows.rejected"
    start: Literal["earliest", "latest"] = "earliest"
    """Where a new service begins in its input. Afterwards it resumes from its checkpoint."""

    create_topics: bool = True
    """If false, a missing topic is an error."""
    partitions: int = Field(default=1, ge=1, le=1024)
    """Of the input and alerts topics, where the worker creates them."""
    replication: int | None = Field(default=None, ge=1)
    """Of the topics that the worker creates. Without it: 3, or all the brokers, up or down."""
    compression: Literal["zstd", "snappy", "gzip", "none"] = "snappy"
    """Of all that the worker writes. zstd about halves the bytes, for more CPU."""

    http_host: str = "127.0.0.1"
    """Where /metrics, /healthz and /readyz are served."""
    http_port: int = Field(default=6066, ge=1, le=65535)
    threads: int | None = Field(default=None, ge=1, le=256)
    """That decode and score. Without it: one for each core, up to 4."""
    commit_interval: float = Field(default=0.1, ge=0, le=10)
    """The least seconds between the router's transactions. More saves CPU and adds latency."""
    snapshot_interval: float = Field(default=300, gt=0)
    """The most seconds that a shard's changes go without a snapshot."""
    session_timeout: float = Field(default=10, ge=1, le=300)
    """Seconds of silence after which a worker's work goes to the others."""
    max_backlog: int = Field(default=500_000, ge=1)
    """The router pauses while this many routed flows wait to be scored."""

    @model_validator(mode="after")
    def _topics_differ(self) -> Self:
        names = [*self.inputs, self.alerts_topic, self.incidents_topic, self.rejected_topic]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the topic {repeated[0]} is named twice")
        return self
