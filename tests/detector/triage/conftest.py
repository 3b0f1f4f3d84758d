import os

import pytest

from tests.detector.triage.examples import new_state


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RHOWATCH_") and "__" in name]:
        monkeypatch.delenv(name)


@pytest.fixture
def state(tmp_path):
    return new_state(tmp_path / "state")
