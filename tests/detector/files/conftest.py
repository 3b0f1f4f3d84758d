import pytest

from tests.support.office_log import cli, office_lines, write_log  # noqa: F401


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "office.ndjson", office_lines())
