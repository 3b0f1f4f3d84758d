"""The settings of whatever acts on a state folder or on a Kafka service."""

from pathlib import Path

from detector.config import Settings, load_settings
from stream_features.errors import UserError


def source_settings(state: Path | None, brokers: str | None, config: Path | None) -> Settings:
    if state and brokers:
        raise UserError("give --state or --brokers, not both")
    settings = load_settings(config, kafka={"brokers": brokers})
    # A forgotten --state must not act on whatever service listens at the default address.
    if not state and "brokers" not in settings.kafka.model_fields_set:
        raise UserError(
            "name a state folder with --state, or a Kafka service with --brokers or kafka.brokers"
        )
    return settings
