"""Servers of indicators on loopback: OASIS's TAXII server, and a plain one that answers as it is told."""

import json
import threading
import urllib.request
from base64 import b64encode
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "analyst", "s3cret-word"
_COLLECTION = "91a7b528-80eb-42ed-a74d-c6fbd5a26116"
_TAXII = "application/taxii+json;version=2.1"


@contextmanager
def _serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


class Site:
    """`pages` has by path the content, or (status, headers, content), or a function of the request."""

    def __init__(self):
        self.pages, self.requests = {}, []
        self.url = None


@contextmanager
def site(tls=None):
    own = Site()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            own.requests.append((self.path, self.headers))
            page = own.pages.get(self.path.partition("?")[0], (404, {}, ""))
            if (page := page(self) if callable(page) else page) is None:
                return
            status, headers, content = page if isinstance(page, tuple) else (200, {}, page)
            if not isinstance(content, bytes):
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with _serving(server) as url:
        own.url = url.replace("http", "https") if tls else url
        yield own


class Taxii:
    def __init__(self, url, requests):
        self.url, self.requests = f"{url}/root/collections/{_COLLECTION}/", requests
        self.failing_from = None  # the number of the first request that gets status 503

    def add(self, *objects):
        self._send("POST", "objects/", json.dumps({"objects": objects}).encode())

    def delete(self, id_):
        self._send("DELETE", f"objects/{id_}/")

    def _send(self, method, path, content=None):
        login = "Basic " + b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        headers = {"Accept": _TAXII, "Content-Type": _TAXII, "Authorization": login}
        urllib.request.urlopen(
            urllib.request.Request(self.url + path, content, headers, method=method)
        ).close()
        self.requests.clear()


@cache
def _medallion():
    import medallion

    medallion.register_blueprints(medallion.application_instance)
    return medallion.application_instance


@contextmanager
def taxii_server(page_size):
    """With one empty collection."""
    from medallion.backends.memory_backend import MemoryBackend
    from werkzeug.serving import make_server

    app, backend = _medallion(), MemoryBackend()
    collection = {"id": _COLLECTION, "title": "Indicators", "can_read": True, "can_write": True}
    collection |= {"media_types": [], "objects": [], "manifest": []}
    backend.data = {
        "root": {"information": {"max_content_length": 1 << 24}, "status": [], "collections": [collection]}
    }
    app.medallion_backend, app.users_backend = backend, {USER: PASSWORD}
    app.taxii_config = {"max_page_size": page_size}

    def counted(environ, respond):
        own.requests.append(environ["QUERY_STRING"])
        if own.failing_from and len(own.requests) >= own.failing_from:
            respond("503 Service Unavailable", [])
            return []
        return app(environ, respond)

    with _serving(make_server("127.0.0.1", 0, counted)) as url:
        yield (own := Taxii(url, []))
