import os
import stat
from pathlib import Path

import pytest

from detector.files.outputs import PendingOutput, check_outputs
from stream_features.errors import UserError


@pytest.fixture
def capture(tmp_path):
    path = tmp_path / "conn.json"
    path.write_text("flows")
    return path


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_not_overwritten_under_another_name(capture, link):
    link(capture, alias := capture.with_name("alias.json"))
    with pytest.raises(UserError, match=r"--events .* would overwrite an input"):
        check_outputs({"--events": alias}, [capture])


def test_outputs_do_not_overwrite_each_other(tmp_path):
    for one, other in [(tmp_path / "a.json", tmp_path / "x/../a.json"), (Path("-"), Path("/dev/stdout"))]:
        with pytest.raises(UserError, match="would overwrite the output of --events"):
            check_outputs({"--events": one, "--incidents": other}, [])


def test_an_output_cannot_land_on_the_state(tmp_path):
    with pytest.raises(UserError, match="state folder"):
        check_outputs({"the export": tmp_path / "state.db"}, [], state=tmp_path)


def test_a_failure_leaves_the_old_output_and_nothing_else(capture):
    with pytest.raises(KeyError), PendingOutput(capture) as draft:
        draft.write(b"half")
        raise KeyError
    assert capture.read_text() == "flows"
    assert list(capture.parent.iterdir()) == [capture]


def test_replacing_an_output_keeps_its_link_and_its_permissions(capture):
    capture.chmod(0o600)
    (link := capture.with_name("latest.json")).symlink_to(capture)
    with PendingOutput(link) as draft:
        draft.write(b"new")
        draft.publish()
    assert link.is_symlink()
    assert capture.read_text() == "new"
    assert stat.S_IMODE(capture.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with PendingOutput(pipe) as draft:
        draft.write(b"line\n")
        draft.publish()
    assert os.read(reader, 100) == b"line\n"
    assert pipe.is_fifo()
    os.close(reader)


def test_a_missing_folder_is_named_without_a_traceback(tmp_path):
    with pytest.raises(UserError, match=r"cannot write .*nowhere/out\.json: No such file"):
        PendingOutput(tmp_path / "nowhere/out.json")
