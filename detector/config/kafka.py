"""The Kafka service."""

from detector.config.section import Section


class KafkaSettings(Section):
    pass
