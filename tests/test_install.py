"""The product as users install it: away from the checkout, with its declared dependencies only."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from detector.study.simulator import demo_attacks
from tests.support.needs import missing, program

ROOT = Path(__file__).parents[1]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    program("git")
    if not (ROOT / ".git").exists():
        missing("a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_does_not_need_the_checkout(tmp_path, source):
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv/bin"
    apart = {"cwd": tmp_path, "env": {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}}
    subprocess.run([programs / "pip", "install", "--quiet", source(tmp_path)], check=True, **apart)
    printed = subprocess.check_output([programs / "rhowatch", "demo"], text=True, **apart)
    sweeper = demo_attacks()[0].host
    assert sweeper in printed
    assert sweeper in (tmp_path / "rhowatch-report.html").read_text()
