"""Incidents to feed, and real receivers to deliver them to."""

import json
import subprocess
import threading
import urllib.request
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from detector.records.incident import Asset, Count, Incident, Measure, Reason, SampleFlow, Technique
from scripts.kafka_broker import free_port
from tests.support.broker import wait_until
from tests.support.needs import program


def an_incident(age=0.0, **changes):
    """A sweep whose last flow was `age` seconds ago."""
    seen = datetime.now(UTC) - timedelta(seconds=age)
    peers = Measure(feature="endpoints", unit="peers", value=900, usual=None, similar=4, share=1)
    text = "900 peers on tcp/445 in 10 min; similar hosts reach 4"
    sweep = Reason(
        kind="sweep", text=text, view="service", window=600, proto="tcp", port=445, share=1, measures=[peers]
    )
    incident = Incident(
        id="a1",
        revision=1,
        opening=1,
        host="10.0.3.7",
        home=True,
        asset=Asset(name="till-3"),
        status="open",
        provisional=False,
        first_seen=seen - timedelta(minutes=2),
        opened_at=seen - timedelta(minutes=1),
        last_seen=seen,
        score=2.5,
        severity="medium",
        summary=f"10.0.3.7 reached {text}",
        reasons=[sweep],
        techniques=[
            Technique(
                id="T1046",
                name="Network Service Discovery",
                tactic="Discovery",
                url="https://attack.mitre.org/techniques/T1046/",
            )
        ],
        flows=900,
        min_pts=20,
        top_peers=[Count(name="10.0.9.1", flows=2), Count(name="10.0.9.2", flows=1)],
        top_ports=[Count(name="tcp/445", flows=900)],
        samples=[SampleFlow(id="f:1", ts=seen, peer="10.0.9.1", proto="tcp", port=445, uid="Cx1")],
        trail=[],
    )
    return replace(incident, **changes)


def get(url):
    """The page's bytes, or None unless it answers 200."""
    try:
        with urllib.request.urlopen(url, timeout=10) as response:
            return response.read()
    except OSError:
        return None


class Hook:
    """A webhook that can be taken down, or made to answer with any status."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/secret-path"
        self.chat_url = f"mmost://127.0.0.1:{self.port}/secret-token"  # it then stands in for Mattermost
        self.status = 200
        self.objects_to = None  # a body that holds this text gets 400
        self.requests = []  # (headers, body) of every POST
        self.taken = []  # the bodies that it answered with 200
        self._server = None

    def start(self):
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status = hook.status
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if hook.objects_to and hook.objects_to in json.dumps(body):
                    status = 400
                hook.requests.append((self.headers, body))
                if status == 200:
                    hook.taken.append(body)
                self.send_response(status)
                self.send_header("Location", hook.url)
                self.end_headers()
                self.wfile.write(b"ok")  # as Slack answers

            def do_GET(self):
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None


class AlertmanagerServer:
    """The real program, which passes its notifications on to a Hook."""

    def __init__(self, folder, route=None):
        self._route = route or {"group_by": ["..."], "group_wait": "1s", "group_interval": "1s"}
        self._program = program("prometheus-alertmanager", "alertmanager")
        self._folder = folder
        self._process = None
        self.url = f"http://127.0.0.1:{free_port()}"
        self.pager = Hook()

    def start(self):
        route = self._route | {"receiver": "pager"}
        receivers = [{"name": "pager", "webhook_configs": [{"url": self.pager.url}]}]
        config = self._folder / "alertmanager.yml"
        config.write_text(json.dumps({"route": route, "receivers": receivers}))
        self._process = subprocess.Popen(
            [
                self._program,
                f"--config.file={config}",
                f"--storage.path={self._folder}",
                f"--web.listen-address={self.url.removeprefix('http://')}",
                "--cluster.listen-address=",
                "--log.level=warn",
            ]
        )
        wait_until(lambda: get(f"{self.url}/-/ready"), "Alertmanager")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def firing(self):
        return json.loads(get(f"{self.url}/api/v2/alerts"))

    def pages(self, *labels):
        """The status and these labels of each alert that it has notified anyone of, in order."""
        alerts = [alert for notification in self.pager.taken for alert in notification["alerts"]]
        return [(alert["status"], *(alert["labels"][name] for name in labels)) for alert in alerts]


@pytest.fixture
def hook():
    made = Hook()
    made.start()
    yield made
    made.stop()


@pytest.fixture
def alertmanager(tmp_path):
    made = AlertmanagerServer(tmp_path)
    made.pager.start()
    try:
        made.start()
        yield made
    finally:
        made.stop()
        made.pager.stop()
