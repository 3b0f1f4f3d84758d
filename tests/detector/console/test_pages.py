"""The console in Chromium, reading a state folder."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from tests.detector.triage.examples import MARKUP, incident, marked_up, new_state
from tests.support.broker import wait_until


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


def test_the_keyboard_keeps_its_place_from_one_answer_to_the_next(state, start_console, page):
    new_state(state.path, [incident(f"i{n}", f"10.0.0.{n}", score=9 - n) for n in range(5)])
    page.goto(start_console("--state", state.path).url)
    expect(page.locator(".row-link")).to_have_count(5)

    def go(*keys):
        with page.expect_navigation():
            for key in keys:
                page.keyboard.press(key)

    go("j", "j", "Enter")
    for host, answer, onward in (("10.0.0.1", "a", "n"), ("10.0.0.2", "e", "u")):
        expect(page.locator("h1")).to_have_text(host)
        page.keyboard.press(answer)
        page.keyboard.press("Enter")
        expect(page.locator("dialog[open]")).to_have_count(0)
        go(onward)
    expect(page.locator(":focus")).to_have_text("10.0.0.3")
    go("Enter")
    go("u")
    expect(page.locator(":focus")).to_have_text("10.0.0.3")


def test_an_answer_that_fails_after_its_dialog_was_closed_comes_back(state, start_console, page):
    new_state(state.path, [incident()])
    console, delayed = start_console("--state", state.path), []
    wait_until(console.incidents, "the incident")
    page.goto(f"{console.url}/incidents/a1")
    page.route("**/verdict", lambda route: delayed.append(route))
    page.keyboard.press("t")
    page.keyboard.type("worm")
    with page.expect_request("**/verdict"):
        page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(page.locator("dialog[open]")).to_have_count(0)
    (state.path / "state.db").rename(state.path / "aside")
    delayed[0].continue_()
    expect(page.locator("dialog[open] .problem")).to_contain_text("Nothing was saved: cannot use the state")
    expect(page.locator("dialog[open] [name=comment]")).to_have_value("worm")
    page.unroute("**/verdict")
    console.stop()
    page.locator("dialog[open] .primary").click()
    expect(page.locator("dialog[open] .problem")).to_contain_text("does not answer. Nothing was saved")


def test_selected_text_holds_the_queue_back_visibly_and_not_for_long(state, start_console, page):
    new_state(state.path, [incident()])
    page.clock.install()
    page.goto(start_console("--state", state.path).url)
    page.locator(".what span").select_text()
    new_state(state.path, [incident("b2", "10.0.1.9")])
    expect(page.locator("#held")).to_be_visible()
    assert page.locator(".row-link").count() == 1
    page.clock.fast_forward(20_000)
    expect(page.locator(".row-link")).to_have_count(2, timeout=10_000)
    expect(page.locator("#held")).to_be_hidden()


def test_every_undo_is_within_reach_on_a_phone(state, start_console, page):
    new_state(state.path, [incident()])
    console = start_console("--state", state.path)
    wait_until(console.incidents, "the incident")
    console.post("/api/v1/suppressions", {"host": "10.0.0.5", "comment": "x" * 200, "expires": "7d"})
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/incidents/a1", "/suppressions", "/audit"):
        page.goto(console.url + path)
        expect(page.locator("main").get_by_role("button", name="Undo")).to_be_in_viewport(ratio=1)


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
