"""The Dockerfile's steps, run in an empty folder that stands for the image's root."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from detector.study.simulator import demo_traffic
from stream_features.formats import write_records
from tests.support.compose import ROOT


def steps():
    text = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", " ")
    return [line.split(maxsplit=1) for line in text.splitlines() if line and not line.startswith("#")]


def test_the_image_does_not_run_as_root_or_float():
    last = dict(steps())
    assert int(last["USER"].split(":")[0]) > 0
    assert re.fullmatch(r"python:\d+\.\d+\.\d+-[\w-]+", last["FROM"])


def pins():
    lines = (ROOT / "deploy/constraints.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def test_every_dependency_is_pinned_to_a_version_that_is_allowed():
    pinned = pins()
    for text in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        wanted = Requirement(text)
        version = pinned.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{text}: run `make pins`"


@pytest.mark.long  # it installs every dependency from the package index
def test_the_image_needs_nothing_that_it_does_not_install_or_compile(tmp_path):
    def inside(text):
        return re.sub(r"(?<![\w/])/(?=usr/src|opt|var|data)", f"{tmp_path}/", text)

    env = {key: value for key, value in os.environ.items() if key not in ("VIRTUAL_ENV", "PYTHONPATH")}
    env["PATH"] = f"{Path(sys.base_prefix) / 'bin'}{os.pathsep}{os.defpath}"
    folder = tmp_path
    for instruction, arguments in steps():
        words = inside(arguments).split()
        if instruction == "COPY":
            for source in words[:-1]:
                if (ROOT / source).is_dir():
                    shutil.copytree(ROOT / source, words[-1], ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    Path(words[-1]).mkdir(parents=True, exist_ok=True)
                    shutil.copy(ROOT / source, words[-1])
        elif instruction == "ENV":
            env |= dict(word.replace("$PATH", env["PATH"]).split("=") for word in words)
        elif instruction == "WORKDIR":
            folder = Path(words[0])
            folder.mkdir()
        elif instruction == "RUN" and words[0] != "useradd":  # which would change this machine
            subprocess.run(inside(arguments), shell=True, cwd=folder, env=env, check=True)

    def kernels():
        return sorted(Path(env["NUMBA_CACHE_DIR"]).rglob("*.nbc"))

    frozen = subprocess.check_output(["pip", "freeze", "--exclude", "rhowatch"], env=env, text=True).split()
    assert {
        canonicalize_name(name): version for name, version in (pin.split("==") for pin in frozen)
    } == pins()
    compiled = kernels()
    assert compiled
    services = "import detector.kafka.service.shell, detector.console.server"
    subprocess.run(["python", "-c", services], cwd=folder, env=env, check=True)
    # Other traffic than the build saw, through a reader and into a snapshot.
    (folder / "flows.json").write_text("\n".join(write_records(pl.concat(demo_traffic(seed=1)))) + "\n")
    detect = "rhowatch detect flows.json --events events.ndjson --state state"
    subprocess.run(detect.split(), cwd=folder, env=env, check=True)
    assert [path.name for path in kernels() if path not in compiled] == []
