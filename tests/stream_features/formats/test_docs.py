import re
from dataclasses import fields
from pathlib import Path

from detector.config import load_settings
from detector.config.inputs import SourceSettings
from stream_features.formats import NAMES, REASONS, RECORD_SCHEMA, SKIPS, ReadOptions
from stream_features.formats.catalog import candidates
from stream_features.formats.declaration import FIELDS
from tests.support.reading import decode

DOCS = (Path(__file__).parents[3] / "docs" / "formats.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)


def test_no_name_is_undocumented():
    assert list(SourceSettings.model_fields) == [field.name for field in fields(ReadOptions)]
    names = {*NAMES, *REASONS, *SKIPS, *FIELDS, *RECORD_SCHEMA["properties"], *SourceSettings.model_fields}
    assert {name for name in names if f"`{name}`" not in DOCS} == set()


def test_the_examples_are_not_refused(tmp_path):
    assert decode(*blocks("json")).flows["port"].to_list() == [443]
    for text in blocks("toml"):
        (tmp_path / "settings.toml").write_text(text)
        options = load_settings(tmp_path / "settings.toml").input.options("branch-netflow")
        assert len(candidates(options)) == 1
