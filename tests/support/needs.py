"""What a test needs from outside. A missing thing is named; in CI that is a failure."""

import os
import shutil
from pathlib import Path

import pytest


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(*names):
    """The path of the first of these programs that is installed, or that `.ci/install` has built."""
    for name in names:
        if path := shutil.which(name) or shutil.which(name, path=Path(__file__).parents[2] / ".cache/bin"):
            return path
    missing(f"the program {names[0]}")


def sample(relative):
    """A third-party file, such as "data/darpa1998.csv.gz", in the folder that RHOWATCH_SAMPLES names."""
    folder = os.environ.get("RHOWATCH_SAMPLES")
    if not folder or not (Path(folder) / relative).exists():
        missing(f"{relative} in the folder that RHOWATCH_SAMPLES names")
    return Path(folder).resolve() / relative
