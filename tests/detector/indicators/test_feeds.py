"""Feeds on loopback: paging, credentials, and that no failure loses the last good list."""

import gzip
import os
import ssl
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from detector.config import load_settings
from detector.config.indicators import IndicatorFeed, IndicatorSettings
from detector.indicators import feeds, watcher, web
from detector.indicators.feeds import fetch
from detector.indicators.kept import Kept, PartlyFetched
from detector.indicators.supply import Supply
from stream_features.errors import UserError
from tests.support.broker import wait_until
from tests.support.feed_servers import PASSWORD, USER, site, taxii_server
from tests.support.indicators import attribute, event, indicator


@pytest.fixture
def server():
    with site() as own:
        yield own


@pytest.fixture
def taxii():
    with taxii_server(page_size=10) as own:
        for first in range(0, 25, 5):
            own.add(*(indicator(number, f"192.0.2.{number}") for number in range(first, first + 5)))
        yield own


def fetched(url, kept=None, **settings):
    return fetch("partner", IndicatorFeed(url=url, **settings), kept or Kept())


def collection(taxii, kept=None, **changes):
    return fetched(taxii.url, kept, **{"kind": "taxii", "user": USER, "password": PASSWORD} | changes)


def values(kept):
    return sorted(kept.frame["value"])


def numbered(numbers):
    return sorted(f"192.0.2.{number}" for number in numbers)


def test_taxii_is_read_page_by_page_and_then_only_for_what_has_changed(taxii, monkeypatch):
    kept = collection(taxii)
    assert values(kept) == numbered(range(25))
    assert ["next=" in query for query in taxii.requests] == [False, True, True]
    assert collection(taxii, kept).frame is kept.frame

    revoked = indicator(0, "192.0.2.0", modified="2026-01-01T00:00:00.000Z", revoked=True)
    taxii.add(revoked, *(indicator(number, f"192.0.2.{number}") for number in range(25, 40)))
    kept = collection(taxii, Kept.decode(kept.encode()))
    assert values(kept) == numbered(range(1, 40))
    assert ["added_after=" in query for query in taxii.requests] == [True, True]

    taxii.delete(indicator(1, "")["id"])
    monkeypatch.setattr(feeds, "_ALL_AGAIN_EVERY", 0)
    assert values(collection(taxii, kept)) == numbered(range(2, 40))


def test_taxii_refusals_name_their_cause(taxii):
    for wrong in ({"password": "other"}, {"user": None}):
        with pytest.raises(UserError, match="HTTP status 401: check the credentials"):
            collection(taxii, **wrong)
    in_url = taxii.url.replace("//", f"//{USER}:{PASSWORD}@") + "objects"
    assert fetched(in_url, kind="taxii").frame.height == 25
    taxii.url = taxii.url.replace("91a7", "0000")
    with pytest.raises(UserError, match="HTTP status 404: check the URL"):
        collection(taxii)


class Engine:
    indicators = None

    def watch(self, indicators):
        self.indicators = indicators


def one_run(state, **settings):
    with Supply(IndicatorSettings(**settings), state, once=True) as supply:
        notes = supply.update(engine := Engine())
        return values(engine.indicators), notes, [status.problem for status in supply.statuses()]


def test_a_taxii_server_that_fails_between_pages_or_is_gone_leaves_the_last_list(
    taxii, tmp_path, monkeypatch
):
    monkeypatch.setattr(feeds, "_ALL_AGAIN_EVERY", 0)
    feed = {"url": f"{taxii.url}?match[type]=indicator", "kind": "taxii", "user": USER, "password": PASSWORD}
    assert one_run(tmp_path, feeds={"cti": feed}) == (numbered(range(25)), ["cti: 25 indicators"], [None])
    taxii.failing_from = len(taxii.requests) + 2
    stays = ["cti: HTTP status 503; its last list, of 25, stays"]
    assert one_run(tmp_path, feeds={"cti": feed}) == (numbered(range(25)), stays, ["HTTP status 503"])
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.rglob("*.list"))


def test_taxii_without_next_is_paged_by_date_and_one_that_goes_round_is_given_up(server):
    def page(request):
        number = int(request.path.partition("added_after=")[2] or 0) + 1
        envelope = {"objects": [indicator(number, f"192.0.2.{number}")], "more": number < 3}
        return 200, {"X-TAXII-Date-Added-Last": number}, envelope

    server.pages = {
        "/a/objects/": page,
        "/b/objects/": {"more": True, "next": "1"},
        "/c/objects/": {"title": ""},
    }
    assert values(fetched(f"{server.url}/a", kind="taxii", token="key")) == numbered([1, 2, 3])
    assert {headers["Authorization"] for _, headers in server.requests} == {"Bearer key"}
    for path, cause in (("b", "do not advance"), ("c", "no TAXII 2.1 envelope")):
        with pytest.raises(UserError, match=cause):
            fetched(f"{server.url}/{path}", kind="taxii")


def publish(server, *events):
    server.pages = {f"/feed/{content['Event']['uuid']}.json": content for content in events}
    server.pages["/feed/manifest.json"] = {
        content["Event"]["uuid"]: {"timestamp": content["Event"]["timestamp"]} for content in events
    }
    server.requests.clear()


def test_a_misp_feed_is_asked_only_for_changed_events_and_a_broken_one_loses_nothing(server):
    def own(number, last, **fields):
        return event(number, attribute("ip-dst", f"192.0.2.{last}"), **fields)

    publish(server, own(1, 1), own(2, 2), own(3, 3))
    kept = fetched(f"{server.url}/feed/", kind="misp")
    assert values(kept) == numbered([1, 2, 3]) and kept.frame["source"][0] == "partner (CERT)"

    publish(server, own(1, 1), own(2, 22, timestamp=2), own(4, 4))
    kept = fetched(f"{server.url}/feed/manifest.json", kept, kind="misp")
    assert values(kept) == numbered([1, 22, 4]) and len(server.requests) == 3

    publish(server, broken := own(1, 11, timestamp=3), own(2, 22, timestamp=2), own(5, 5))
    server.pages[path := f"/feed/{broken['Event']['uuid']}.json"] = '{"Event": {"Attr'
    with pytest.raises(PartlyFetched, match="1 of its events failed") as failure:
        fetched(f"{server.url}/feed", kept, kind="misp")
    assert values(failure.value.kept) == numbered([1, 22, 5])
    server.pages[path] = broken
    assert values(fetched(f"{server.url}/feed", failure.value.kept, kind="misp")) == numbered([11, 22, 5])

    server.pages["/feed/manifest.json"] = {"../../admin": {}}
    with pytest.raises(UserError, match="other than a UUID"):
        fetched(f"{server.url}/feed", kept, kind="misp")


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "gzip"}])
def test_a_list_may_come_compressed(server, headers):
    server.pages["/list.gz"] = 200, headers, gzip.compress(b"192.0.2.1")
    assert values(fetched(f"{server.url}/list.gz")) == ["192.0.2.1"]


def test_credentials_follow_a_redirect_only_within_their_server(server):
    with site() as other:
        server.pages = {"/a": (302, {"Location": "/b"}, ""), "/b": (307, {"Location": f"{other.url}/c"}, "")}
        other.pages = {"/c": "192.0.2.1"}
        kept = fetched(f"{server.url}/a?key=1", token="secret", headers={"X-Key": "secret"})
    assert values(kept) == ["192.0.2.1"]
    assert [str(headers).count("secret") for _, headers in server.requests + other.requests] == [2, 2, 0]
    assert other.requests[0][0] == "/c"


def test_tls_is_checked_and_never_given_up_for_a_redirect(server, tmp_path):
    own, key = tmp_path / "own.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=feed"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", own, "-keyout", key]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(own, key)
    with site(context) as safe:
        safe.pages = {"/list": "192.0.2.1", "/moved": (302, {"Location": server.url}, "")}
        assert values(fetched(f"{safe.url}/list", ca_file=own)) == ["192.0.2.1"]
        with pytest.raises(UserError, match="certificate is not trusted"):
            fetched(f"{safe.url}/list")
        with pytest.raises(UserError, match="not HTTPS"):
            fetched(f"{safe.url}/moved", ca_file=own)
    assert not server.requests


def drip(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    with suppress(OSError):
        for _ in range(100):
            time.sleep(0.1)
            request.wfile.write(b"192.0.2.9\n")


FAILURES = {
    "HTTP status 500": (500, {}, "192.0.2.9"),
    "its answer is empty": "",
    "it is a web page": "<html>Sign in at 192.0.2.9</html>",
    "it holds no indicator": "Too many requests",
    "its JSON is broken": '{"objects": [',
    "its answer is broken": (200, {"Content-Length": 999}, "192.0.2.9\n192.0.2.1"),
    "no whole answer came in 0.5 seconds": drip,
    "it redirects more than 5 times": (302, {"Location": "/list?key=hush"}, ""),
    "an answer holds more than": "192.0.2.9\n" * 200,
}


def test_a_feed_that_is_broken_slow_or_down_keeps_its_list_across_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr(web, "MOST_BYTES", 1000)
    with site() as server:
        settings = {"feeds": {"partner": {"url": f"{server.url}/list?key=hush", "timeout": 0.5}}}
        assert one_run(tmp_path, **settings)[:2] == (
            [],
            ["partner: HTTP status 404: check the URL; it has no list"],
        )
        server.pages["/list"] = 200, {"ETag": '"1"'}, "192.0.2.1"
        assert one_run(tmp_path, **settings)[0] == ["192.0.2.1"]
        server.pages["/list"] = lambda request: (
            304 if request.headers["If-None-Match"] == '"1"' else 500,
            {},
            "",
        )
        assert one_run(tmp_path, **settings) == (["192.0.2.1"], ["partner: 1 indicator"], [None])
        for cause, server.pages["/list"] in FAILURES.items():
            listed, (note,), (problem,) = one_run(tmp_path, **settings)
            assert listed == ["192.0.2.1"] and problem.startswith(cause) and "hush" not in note
    listed, _, (problem,) = one_run(tmp_path, **settings)
    assert listed == ["192.0.2.1"] and problem.startswith("cannot connect")

    next(tmp_path.rglob("*.list")).write_bytes(b"rotten")
    listed, notes, _ = one_run(tmp_path, **settings)
    assert not listed and notes[0] == "partner: its last good list is corrupt"


def test_a_file_is_reloaded_while_a_feed_hangs_and_survives_being_broken(server, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "FILES_EVERY", 0.01)
    monkeypatch.setattr(watcher, "SETTLES_IN", 0.05)
    (path := tmp_path / "list.txt").write_text("192.0.2.1")
    settings = {"files": [path], "feeds": {"slow": {"url": f"{server.url}/list"}}}
    server.pages["/list"], released = "192.0.2.9", threading.Event()
    one_run(tmp_path, **settings)
    server.pages["/list"] = lambda _: released.wait(30) and "192.0.2.8"

    with Supply(IndicatorSettings(**settings), tmp_path) as supply:

        def has(*numbers):
            supply.update(engine)
            return values(engine.indicators) == numbered(numbers)

        engine = Engine()
        assert has(1, 9)
        path.write_text("192.0.2.2")
        wait_until(lambda: has(2, 9), "the changed file")
        os.remove(path)
        wait_until(lambda: supply.statuses()[0].problem, "the alert")
        released.set()
        wait_until(lambda: has(2, 8), "the feed")
    assert one_run(tmp_path, **settings)[0] == numbered([2, 8])
    with pytest.raises(UserError, match="No such file"):
        one_run(None, **settings)


def test_credentials_come_from_variables_and_are_never_shown(tmp_path, monkeypatch):
    (config := tmp_path / "settings.toml").write_text(
        '[indicators.feeds.cti]\nurl = "https://cti.example/hush"'
    )
    monkeypatch.setenv("RHOWATCH_INDICATORS__FEEDS__CTI__TOKEN", "hush")
    settings = load_settings(config)
    assert settings.indicators.feeds["cti"].token.get_secret_value() == "hush"
    assert "hush" not in f"{settings!r} {settings.model_dump_json()}"
    monkeypatch.setenv("RHOWATCH_INDICATORS__FEEDS__CTI__URL", "ftp://hush")
    with pytest.raises(UserError, match=r"^setting indicators.feeds.cti.url: (?!.*hush)"):
        load_settings(config)
