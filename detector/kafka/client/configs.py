"""Reads settings of topics and brokers. Those that we may not see are left out."""

from aiokafka import AIOKafkaClient
from aiokafka.protocol.admin import DescribeConfigsRequest

_TOPIC, _BROKER = 2, 4


async def topic_configs(
    client: AIOKafkaClient, names: list[str], keys: list[str]
) -> dict[str, dict[str, str]]:
    return await _describe(client, client.get_random_node(), [(_TOPIC, name, keys) for name in names])


async def broker_configs(client: AIOKafkaClient, keys: list[str]) -> dict[str, str]:
    """Of any one broker."""
    node = client.get_random_node()
    return (await _describe(client, node, [(_BROKER, str(node), keys)])).get(str(node), {})


async def _describe(
    client: AIOKafkaClient, node: int, resources: list[tuple[int, str, list[str]]]
) -> dict[str, dict[str, str]]:
    response = await client.send(node, DescribeConfigsRequest(resources, False))
    return {name: {key: value for key, value, *_ in entries} for _, _, _, name, entries in response.resources}
