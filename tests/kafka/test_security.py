"""TLS, SASL and ACLs, against a broker that demands them."""

import asyncio
import re
import subprocess

import pytest
from aiokafka.protocol.admin import CreateAclsRequest
from playwright.sync_api import expect

from detector.kafka.client.connection import Unreachable, probe
from scripts.kafka_broker import free_port
from stream_features.errors import UserError
from tests.detector.console.conftest import browser, page, start_console  # noqa: F401
from tests.support.broker import Service, new_broker
from tests.support.needs import program
from tests.support.traffic import office_flows, records

PASSWORD = "correct-horse-7"
KEY_PASSWORD = "battery-staple-8"
LOGIN = "org.apache.kafka.common.security.{}LoginModule required {};"


def make_certificates(folder):
    def make(name, *options):
        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2"
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
        command = [program("openssl"), *new.split(), *files.split(), *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("ca", "-nodes", "-addext", "keyUsage=keyCertSign")
    make("stranger", "-nodes")
    make("broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    (folder / "store.pem").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    )


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    make_certificates(folder)
    (folder / "password").write_text(f"{PASSWORD}\n")
    return folder


@pytest.fixture(scope="module")
def secured(keys):
    users = f'user_trusted="{PASSWORD}" user_limited="{PASSWORD}"'
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "store.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl.plain.sasl.jaas.config": LOGIN.format("plain.Plain", users),
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": LOGIN.format("scram.Scram", ""),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client;User:trusted",
    }
    with new_broker(
        keys / "kafka",
        listeners={"MUTUAL": "SSL", "SASL": "SASL_SSL"},
        properties=properties,
        format_arguments=["--add-scram", f"SCRAM-SHA-512=[name=trusted,password={PASSWORD}]"],
    ) as broker:
        yield broker


@pytest.fixture
def service(secured, tmp_path):
    with Service(secured.address, tmp_path) as made:
        made.configure(kafka={"http_port": free_port()})
        yield made


def connect(service, secured, keys, listener, host="127.0.0.1", sasl=None, **tls):
    tls = {"ca_file": "ca.pem"} | tls
    tls = {key: keys / value if key.endswith("_file") else value for key, value in tls.items() if value}
    service.configure(kafka={"brokers": f"{host}:{secured.ports[listener]}", "tls": tls, "sasl": sasl or {}})


def assert_scores(service, **options):
    service.send([*records(office_flows()[:200]), b"bad"])
    worker = service.start_worker(**options)
    assert (
        len(service.read("alerts", 200)) == 200 and service.read("rejected", 1) and service.read("status", 1)
    )
    assert worker.stop() == 0
    assert PASSWORD not in worker.log() and KEY_PASSWORD not in worker.log()
    assert not re.search('"level": "(warning|error)", "logger": "detector', worker.log())


def test_mutual_tls_with_the_key_password_from_the_environment(service, secured, keys):
    connect(service, secured, keys, "MUTUAL", cert_file="client.pem", key_file="client.key")
    assert_scores(service, env={"RHOWATCH_KAFKA__TLS__KEY_PASSWORD": KEY_PASSWORD})


def test_plain_with_only_the_acls_that_check_lists(service, secured, keys):
    connect(service, secured, keys, "SASL", sasl=login("PLAIN", username="limited"))
    refused = service.run("worker", "--check")
    assert refused.returncode == 2 and "not allowed to use the topic" in refused.stderr

    resources = {"topic": 2, "group": 3, "transactional id": 5}
    operations = {"Read": 3, "Write": 4, "Create": 5, "Delete": 6, "DescribeConfigs": 10}
    literal, prefixed, allow = 3, 4, 3
    listed = rf"^({'|'.join(resources)})( \(prefixed\))? +({service.name}\S*) +(.*\w)"

    async def grant(client):
        for kind, prefix, name, wanted in re.findall(listed, refused.stdout, re.M):
            for operation in wanted.split(", "):
                where = resources[kind], name, prefixed if prefix else literal
                request = CreateAclsRequest(*where, "User:limited", "*", operations[operation], allow)
                assert (await client._send_request(request)).creation_responses[0][0] == 0

    service.admin(grant)
    assert_scores(service)


def login(mechanism, username="trusted", password=PASSWORD):
    return {"mechanism": mechanism, "username": username, "password": password}


def refusal(service, passing=False):
    """Of the probe that every command starts with. A worker waits out a `passing` one."""
    with pytest.raises(UserError) as refused:
        asyncio.run(probe(service.settings.kafka))
    assert isinstance(refused.value, Unreachable) == passing
    (line,) = str(refused.value).splitlines()
    return line


def test_a_worker_with_a_wrong_password_ends_with_one_line(service, secured, keys):
    connect(service, secured, keys, "SASL", sasl=login("PLAIN", password="wrong-guess"))
    done = service.run("worker")
    assert done.returncode == 2
    assert done.stderr.splitlines() == [f"rhowatch: {refusal(service)}"]


@pytest.mark.parametrize(
    ("listener", "options", "message"),
    [
        ("SASL", {"sasl": login("PLAIN", password="wrong-guess")}, "refused the user name or password"),
        (
            "SASL",
            {"sasl": login("SCRAM-SHA-512", password="wrong-guess")},
            "refused the user name or password",
        ),
        ("SASL", {"sasl": login("SCRAM-SHA-256")}, "does not take SASL with SCRAM-SHA-256"),
        ("MUTUAL", {"ca_file": "stranger.pem"}, "is not trusted"),
        ("MUTUAL", {"host": "localhost"}, "is not trusted: Hostname mismatch"),
        (
            "MUTUAL",
            {"cert_file": "stranger.pem", "key_file": "stranger.key"},
            "did not accept our certificate",
        ),
        ("MUTUAL", {}, "did not accept our certificate"),
        ("MUTUAL", {"cert_file": "client.pem", "key_file": "client.key"}, "with its key and key password"),
        ("MUTUAL", {"ca_file": "absent.pem"}, "cannot read the authorities"),
    ],
)
def test_a_wrong_password_or_certificate_gives_one_clear_line(
    service, secured, keys, listener, options, message
):
    connect(service, secured, keys, listener, **options)
    line = refusal(service)
    assert message in line and "wrong-guess" not in line and PASSWORD not in line


@pytest.mark.parametrize(
    ("listener", "options"), [("MUTUAL", {"ca_file": None}), ("PLAINTEXT", {}), ("SASL", {})]
)
def test_speaking_the_wrong_protocol_points_at_the_settings(service, secured, keys, listener, options):
    connect(service, secured, keys, listener, **options)
    assert "check kafka.tls" in refusal(service, passing=True)


# The last here, as asyncio.run does not work once the browser is up.
def test_a_worker_and_the_console_with_scram_and_the_password_from_a_file(service, secured, keys, request):
    sasl = {"mechanism": "SCRAM-SHA-512", "username": "trusted", "password_file": keys / "password"}
    connect(service, secured, keys, "SASL", sasl=sasl)
    assert_scores(service)
    console, tab = (
        request.getfixturevalue("start_console")("--config", service.config),
        request.getfixturevalue("page"),
    )
    flow = office_flows().row(0, named=True)
    tab.goto(f"{console.url}/lookup?q={flow['host']}&limit=1000")
    expect(tab.locator("#called")).to_contain_text(flow["peer"])
    tab.get_by_role("link", name="Hunt").click()
    expect(tab.locator("#hunt")).to_contain_text(re.compile("Nothing to hunt|ranked at"), timeout=180_000)
    tab.get_by_role("link", name="Suppressions").click()
    tab.get_by_role("button", name="New suppression").click()
    tab.get_by_role("spinbutton", name="Port").fill("9")
    tab.keyboard.press("Enter")
    expect(tab.locator("#suppressions")).to_contain_text("Suppress port 9")
    assert "Suppress port 9" in service.run("audit").stdout and PASSWORD not in console.get("/status").text
