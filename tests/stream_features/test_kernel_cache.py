"""The cache of compiled kernels, on a tiny install: a kernel that calls a function in another file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from stream_features import kernel_cache

CALLED = """
from stream_features.kernels import inner
@inner
def factor(): return {}
"""
CALLER = """
from detector.called import factor
from stream_features.kernels import kernel
@kernel
def scale(number): return number * factor()
"""
LIBRARY = """
from numba import njit, vectorize
@vectorize(cache=True)
def same(number): return number
@njit(cache=True)
def one(): return 1
"""
RUN = "from detector.caller import scale; print(scale(1), 'loaded' if scale.stats.cache_hits else 'compiled')"
# Root may write anywhere. Python itself may be closed to other users, so the compiler is loaded first.
AS_NOBODY = """
import os, numba, numba.extending
if os.getuid() == 0:
    numba.njit(lambda: 0)()
    os.setuid(65534)
"""


@pytest.fixture
def install():
    with TemporaryDirectory() as name:  # other users cannot enter pytest's folders
        root = Path(name)
        for package in ("detector", "stream_features"):
            (root / package).mkdir()
            (root / package / "__init__.py").touch()
        for module in ("kernel_cache.py", "kernels.py"):
            shutil.copy(Path(kernel_cache.__file__).with_name(module), root / "stream_features")
        (root / "detector/called.py").write_text(CALLED.format(2))
        (root / "detector/caller.py").write_text(CALLER)
        (root / "detector/library.py").write_text(LIBRARY)
        yield root


def run(install, program=RUN, **variables):
    env = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG", "PYTHON"))}
    env |= {"HOME": str(install / "no-home"), **variables}
    return subprocess.check_output(
        [sys.executable, "-B", "-c", program], cwd=install, env=env, text=True
    ).split()


def lock(install):
    for path in [install, *install.rglob("*")]:
        path.chmod(0o555)


def test_a_change_to_a_called_function_in_another_file_takes_effect(install):
    assert run(install) == ["2", "compiled"]
    (install / "detector/called.py").write_text(CALLED.format(3))
    assert run(install) == ["3", "compiled"]
    assert len(list(install.rglob("*.nbc"))) == 1  # the old machine code is gone


@pytest.mark.parametrize("named", [False, True])
def test_a_read_only_install_with_no_home_loads_what_the_installer_compiled(install, named):
    variables = {"NUMBA_CACHE_DIR": str(install / "cache")} if named else {}
    run(install, **variables)
    lock(install)
    assert run(install, AS_NOBODY + RUN, **variables) == ["2", "loaded"]


def test_it_and_its_libraries_also_run_with_nothing_compiled_that_may_be_read(install):
    """HOME is as Python expands it for a user who has no entry in the password file."""
    (install / "detector/__pycache__").mkdir()
    lock(install)
    (install / "detector/__pycache__").chmod(0)
    install.chmod(0o777)  # the working folder
    before = set(install.rglob("*"))
    assert run(
        install, f"{AS_NOBODY}{RUN}; from detector import library; print(library.one())", HOME="~"
    ) == ["2", "compiled", "1"]
    assert set(install.rglob("*")) == before
