"""One settings model. Flags override RHOWATCH_* variables, which override the TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from detector.config.console import ConsoleSettings
from detector.config.detection import DetectionSettings
from detector.config.feed import FeedSettings
from detector.config.history import HistorySettings
from detector.config.indicators import IndicatorSettings
from detector.config.inputs import InputSettings
from detector.config.kafka import KafkaSettings
from detector.config.owners import OwnerSettings
from stream_features.errors import UserError

PREFIX = "RHOWATCH_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_nested_delimiter="__", extra="forbid", hide_input_in_errors=True
    )

    detection: DetectionSettings = Field(default_factory=DetectionSettings)
    input: InputSettings = Field(default_factory=InputSettings)
    indicators: IndicatorSettings = Field(default_factory=IndicatorSettings)
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    feed: FeedSettings = Field(default_factory=FeedSettings)
    owners: OwnerSettings = Field(default_factory=OwnerSettings)
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)


def load_settings(config: Path | None = None, **flags: dict[str, Any]) -> Settings:
    """`flags` holds a dict for each section, in which None stands for a flag that was not given."""
    _refuse_unknown_variables()
    stored = _read_toml(config) if config else {}
    given = {
        section: {key: value for key, value in values.items() if value is not None}
        for section, values in flags.items()
    }

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(cls, settings_cls: Any, *_: Any, **__: Any) -> Any:
            return (
                InitSettingsSource(settings_cls, given),
                EnvSettingsSource(settings_cls),
                InitSettingsSource(settings_cls, stored),
            )

    try:
        return Layered()
    except ValidationError as error:
        raise UserError("; ".join(map(_describe, error.errors()))) from None
    except SettingsError as error:
        raise UserError(f"{error}: a list in a {PREFIX} variable is written as JSON") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"cannot read the configuration {path}: save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the configuration {path}: {error}") from None


def _refuse_unknown_variables() -> None:
    # Only names with a section are ours: Kubernetes sets RHOWATCH_PORT and the like for a service.
    for name in os.environ:
        section, nested, _ = name.upper().removeprefix(PREFIX).partition("__")
        if name.upper().startswith(PREFIX) and nested and section.lower() not in Settings.model_fields:
            raise UserError(f"unknown setting {name}")


def _describe(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown setting {key}"
    return f"setting {key}: {problem['msg'].removeprefix('Value error, ')}"
