"""Two requests that aiokafka lacks. They tell whether a partition still holds the log that was read."""

from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    String,
)

_TEXT = CompactString("utf-8")
_TOPIC_ID = Schema(("high", Int64), ("low", Int64))
_NO_ID = 0, 0
_CONSUMER = _UNCHECKED = -1


def _list_of(**fields: Any) -> CompactArray:
    return CompactArray(*fields.items(), tagged_fields=())


class _MetadataResponseV10(Response):
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _list_of(node_id=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            _list_of(
                error_code=Int16,
                topic=_TEXT,
                topic_id=_TOPIC_ID,
                is_internal=Boolean,
                partitions=_list_of(
                    error_code=Int16,
                    partition=Int32,
                    leader=Int32,
                    leader_epoch=Int32,
                    replicas=CompactArray(Int32),
                    isr=CompactArray(Int32),
                    offline_replicas=CompactArray(Int32),
                ),
                authorized_operations=Int32,
            ),
        ),
        ("authorized_operations", Int32),
        tagged_fields=(),
    )


class _MetadataRequestV10(RequestStruct):
    API_KEY, API_VERSION = 3, 10
    RESPONSE_TYPE = _MetadataResponseV10
    SCHEMA = Schema(
        ("topics", _list_of(topic_id=_TOPIC_ID, topic=_TEXT)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class IdentityRequest(Request[MetadataRequest_v4 | _MetadataRequestV10]):
    """A topic's id and its leaders' epochs. Brokers before Kafka 2.8 answer without them."""

    API_KEY = 3

    def __init__(self, topic: str) -> None:
        self._topic = topic

    def build(self, version: type[RequestStruct]) -> RequestStruct:
        if version is MetadataRequest_v4:
            return version([self._topic], False)
        return version([(_NO_ID, self._topic)], False, False, False)


def identities(response: Response) -> dict[int, tuple[str, int]]:
    """For each partition, the topic's id or "", and the leader's epoch or -1."""
    (topic,) = response.to_object()["topics"]
    halves = topic.get("topic_id", {}).values()
    topic_id = "".join(f"{half % 2**64:016x}" for half in halves) if any(halves) else ""
    return {part["partition"]: (topic_id, part.get("leader_epoch", -1)) for part in topic["partitions"]}


class _EpochEndResponseV3(Response):
    API_KEY, API_VERSION = 23, 3
    _PARTITIONS = Array(("error_code", Int16), ("partition", Int32), ("epoch", Int32), ("end_offset", Int64))
    SCHEMA = Schema(
        ("throttle_time_ms", Int32), ("topics", Array(("topic", String()), ("partitions", _PARTITIONS)))
    )


class _EpochEndRequestV3(RequestStruct):
    API_KEY, API_VERSION = 23, 3
    RESPONSE_TYPE = _EpochEndResponseV3
    _PARTITIONS = Array(("partition", Int32), ("current_leader_epoch", Int32), ("epoch", Int32))
    SCHEMA = Schema(
        ("replica_id", Int32), ("topics", Array(("topic", String()), ("partitions", _PARTITIONS)))
    )


class EpochEndRequest(Request[_EpochEndRequestV3]):
    """OffsetForLeaderEpoch: where the records written up to a leader's epoch end in today's log."""

    API_KEY = 23

    def __init__(self, topic: str, partition: int, epoch: int) -> None:
        self._topics = [(topic, [(partition, _UNCHECKED, epoch)])]

    def build(self, version: type[RequestStruct]) -> RequestStruct:
        return version(_CONSUMER, self._topics)
