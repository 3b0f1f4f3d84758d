"""Whether the cluster can run transactions and groups. Where it cannot, aiokafka retries without a word."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from aiokafka import AIOKafkaClient, errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.transaction import InitProducerIdRequest

from detector.config.kafka import KafkaSettings
from detector.kafka.client.configs import broker_configs
from detector.kafka.client.connection import Unreachable
from detector.kafka.client.writer import TRANSACTION_TIMEOUT
from stream_features.errors import UserError

PATIENCE = 20  # seconds; a new cluster makes its own topics when it is first asked
_DENIED = errors.TransactionalIdAuthorizationFailed, errors.GroupAuthorizationFailedError
_UNSUPPORTED = (
    errors.IncompatibleBrokerVersion,
    errors.UnsupportedVersionError,
    errors.UnsupportedForMessageFormatError,
    NotImplementedError,
)


async def require_coordinators(client: AIOKafkaClient, kafka: KafkaSettings) -> None:
    """Uses a transactional id that no role has, so it fences nobody."""
    await _require(
        client,
        "transactions",
        partial(_open_transactional_id, client, f"{kafka.name}.check"),
        ["transaction.state.log.replication.factor", "transaction.state.log.min.isr"],
    )
    await _require(
        client,
        "consumer groups",
        partial(client.coordinator_lookup, CoordinationType.GROUP, kafka.name),
        ["offsets.topic.replication.factor"],
    )


async def _open_transactional_id(client: AIOKafkaClient, name: str) -> None:
    coordinator = await client.coordinator_lookup(CoordinationType.TRANSACTION, name)
    response = await client.send(coordinator, InitProducerIdRequest(name, TRANSACTION_TIMEOUT * 1000))
    if response.error_code:
        raise errors.for_code(response.error_code)()


async def _require(
    client: AIOKafkaClient, what: str, attempt: Callable[[], Awaitable[object]], keys: list[str]
) -> None:
    """`keys` are the brokers' settings that say how many of them it takes."""
    cannot, cause = f"the cluster cannot run {what}", "no answer"
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE):
            while True:
                try:
                    await attempt()
                    return
                except _DENIED:
                    raise UserError(
                        f"not allowed to use {what}: `rhowatch worker --check` lists the ACLs"
                    ) from None
                except _UNSUPPORTED:
                    raise UserError(f"{cannot}: its brokers do not support them") from None
                except errors.InvalidTransactionTimeout:
                    raise UserError(
                        f"{cannot} of {TRANSACTION_TIMEOUT} seconds:"
                        f" it needs transaction.max.timeout.ms={TRANSACTION_TIMEOUT * 1000} or more"
                    ) from None
                except errors.KafkaError as error:
                    cause = type(error).__name__
                await asyncio.sleep(0.1)
    await client.force_metadata_update()
    values, up = await broker_configs(client, keys), len(client.cluster.brokers())
    wanted = " and ".join(f"{key}={values[key]}" if key in values else key for key in keys)
    raise Unreachable(f"{cannot} ({cause}). Brokers up: {up}. They must be enough for {wanted}")
