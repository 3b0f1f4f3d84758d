"""Where to read on in an input partition, which may have been made anew or cut back since it was read."""

from typing import NamedTuple

from aiokafka import TopicPartition
from msgspec.structs import replace

from detector.kafka.client.reader import Reader
from detector.kafka.service.checkpoint import Origin

MADE_ANEW = "input topic was made anew"
CUT_BACK = "input was cut back by the broker"


class Resumption(NamedTuple):
    position: int
    origin: Origin
    upset: str | None = None  # why offsets that were read now hold other messages


async def resume(reader: Reader, partition: TopicPartition, position: int, origin: Origin) -> Resumption:
    """The first offset whose message has not been read, given that all before `position` had been."""
    topic_id, _ = (await reader.identities(partition))[partition.partition]
    identified = bool(topic_id and origin.topic_id)
    anew = Resumption(0, Origin(topic_id=topic_id, generation=origin.generation + 1), MADE_ANEW)
    if identified and topic_id != origin.topic_id:
        return anew
    # What a later leader wrote is new to us, even at offsets that we have passed.
    kept = await reader.epoch_end(partition, origin.epoch) if identified else None
    if kept is None:
        kept = await reader.end(partition)
    if position <= kept:
        return Resumption(position, replace(origin, topic_id=topic_id or origin.topic_id))
    # Without ids a shorter log may be either. Reading it all loses nothing.
    return (
        Resumption(kept, replace(origin, generation=origin.generation + 1), CUT_BACK) if identified else anew
    )
