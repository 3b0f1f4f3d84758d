"""The console in Chromium, reading a state folder."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from tests.detector.triage.examples import MARKUP, incident, marked_up, new_state


def assert_inert(page):
    assert page.evaluate("window.ran") is None
    assert page.locator("body img, body script").count() == 0


def test_markup_in_a_flow_or_a_comment_is_shown_as_text(state, start_console, page):
    new_state(state.path, [marked_up()])
    console = start_console("--state", state.path)
    page.goto(console.url)
    expect(page.locator(".what")).to_contain_text(MARKUP)
    assert_inert(page)
    page.locator(".row-link").click()
    expect(page.locator(".summary")).to_have_text(MARKUP)
    expect(page.locator(".samples").get_by_text(MARKUP, exact=True)).to_have_count(4)
    for key in "ts":
        page.keyboard.press(key)
        page.locator("dialog[open] [name=comment]").fill(MARKUP)
        page.locator("dialog[open] [name=author]").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#decisions").get_by_text(MARKUP, exact=True)).to_have_count(4)
    assert_inert(page)
    for path in ("/suppressions", "/audit", "/incidents/%3Cimg%20src=x%3E"):
        page.goto(console.url + path)
        expect(page.locator("main")).to_contain_text("<img src=x")
        assert_inert(page)
    page.goto(console.url + "/?q=%22%3E%3Cimg%20src=x%3E&since=%3Cimg%20src=x%3E")
    expect(page.get_by_role("searchbox")).to_have_value('"><img src=x>')
    assert_inert(page)


def test_an_incident_is_triaged_by_keyboard_with_nothing_loaded_from_elsewhere(state, start_console, page):
    console, requests = start_console("--state", state.path), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(console.url)
    expect(page.locator(".empty")).to_contain_text("Still learning")
    new_state(state.path, [incident(), incident("b2", "10.0.1.9")])
    expect(page.locator(".row-link")).to_have_count(2)
    page.keyboard.press("/")
    page.keyboard.type("10.0.1.0/24")
    expect(page.locator(".row-link")).to_have_text(["10.0.1.9"])
    page.keyboard.press("Escape")
    page.keyboard.press("j")
    new_state(state.path, [incident("c3", "10.0.1.7", severity="critical")])
    expect(page.locator(".row-link")).to_have_text(["10.0.1.7", "10.0.1.9"])
    with page.expect_navigation():
        page.keyboard.press("Enter")  # the new row above must not have taken the focus
    expect(page.locator("h1")).to_have_text("10.0.1.9")
    page.keyboard.press("e")
    page.keyboard.type("backup job")
    page.keyboard.press("Enter")
    expect(page.locator("#heading")).to_contain_text("Expected")
    page.keyboard.press("u")
    expect(page.locator(".row-link")).to_have_text(["10.0.1.7"])
    assert [command.comment for command in state.commands()] == ["backup job"]
    assert all(url.startswith(console.url) for url in requests)


def test_a_refused_rule_and_a_lost_console_are_said_so(state, start_console, page):
    console = start_console("--state", state.path)
    page.goto(f"{console.url}/suppressions")
    page.get_by_role("button", name="New suppression").click()
    page.get_by_label("Host or network").fill("10.0.0")
    page.keyboard.press("Enter")
    expect(page.locator("dialog[open] .problem")).to_contain_text("'10.0.0' does not appear to be")
    assert console.stop() == 0
    expect(page.locator("#unreachable")).to_be_visible()
    start_console("--state", state.path, port=console.port)
    expect(page.locator("#unreachable")).to_be_hidden()


def test_signing_in_takes_the_token_and_signing_out_ends_it(state, start_console, page):
    token = "a-token-only-for-this-test"
    page.goto(start_console("--state", state.path, env={"RHOWATCH_CONSOLE__TOKEN": token}).url + "/status")
    page.get_by_label("Token").fill("something else")
    page.keyboard.press("Enter")
    expect(page.locator(".problem")).to_have_text("That is not the token.")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("Learning: 0%")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")


def test_a_page_of_another_origin_cannot_suppress(state, start_console, browser):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    console, page = start_console("--state", state.path), browser.new_page()
    attempts = """url => Promise.allSettled([
        fetch(url, {method: "POST", mode: "no-cors", body: '{"port": 1}'}),
        fetch(url, {method: "POST", headers: {"Content-Type": "application/json"}, body: '{"port": 1}'}),
    ])"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        page.evaluate(attempts, f"{console.url}/api/v1/suppressions")
        assert state.commands() == []
        page.goto(console.url)
        page.evaluate(attempts, f"{console.url}/api/v1/suppressions")
        assert len(state.commands()) == 1
        page.context.close()
        other.shutdown()
