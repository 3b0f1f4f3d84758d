"""The compose file's services as processes on this machine. Only addresses and folders are changed."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from pathlib import Path

from scripts.kafka_broker import free_port
from tests.support.broker import new_broker, wait_until
from tests.support.feed import get
from tests.support.needs import program

ROOT = Path(__file__).parents[2]
_PROGRAMS = {"prometheus": ["prometheus"], "alertmanager": ["prometheus-alertmanager", "alertmanager"]}


def compose_config(**variables):
    """What `docker compose config` makes of the file."""
    compose = shutil.which("docker-compose") or shutil.which(ROOT / ".cache/compose/bin/docker-compose")
    command = [*([compose] if compose else [program("docker"), "compose"]), "config", "--format", "json"]
    env = {**os.environ, "CAPTURE": "", **variables}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))


class Stack:
    def __init__(self, folder, **variables):
        self.services = compose_config(**variables)["services"]
        self.processes = {}
        self._folder = folder
        self._ports = {}
        self._broker = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name, process in self.processes.items():
            process.kill()
            process.wait()
            print(f"--- {name}\n{self.log(name)[-3000:]}")  # pytest shows it if the test failed
        if self._broker:
            self._broker.stop(kill=True)

    def address(self, name, port):
        return f"127.0.0.1:{self._port(name, port)}"

    def url(self, name):
        """Of the port that the service publishes."""
        return f"http://{self.address(name, self.services[name]['ports'][0]['target'])}"

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def mounted(self, name, path):
        """Where a path of the container is here."""
        return self._folder / name / path.lstrip("/")

    def query(self, expression):
        asked = urllib.parse.urlencode({"query": expression})
        return json.loads(get(f"{self.url('prometheus')}/api/v1/query?{asked}"))["data"]["result"]

    def start_kafka(self):
        # The image turns KAFKA_A_B into the property a.b.
        properties = {
            key.removeprefix("KAFKA_").lower().replace("_", "."): self._localise("kafka", value)
            for key, value in self.services["kafka"]["environment"].items()
        }
        self._broker = new_broker(self._folder / "kafka", properties=properties)
        self._broker.data = Path(properties["log.dirs"])
        self._broker.start()

    def start(self, *names):
        """Starts the services, and waits for their own health checks to pass."""
        for name in names:
            service = self.services[name]
            for needed in service.get("depends_on", ()):
                assert needed == "kafka" or needed in self.processes, f"{name} depends on {needed}"
            self._mount(name)
            entry = service.get("entrypoint") or [
                program(*_PROGRAMS[name]) if name in _PROGRAMS else "rhowatch"
            ]
            command = entry + [self._localise(name, word) for word in service["command"]]
            with (self._folder / f"{name}.log").open("wb") as log:
                options = {"env": self._environment(name), "cwd": self._folder, "stdout": log, "stderr": log}
                self.processes[name] = subprocess.Popen(command, **options)
        for name in names:
            wait_until(lambda name=name: self._is_healthy(name), f"{name} to be healthy")

    def _is_healthy(self, name):
        if "healthcheck" not in self.services[name]:
            return True
        assert self.processes[name].poll() is None, f"{name} ended"
        check = [self._localise(name, word) for word in self.services[name]["healthcheck"]["test"][1:]]
        return not subprocess.run(check, env=self._environment(name), capture_output=True).returncode

    def _environment(self, name):
        own = {
            key: self._localise(name, text)
            for key, text in self.services[name].get("environment", {}).items()
        }
        return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **own}

    def _mount(self, name):
        for volume in self.services[name].get("volumes", ()):
            target = self.mounted(name, volume["target"])
            target.parent.mkdir(parents=True, exist_ok=True)
            if volume["type"] == "volume":
                target.mkdir()
            elif name not in _PROGRAMS:
                copy = shutil.copytree if Path(volume["source"]).is_dir() else shutil.copy
                copy(volume["source"], target)
            else:
                target.mkdir()
                for file in Path(volume["source"]).iterdir():
                    (target / file.name).write_text(self._localise_peers(file.read_text()))

    def _port(self, name, port):
        return self._ports.setdefault((name, int(port)), free_port())

    def _localise_peers(self, text):
        names = "|".join(self.services)
        return re.sub(rf"\b({names}):(\d+)", lambda found: self.address(*found.groups()), text)

    def _localise(self, name, text):
        """A word of the service's command or environment."""
        for volume in self.services[name].get("volumes", ()):
            text = re.sub(
                rf"(^|=){volume['target']}\b", rf"\g<1>{self.mounted(name, volume['target'])}", text
            )
        if re.fullmatch(r"\d{4}", text):
            return str(self._port(name, text))
        own = r"(?:0\.0\.0\.0|127\.0\.0\.1|localhost|(?<=//)):(\d+)"
        text = re.sub(own, lambda found: self.address(name, found[1]), text)
        return self._localise_peers(text).replace("0.0.0.0", "127.0.0.1")
