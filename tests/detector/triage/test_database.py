import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from detector.triage import index
from detector.triage.database import VERSION
from detector.triage.search import Search
from detector.triage.store import Store
from stream_features.errors import UserError
from tests.detector.triage.examples import incident

RELEASED = Path(__file__).parents[2] / "stored" / "v1" / "console.sqlite"


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())


def test_the_released_format_is_migrated_and_searched_like_a_new_one(tmp_path):
    with closing(Store(Path(shutil.copy(RELEASED, tmp_path)))) as store:
        (found,) = store.every_match(Search(status="threat"))
        for words in (f"{found.samples[0].peer}/23", found.techniques[0].name, "tcp/445"):
            assert list(store.every_match(Search(q=words))) == [found]
        assert [entry.state for entry in store.audit()] == ["accepted", "accepted"]
        assert store.status().counters.flows > 0
    assert dump(tmp_path / RELEASED.name)[0] == (VERSION,)


def test_a_migration_that_fails_leaves_the_old_format_whole(tmp_path, monkeypatch):
    path = Path(shutil.copy(RELEASED, tmp_path))
    before = dump(path)
    monkeypatch.setattr(index, "columns", lambda incident: {"missing": 1})
    with pytest.raises(UserError, match="cannot open the console's database"):
        Store(path)
    assert dump(path) == before


def test_the_file_survives_a_restart_and_is_private(tmp_path):
    path = tmp_path / "new" / "console.sqlite"
    with closing(Store(path)) as store:
        store.add(incident())
    assert Store(path).incident("a1") == incident()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("change", "message"),
    [(f"user_version = {VERSION + 1}", "has format"), ("application_id = 7", "another program")],
)
def test_a_file_of_another_format_is_refused(tmp_path, change, message):
    Store(tmp_path / "db").close()
    sqlite3.connect(tmp_path / "db").execute(f"PRAGMA {change}").connection.close()
    with pytest.raises(UserError, match=message):
        Store(tmp_path / "db")


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("my notes " * 100)
    with pytest.raises(UserError, match="not a database"):
        Store(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "my notes " * 100
