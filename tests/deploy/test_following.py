"""The systemd unit, and its command under a real Prometheus."""

import configparser
import json
import subprocess
import urllib.parse

from scripts.kafka_broker import free_port
from tests.support.broker import wait_until
from tests.support.compose import ROOT
from tests.support.feed import get, hook  # noqa: F401
from tests.support.monitoring import ONLY_ON_KAFKA, check_dashboards_fill, check_rules_name_real_metrics
from tests.support.needs import program
from tests.support.office_log import COMMAND, office_lines, write_log

UNIT = ROOT / "deploy/systemd/rhowatch.service"


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/rhowatch/bin/rhowatch", COMMAND[0]))
    checked = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and UNIT.name not in checked.stderr


def test_the_units_command_fills_the_dashboards(tmp_path, hook):  # noqa: F811
    unit = configparser.ConfigParser()
    unit.read(UNIT)
    _, *arguments = (word.lstrip("/") for word in unit["Service"]["ExecStart"].split())
    for folder in ("opt/zeek/logs", "var/log/rhowatch", "etc/rhowatch"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "bad.txt").write_text("203.0.113.66\n")
    settings = f'[indicators]\nfiles = ["bad.txt"]\n[feed.notify.chat]\nurl = "{hook.chat_url}"'
    (tmp_path / "etc/rhowatch/rhowatch.toml").write_text(settings)
    target, address = (f"127.0.0.1:{free_port()}" for _ in range(2))
    job = {"job_name": "rhowatch", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

    # Debian's build would otherwise use the system's settings and storage.
    flags = f"--web.listen-address={address}", "--config.file=prometheus.yml", "--storage.tsdb.path=series"

    def ask(query):
        answer = get(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}")
        return json.loads(answer)["data"]["result"] if answer else []

    with (
        subprocess.Popen([program("prometheus"), *flags], cwd=tmp_path) as prometheus,
        subprocess.Popen([*COMMAND, *arguments, "--metrics", target], cwd=tmp_path) as follower,
    ):
        try:
            wait_until(lambda: ask("rhowatch_unread_bytes"), "the first scrape")
            write_log(tmp_path / "opt/zeek/logs/office.ndjson", office_lines())
            check_dashboards_fill(ask, ONLY_ON_KAFKA)
            check_rules_name_real_metrics(ask, ONLY_ON_KAFKA)
            assert ask('rhowatch_incidents_opened_total{kind="port_scan"} == 1')
            assert ask(f"rhowatch_events_total == {len(office_lines())}")
        finally:
            prometheus.kill()
            follower.kill()
