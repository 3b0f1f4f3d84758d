"""How to reach the brokers: addresses, TLS and SASL, and what to say when that fails."""

import logging
import re
import ssl
from pathlib import Path
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest
from pydantic import SecretStr

from detector.config.kafka import KafkaSettings, TlsSettings
from stream_features.errors import UserError

REQUEST_TIMEOUT = 30  # seconds
_PROBE_TIMEOUT = 10
_REPEAT_AFTER = 10


class Unreachable(UserError):
    """No broker answered. Unlike a refusal, this may pass."""


class NoRepeats(logging.Filter):
    """While a broker is away, each of aiokafka's clients would say so many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        place = record.pathname, record.lineno
        if due := abs(record.created - self._said.get(place, 0)) >= _REPEAT_AFTER:
            self._said[place] = record.created
        return due


def connection(kafka: KafkaSettings) -> dict[str, Any]:
    """Keyword arguments for any aiokafka client. Secrets are read anew each time, so they can be rotated."""
    arguments: dict[str, Any] = {
        "bootstrap_servers": kafka.brokers,
        "client_id": kafka.name,
        "request_timeout_ms": REQUEST_TIMEOUT * 1000,
        "security_protocol": "SSL" if kafka.tls.wanted else "PLAINTEXT",
    }
    if kafka.tls.wanted:
        arguments["ssl_context"] = _tls_context(kafka.tls)
    if kafka.sasl.mechanism:
        arguments |= {
            "security_protocol": f"SASL_{arguments['security_protocol']}",
            "sasl_mechanism": kafka.sasl.mechanism,
            "sasl_plain_username": kafka.sasl.username,
            "sasl_plain_password": _secret(kafka.sasl.password, kafka.sasl.password_file),
        }
    return arguments


async def probe(kafka: KafkaSettings) -> None:
    """Returns if a broker lets us in. aiokafka's own bootstrap does not say why it failed."""
    arguments = connection(kafka) | {"request_timeout_ms": _PROBE_TIMEOUT * 1000}
    failures = []
    for host, port, _ in collect_hosts(arguments.pop("bootstrap_servers"), randomize=False):
        try:
            opened = await create_conn(host, port, **arguments)
            try:
                await opened.send(MetadataRequest([]))
                return
            finally:
                opened.close()
        except (OSError, errors.KafkaError) as error:
            failures.append(_explain(error, f"{host}:{port}", kafka))
    raise next((failure for failure in failures if not isinstance(failure, Unreachable)), failures[0])


def _explain(error: BaseException, broker: str, kafka: KafkaSettings) -> UserError:
    while error.__cause__ and isinstance(error, errors.KafkaConnectionError):
        error = error.__cause__
    match error:
        case ssl.SSLCertVerificationError():
            return UserError(f"the certificate of {broker} is not trusted: {error.verify_message}")
        case ssl.SSLError() if re.search("ALERT.*(CERTIFICATE|UNKNOWN_CA)", error.reason or ""):
            return UserError(
                f"{broker} did not accept our certificate, or wants one: check kafka.tls.cert_file"
            )
        case ssl.SSLError():
            return Unreachable(f"TLS with {broker} failed ({error.reason}): check kafka.tls")
        case errors.SaslAuthenticationFailed() | errors.AuthenticationFailedError():
            return UserError(f"{broker} refused the user name or password of {kafka.sasl.username}")
        case errors.UnsupportedSaslMechanismError() | errors.IllegalSaslStateError():
            return UserError(f"{broker} does not take SASL with {kafka.sasl.mechanism}")
        case ConnectionResetError() | EOFError() | errors.KafkaConnectionError():
            # A broker that is shutting down looks the same as one that wants TLS or SASL.
            return Unreachable(f"{broker} closed the connection: check kafka.tls and kafka.sasl")
    return Unreachable(f"cannot reach Kafka at {broker}: {str(error) or 'no answer'}")


def _tls_context(tls: TlsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as error:
        raise UserError(f"cannot read the authorities in {tls.ca_file}: {error}") from None
    if tls.cert_file:
        try:
            # Never None, on which OpenSSL would prompt for a password.
            password = _secret(tls.key_password, tls.key_password_file)
            context.load_cert_chain(tls.cert_file, tls.key_file, password)
        except OSError as error:
            raise UserError(f"cannot use {tls.cert_file} with its key and key password: {error}") from None
    return context


def _secret(value: SecretStr | None, file: Path | None) -> str:
    if not file:
        return value.get_secret_value() if value else ""
    try:
        return file.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read the secret in {file}: {type(error).__name__}") from None


def describe(error: BaseException) -> str:
    return " ".join([str(error) or type(error).__name__, *getattr(error, "__notes__", [])])
