"""The product as users install it: away from the checkout, with its declared dependencies only."""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from detector.study.simulator import demo_attacks
from scripts.kafka_broker import fetch_jars
from tests.support.needs import missing, program
from tests.support.office_log import office_lines, write_log

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "6df2abd"
APART = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHONPATH", "NUMBA_"))}
# Together they reach every dependency.
ON_THE_LOWEST = [
    "tests/detector/cli/test_inspect.py",
    "tests/detector/cli/test_table.py",
    "tests/detector/config",
    "tests/detector/console/test_api.py",
    "tests/detector/console/test_report.py",
    "tests/detector/files/test_outputs.py",
    "tests/detector/test_metrics.py",
    "tests/kafka/test_inputs.py",
    "tests/kafka/test_topics.py",
    "tests/rhowatch",
    "tests/stored",
    "tests/stream_features/formats/test_archives.py",
    "tests/stream_features/test_kernel_cache.py",
]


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
    apart = {"cwd": tmp_path, "env": APART}
    subprocess.run([programs / "pip", "install", "--quiet", source(tmp_path)], check=True, **apart)
    printed = subprocess.check_output([programs / "rhowatch", "demo"], text=True, **apart)
    sweeper = demo_attacks()[0].host
    assert sweeper in printed
    assert sweeper in (tmp_path / "rhowatch-report.html").read_text()


def new_environment(folder):
    """Returns how to run a program of it, or uv on it, away from the checkout."""
    venv.create(folder, with_pip=True)

    def run(name, *arguments, cwd=folder):
        command = [folder / "bin" / name, *arguments]
        if name == "uv":  # without --python it would change the environment that runs these tests
            command = [sys.executable, "-m", "uv", *arguments, "--python", folder / "bin/python"]
        subprocess.run(command, cwd=cwd, env=APART, check=True)

    return run


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_the_lowest_versions_that_we_allow_work(tmp_path):
    run, lowest = new_environment(tmp_path / "venv"), tmp_path / "lowest.txt"
    extras = "--extra=pcap", "--extra=study", "--extra=umap"
    run(
        "uv",
        "pip",
        "compile",
        "-q",
        "--resolution=lowest-direct",
        *extras,
        ROOT / "pyproject.toml",
        "-o",
        lowest,
    )
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["dev"]
    run("uv", "pip", "install", "-q", "-r", lowest, *(tool for tool in tools if "rhowatch" not in tool))
    # A copy, as kernels are cached beside their sources.
    copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    (copy / ".cache").mkdir()
    (copy / ".cache/kafka").symlink_to(fetch_jars()[0].parent)
    run("uv", "pip", "install", "-q", "--no-deps", "-e", copy)
    run("pytest", "-q", "--tb=short", *ON_THE_LOWEST, cwd=copy)
    table = "import numpy as np, rhowatch; rows = np.random.default_rng(0).normal(size=(300, 5));"
    run(
        "python",
        "-c",
        f"{table} assert rhowatch.DensityDetector(index='pynndescent').fit(rows).density(rows).any()",
    )


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_an_upgrade_in_place_gives_the_results_of_a_fresh_install(tmp_path):
    log = tmp_path / "conn.log"
    write_log(log, office_lines())

    def detect(run, name):
        events, incidents = (tmp_path / f"{name}-{kind}.ndjson" for kind in ("events", "incidents"))
        run("rhowatch", "detect", log, "--events", events, "--incidents", incidents)
        return events.read_text(), incidents.read_text()

    upgraded, fresh = new_environment(tmp_path / "upgraded"), new_environment(tmp_path / "fresh")
    upgraded("uv", "pip", "install", "-q", f"{git_url(tmp_path)}@{FIRST_RELEASE}")
    detect(upgraded, "old")
    old_kernels = list((tmp_path / "upgraded").rglob("*.nbc"))
    upgraded("pip", "install", "-q", "--upgrade", ROOT)
    assert old_kernels and all(path.exists() for path in old_kernels)  # an installer leaves them behind
    fresh("uv", "pip", "install", "-q", ROOT)
    expected = detect(fresh, "fresh")
    assert all(expected) and detect(upgraded, "upgraded") == expected
