"""A real console process."""

import http.client
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

RHOWATCH = (sys.executable, "-m", "rhowatch")


def rhowatch(*arguments, **options):
    command = [*RHOWATCH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Console:
    def __init__(self, folder, *arguments, env=None, port=0):
        self.process = subprocess.Popen(
            [*RHOWATCH, "console", "--port", str(port), *map(str, arguments)],
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env={**os.environ, **(env or {})},
        )
        line = self.process.stdout.readline()
        assert line.startswith("The console is at "), "the console did not start"
        self.url = line.split()[-1].rstrip("/")
        self.port = urlsplit(self.url).port

    def stop(self):
        self.process.terminate()
        self.process.stdout.close()
        return self.process.wait(60)

    def ask(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        answer = Answer(response.status, response.headers, response.read().decode("utf-8-sig"))
        connection.close()
        return answer

    def get(self, path, headers=None):
        return self.ask("GET", path, headers=headers)

    def post(self, path, fields, headers=None):
        return self.ask(
            "POST", path, json.dumps(fields), {"Content-Type": "application/json", **(headers or {})}
        )

    def incidents(self, query="", headers=None):
        return self.get(f"/api/v1/incidents?{query}", headers).json["incidents"]
