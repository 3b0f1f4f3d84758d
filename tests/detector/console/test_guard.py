"""Refused requests, sent to a console that the test itself started."""

import stat

import pytest

from tests.detector.console.running import rhowatch
from tests.detector.triage.examples import incident, new_state
from tests.support.broker import wait_until

TOKEN = "a-token-only-for-this-test"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
READS = ["/", "/incidents/a1", "/suppressions", "/audit", "/status", "/hunt", "/lookup?q=10.0.0.5"] + [
    f"/api/v1/{path}"
    for path in (
        "status",
        "incidents",
        "incidents.csv",
        "incidents/a1",
        "suppressions",
        "commands",
        "hunt",
        "lookup?q=::1",
        "profile?q=::1",
    )
]


def changes(console, headers=None):
    """Every request that changes something, as it would succeed."""
    wait_until(lambda: console.incidents(headers=headers), "the incident")
    rule = console.post("/api/v1/suppressions", {"port": 1}, headers).json["id"]
    return {
        "/api/v1/suppressions": {"host": "10.0.0.5"},
        "/api/v1/incidents/a1/verdict": {"verdict": "expected"},
        f"/api/v1/commands/{rule}/undo": {},
        "/api/v1/hunt/verdict": {"verdict": "threat", "host": "10.0.0.5", "peer": "192.0.2.7"},
    }


def test_a_request_from_another_origin_changes_nothing(state, start_console):
    new_state(state.path, [incident()])
    console = start_console("--state", state.path)
    requests = changes(console)
    foreign = [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": f"http://127.0.0.1:{console.port + 1}"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ]
    for path, fields in requests.items():
        for headers, status in foreign:
            assert console.post(path, fields, headers).status == status
    assert len(state.commands()) == 1
    for path in READS:
        answer = console.get(path, {"Host": f"other.example:{console.port}"})
        assert answer.status == 403 and "10.0.0.5" not in answer.text
    for path, fields in requests.items():
        assert console.post(path, fields, {"Origin": console.url}).status == 202
    assert len(state.commands()) == 5


def test_without_the_token_nothing_is_shown_or_changed(state, start_console):
    new_state(state.path, [incident()])
    env = {"RHOWATCH_CONSOLE__TOKEN": TOKEN, "RHOWATCH_CONSOLE__HOSTNAMES": '["SOC.example"]'}
    console = start_console("--state", state.path, env=env)
    requests = changes(console, BEARER) | {"/session": {}}
    wrong = [{}, {"Authorization": "Bearer "}, {"Authorization": "Bearer é"}, {"Cookie": "rhowatch_session="}]
    for headers in wrong:
        assert {console.post(path, fields, headers).status for path, fields in requests.items()} == {401}
        assert {console.get(path, headers).status for path in READS} == {401}
    assert len(state.commands()) == 1
    assert console.get("/healthz").json == {"ok": True}
    assert {console.get(path, BEARER | {"Host": "soc.example"}).status for path in READS} == {200}
    assert console.get("/", BEARER | {"Host": "other.example"}).status == 403
    cookie = console.post("/session", {}, BEARER).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie


def test_a_missing_token_file_is_made_and_then_required(state, start_console, tmp_path):
    file = tmp_path / "token"
    env = {"RHOWATCH_CONSOLE__TOKEN": "", "RHOWATCH_CONSOLE__TOKEN_FILE": str(file)}
    console = start_console("--state", state.path, env=env)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert console.get("/").status == 401
    assert console.get("/", {"Authorization": f"Bearer {file.read_text().strip()}"}).status == 200


def sign_in(console, headers=BEARER):
    return {"Cookie": console.post("/session", {}, headers).headers["Set-Cookie"].partition(";")[0]}


def test_a_cookie_ends_with_signing_out_and_with_its_token(state, start_console, tmp_path):
    (file := tmp_path / "token").write_text(TOKEN)
    console = start_console("--state", state.path, env={"RHOWATCH_CONSOLE__TOKEN_FILE": str(file)})
    leaving, staying = sign_in(console), sign_in(console)
    assert console.post("/session", {}, staying).status == 401
    assert console.ask("DELETE", "/session", headers=leaving).status == 204
    assert console.post("/api/v1/suppressions", {"port": 1}, leaving).status == 401
    assert [console.get("/", each).status for each in (leaving, staying)] == [401, 200]
    file.write_text("")
    assert {console.get("/", each).status for each in (staying, {"Authorization": "Bearer "})} == {503}
    file.write_text(f"{TOKEN}-2\n")
    new = {"Authorization": f"Bearer {TOKEN}-2"}
    assert [console.get("/", each).status for each in (staying, BEARER, new)] == [401, 401, 200]


def test_a_cookie_expires(state, start_console):
    env = {"RHOWATCH_CONSOLE__TOKEN": TOKEN, "RHOWATCH_CONSOLE__SESSION_HOURS": str(2 / 3600)}
    console = start_console("--state", state.path, env=env)
    cookie = sign_in(console)
    assert console.get("/api/v1/status", cookie).status == 200
    wait_until(lambda: console.get("/api/v1/status", cookie).status == 401, "the session to end", timeout=30)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('bind = "0.0.0.0"', "serving on 0.0.0.0 needs a token"),
        ('bind = "::"\ntoken = ""', "serving on :: needs a token"),
        ('hostnames = ["soc.example"]', "serving on soc.example needs a token"),
        ('token = "short"', "16 characters"),
        ('token_file = "empty"', "16 characters"),
    ],
)
def test_it_does_not_start_unprotected(state, tmp_path, setting, message):
    (tmp_path / "empty").touch()
    (tmp_path / "c.toml").write_text(f"[console]\nport = 0\n{setting}\n")
    done = rhowatch("console", "--state", state.path, "--config", "c.toml", cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr


def test_it_binds_to_loopback_and_every_answer_carries_the_policy(state, start_console):
    console = start_console("--state", state.path)
    assert console.url.startswith("http://127.0.0.1:")
    for path in [*READS, "/static/live.js", "/nowhere"]:
        policy = console.get(path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
