import re
from pathlib import Path

from detector.config import load_settings
from detector.config.kafka import KafkaSettings, SaslSettings, TlsSettings
from detector.kafka.client.topics import needs

DOCS = (Path(__file__).parents[2] / "docs" / "kafka.md").read_text()


def test_no_setting_or_topic_is_undocumented():
    names = {*KafkaSettings.model_fields} - {"tls", "sasl"}
    names |= {f"tls.{key}" for key in TlsSettings.model_fields}
    names |= {f"sasl.{key}" for key in SaslSettings.model_fields}
    names |= {need.name.removeprefix("rhowatch.") for need in needs(load_settings())}
    assert {name for name in names if f"`{name}`" not in DOCS} == set()


def test_the_example_is_not_refused(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL)
    (tmp_path / "settings.toml").write_text(text)
    assert load_settings(tmp_path / "settings.toml").kafka.tls.wanted
