"""Chromium reaches the console by a name, through a proxy that ends TLS."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress

from playwright.sync_api import expect

from tests.detector.triage.examples import incident, new_state
from tests.kafka.test_security import make_certificates

TOKEN = "a-token-only-for-this-test"
NAME = "soc.localhost"  # browsers keep such names on loopback


@contextmanager
def tls_proxy(folder, port):
    async def pump(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
        writer.close()

    async def serve(reader, writer):
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, back_writer), pump(back_reader, writer))

    async def run():
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(folder / "store.pem")
        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
        ports.append(server.sockets[0].getsockname()[1])
        started.set()
        await asyncio.to_thread(ended.wait)
        server.close()

    make_certificates(folder)
    ports, started, ended = [], threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(run()))
    thread.start()
    try:
        assert started.wait(30)
        yield ports[0]
    finally:
        ended.set()
        thread.join()


def test_a_link_leads_through_signing_in_to_a_verdict(state, start_console, browser, tmp_path):
    new_state(state.path, [incident()])
    env = {"RHOWATCH_CONSOLE__TOKEN": TOKEN, "RHOWATCH_CONSOLE__HOSTNAMES": f'["{NAME}"]'}
    console = start_console("--state", state.path, env=env)
    with tls_proxy(tmp_path, console.port) as port, browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        assert page.goto(f"https://{NAME}:{port}/incidents/a1").status == 401
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("10.0.0.5")
        (cookie,) = context.cookies()
        assert cookie["secure"] and cookie["httpOnly"]
        page.get_by_role("button", name="Real threat").click()
        page.keyboard.press("Enter")
        expect(page.locator("#heading")).to_contain_text("Real threat")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        assert page.goto(f"https://other.localhost:{port}/").status == 403
