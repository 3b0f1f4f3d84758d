from importlib.metadata import version

from typer.testing import CliRunner

from detector.cli import app


def test_it_gives_the_installed_version():
    done = CliRunner().invoke(app, ["--version"])
    assert (done.exit_code, done.output) == (0, f"rhowatch {version('rhowatch')}\n")
