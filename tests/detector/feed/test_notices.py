"""Chat, pagers and mail, against servers on loopback that stand in for them."""

import asyncio
import email
import email.policy
import io
import json
import logging
import re
import socketserver
import threading
from pathlib import Path

import pytest
import requests

from detector.config.feed import FeedSettings
from detector.feed import courier, encode
from detector.feed.courier import Courier
from detector.feed.notifier import Notifier
from detector.feed.receiver import Receiver, Undelivered
from detector.metrics import Metrics
from detector.records.incident import Asset
from detector.records.kinds import KINDS
from tests.support.feed import an_incident, hook  # noqa: F401
from tests.support.office_log import cli  # noqa: F401

# ruff: noqa: F811

CONSOLE = "https://soc.example/incidents/a1"
HOSTILE = (
    "@channel <!here> <at>boss</at> [pay](http://evil.example) "
    "www.evil.example *a* _b_ `c`\r\nBcc: x@evil.example"
)


def notifier(url, **more):
    return Notifier(
        "chat", FeedSettings(notify={"chat": {"url": url, **more}}, console_url="https://soc.example")
    )


def hostile():
    return an_incident(summary=HOSTILE * 20, site=HOSTILE[-30:], asset=Asset(name=HOSTILE))


def assert_inert(text):
    assert CONSOLE in text and "approved scanner" in text and "evil[.]example" in text
    ours = text.replace(f"[Open in the console]({CONSOLE})", "").replace(CONSOLE, "")
    assert not re.search(r"[@<>*`]|://|\]\(|evil\.example|\b_b|\nBcc", ours)


def test_text_from_flows_stays_text_in_chat_and_on_a_pager(hook, monkeypatch):
    request = requests.Session.request  # Slack and PagerDuty have fixed addresses
    monkeypatch.setattr(
        requests.Session, "request", lambda self, method, url, **more: request(self, method, hook.url, **more)
    )
    for url in (
        hook.chat_url,
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
        f"workflows://127.0.0.1:{hook.port}/flow/signature",
        "pagerduty://routing@key",
    ):
        asyncio.run(notifier(url).send(hostile()))
    mattermost, (in_slack,), teams, page = hook.taken[0], hook.taken[1]["attachments"], *hook.taken[2:]
    card = teams["attachments"][0]["content"]
    assert_inert(mattermost["text"])
    assert_inert(in_slack["title"] + in_slack["text"])
    assert_inert("".join(block["text"] for block in card["body"]))
    assert_inert(page["payload"]["summary"])
    assert "entities" not in card["msteams"] and len(page["payload"]["summary"]) <= 1024
    assert (page["dedup_key"], page["links"]) == ("rhowatch/a1/1", [{"href": CONSOLE}])
    assert "github" not in json.dumps(hook.taken)


def test_text_from_flows_adds_no_header_to_a_mail():
    mails = []

    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    mails.append(b"".join(iter(self.rfile.readline, b".\r\n")))
                self.wfile.write(b"250 ok\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=rhowatch@soc.example&to=oncall@soc.example"
        asyncio.run(notifier(url).send(hostile()))
    (mail,) = (email.message_from_bytes(each, policy=email.policy.default) for each in mails)
    assert (mail["To"], mail["Bcc"], mail.get_content_type()) == ("oncall@soc.example", None, "text/plain")
    assert_inert(mail["Subject"] + mail.get_content())


def test_people_hear_only_of_what_is_new_or_worse(hook):
    chat = notifier(hook.chat_url, severity="medium")
    life = [
        ({"severity": "low"}, False),
        ({"severity": "medium"}, True),
        ({"severity": "medium", "story": "s1"}, False),
        ({"severity": "critical"}, True),
        ({"severity": "critical", "status": "closed"}, False),
        ({"severity": "medium", "opening": 2}, True),
    ]
    assert [chat.wants(an_incident(**change)) for change, _ in life] == [told for _, told in life]


@pytest.mark.parametrize("status", [302, 400, 503, None])
def test_a_failure_names_its_status_and_no_secret(hook, status, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    logged = io.StringIO()
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(logged)])
    hook.status = status
    if not status:
        hook.stop()
    with pytest.raises(Undelivered) as failed:
        asyncio.run(notifier(hook.chat_url).send(an_incident()))
    assert failed.value.status == status
    assert "secret" not in str(failed.value) + logged.getvalue()


class Choosy(Receiver):
    name = "choosy"

    def __init__(self, fails):
        self.fails, self.taken = fails, []

    async def send(self, incident):
        if status := self.fails(incident):
            raise Undelivered("no", status)
        self.taken.append((incident.id, incident.revision))


def carry(receiver, *notices, rounds=60, carrier=None):
    carrier = carrier or Courier(FeedSettings(), receiver, Metrics())
    for offset, (id, revision) in enumerate(notices):
        incident = an_incident(id=id, revision=revision, severity=("low", "high")[revision > 1])
        carrier.take(offset, incident, incident.last_seen.timestamp(), done=False)

    async def run():
        for _ in range(rounds):
            await carrier.send()

    asyncio.run(run())
    return carrier


@pytest.fixture
def restless(monkeypatch):
    monkeypatch.setattr(courier.Courier, "is_resting", False)


@pytest.mark.parametrize(("status", "later"), [(400, [("bad", 2)]), (500, [(f"i{n}", 1) for n in range(25)])])
def test_a_notice_that_is_never_taken_blocks_no_later_one(restless, status, later):
    receiver = Choosy(lambda incident: (incident.id, incident.revision) == ("bad", 1) and status)
    assert not carry(receiver, ("bad", 1), *later).waiting
    assert receiver.taken == later


@pytest.mark.parametrize("status", [400, 401, 429, 503])
def test_a_receiver_that_takes_nothing_loses_nothing(restless, status):
    receiver, notices = Choosy(lambda _: status), [("a", 1), ("b", 1), ("a", 2), ("c", 1)]
    carrier = carry(receiver, *notices)
    assert carrier.position == 0
    receiver.fails = lambda _: None
    assert carry(receiver, carrier=carrier).position == 4
    assert receiver.taken == notices


def test_every_record_says_what_to_do_next_and_where():
    for kind in KINDS:
        incident = an_incident()
        incident.reasons[0].kind = kind
        own, ecs, ocsf = (
            json.loads(encode(incident, f, "https://soc.example/")) for f in ("json", "ecs", "ocsf")
        )
        assert 2 <= len(own["next_steps"]) <= 3
        assert own["next_steps"] == ecs["rhowatch"]["next_steps"] == ocsf["remediation"]["desc"].split("\n")
        assert own["console_url"] == ecs["event"]["url"] == ocsf["finding_info"]["src_url"] == CONSOLE


def test_the_test_command_says_which_receiver_failed(cli, hook):
    Path("c.toml").write_text(
        f'[feed]\nwebhook = "{hook.url}"\n[feed.notify.chat]\nurl = "{hook.chat_url}"\nseverity = "high"'
    )
    assert "chat: sent, as high" in cli("notify", "test", "--config", "c.toml").out
    assert len(hook.taken) == 2 and all("This is a test" in json.dumps(body) for body in hook.taken)
    hook.status = 403
    assert (
        "chat: failed: HTTP status 403" in cli("notify", "test", "chat", "--config", "c.toml", status=1).out
    )
    Path("c.toml").write_text('[feed.notify.chat]\nurl = "slak://secret"')
    refusal = cli("notify", "test", "--config", "c.toml", status=2).err
    assert "feed.notify.chat.url" in refusal and "secret" not in refusal
