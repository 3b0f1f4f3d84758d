"""What can be told of the deployment without starting it."""

import json
import re
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml

from deploy.grafana import generate
from detector.config import load_settings
from detector.config.feed import FeedSettings
from detector.metrics import Metrics
from detector.metrics.held import FOLLOWING
from tests.support.compose import ROOT, compose_config
from tests.support.needs import program

DEPLOY = ROOT / "deploy"


def read_yaml(relative):
    return yaml.safe_load((DEPLOY / relative).read_text())


def rules():
    return [rule for group in read_yaml("prometheus/rules.yml")["groups"] for rule in group["rules"]]


@pytest.mark.parametrize(
    "command",
    [
        "promtool check config deploy/prometheus/prometheus.yml",
        "promtool test rules deploy/prometheus/rules.test.yml",
        "amtool check-config deploy/alertmanager/alertmanager.yml",
    ],
)
def test_the_makers_own_checks_pass(command):
    name, *arguments = command.split()
    subprocess.run([program(name), *arguments], cwd=ROOT, check=True)


def test_no_rule_goes_unseen_to_fire():
    cases = [
        case for test in read_yaml("prometheus/rules.test.yml")["tests"] for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == {
        rule["alert"] for rule in rules()
    }


def test_no_rule_lacks_its_runbook():
    for rule in rules():
        page, anchor = rule["annotations"]["runbook"].split("#")
        assert anchor == rule["alert"].lower()
        assert f"### {rule['alert']}\n" in (ROOT / page).read_text()


def test_no_metric_or_setting_is_left_out_of_the_docs():
    monitoring, feed = ((ROOT / f"docs/{name}.md").read_text() for name in ("monitoring", "feed"))
    names = [family.name for family in Metrics().registry.collect() if family.name.startswith("rhowatch_")]
    names += FOLLOWING
    assert [name for name in names if f"`{name.removeprefix('rhowatch_')}" not in monitoring] == []
    assert [name for name in FeedSettings.model_fields if f"`{name}`" not in feed] == []


def test_the_docs_configuration_loads(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/feed.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.toml").write_text(example)
        assert load_settings(tmp_path / "example.toml").feed != FeedSettings()


def test_the_committed_dashboards_are_current():
    for path, text in generate.files().items():
        assert path.read_text(encoding="utf-8") == text, "run python -m deploy.grafana.generate"


def test_compose_exposes_nothing_and_floats_no_version():
    services = compose_config()["services"]
    for name, service in services.items():
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}, name
        assert "build" in service or re.fullmatch(r"\w+/\w+:v?\d+\.\d+\.\d+", service["image"]), name
        assert "healthcheck" in service or name == "replay", name
        assert not [key for key in service.get("environment", ()) if key.endswith(("PASSWORD", "TOKEN"))], (
            name
        )
    assert services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"


def test_grafana_is_given_no_path_or_address_that_is_not_there():
    services = compose_config()["services"]
    mounts = {volume["target"]: ROOT / volume["source"] for volume in services["grafana"]["volumes"]}
    (provider,) = yaml.safe_load(
        (mounts["/etc/grafana/provisioning/dashboards"] / "rhowatch.yml").read_text()
    )["providers"]
    folder, _, home = services["grafana"]["environment"][
        "GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"
    ].rpartition("/")
    assert provider["options"]["path"] == folder
    assert (mounts[folder] / home).exists()
    (source,) = read_yaml("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"


def test_the_demos_broker_is_the_version_that_is_tested():
    version = compose_config()["services"]["kafka"]["image"].split(":")[1]
    assert f"kafka_2.13:{version} " in (ROOT / "scripts/kafka_jars.txt").read_text()


def test_kubernetes_would_take_the_manifest_and_the_worker_its_settings(tmp_path):
    documents = list(yaml.safe_load_all((DEPLOY / "kubernetes/workers.yml").read_text()))
    for document in documents:
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    by_kind = {document["kind"]: document for document in documents}
    (tmp_path / "rhowatch.toml").write_text(by_kind["ConfigMap"]["data"]["rhowatch.toml"])
    kafka = load_settings(tmp_path / "rhowatch.toml").kafka
    (container,) = by_kind["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert (kafka.http_host, kafka.http_port) == ("0.0.0.0", container["ports"][0]["containerPort"])
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container["image"] == f"rhowatch:{version}"


def test_no_recipe_reads_aborted_records():
    assert 'isolation_level => "read_committed"' in (DEPLOY / "siem/logstash.conf").read_text()
    splunk = json.loads((DEPLOY / "siem/splunk-connector.json").read_text())["config"]
    assert splunk["consumer.override.isolation.level"] == "read_committed"
    assert splunk["topics"] == load_settings().kafka.incidents_topic
