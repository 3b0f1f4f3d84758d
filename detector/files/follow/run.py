"""Sets up a run that follows, and takes it down when it is told to stop."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import make_wsgi_app, start_http_server

from detector import owners
from detector.config import Settings
from detector.cores import cores
from detector.engine.warm_up import warm_up
from detector.files.follow.follower import Follower
from detector.files.follow.telling import Teller
from detector.files.follow.upkeep import Upkeep
from detector.files.follow.watch import Watch
from detector.files.notices import Notices
from detector.files.outputs import STANDARD, check_outputs, is_stream
from detector.files.run import files_of
from detector.files.seen import Seen
from detector.files.state import StateFolder
from detector.files.tables import JSON_SUFFIXES, check_suffix
from detector.indicators.supply import Supply
from detector.metrics import Metrics
from stream_features.errors import UserError
from stream_features.formats import find_inputs

log = logging.getLogger(__name__)


def follow_files(
    paths: Sequence[Path],
    settings: Settings,
    outputs: Mapping[str, Path],
    stopping: threading.Event,
    state: Path | None = None,
    address: str | None = None,
    config: Path | None = None,
) -> None:
    """`outputs` are named as their flags are. `address` is where metrics are served, or "off"."""
    options, metrics = settings.input.options(), Metrics()
    find_inputs([], options)  # refuses an unknown format or zone
    _check(paths, outputs, state, files_of(settings, config))
    owners.check(settings.owners.mmdb)
    with ExitStack() as held:
        if state is None:
            log.warning("without --state, all that is learned is lost when this run ends")
            state = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="rhowatch-")))
        log.info("starting; the first run of a version compiles its kernels")
        folder = StateFolder(state)
        with metrics.timed("restore"):
            session = held.enter_context(folder.open(settings.detection, max(cores() - 1, 1)))
        held.enter_context(_serving(metrics, address, settings, ready := threading.Event()))
        warm_up()  # so that the first incident does not wait for its kernels
        notices = None
        if settings.feed.has_receivers:
            notices = held.enter_context(Notices(settings.feed, state, metrics))
        own = {os.path.realpath(path) for path in (state, *outputs.values(), *files_of(settings, config))}
        watch = held.enter_context(closing(Watch(paths, options, Seen(folder.mark), own)))
        teller = Teller(outputs, settings.feed, notices)
        upkeep = Upkeep(
            folder, session, settings, held.enter_context(Supply(settings.indicators, state)), metrics
        )
        ready.set()
        Follower(folder, session, watch, teller, upkeep, metrics, stopping).run()
    log.info("stopped")


def _check(
    paths: Sequence[Path], outputs: Mapping[str, Path], state: Path | None, others: list[Path]
) -> None:
    for path in paths:
        if path == STANDARD or is_stream(path):
            raise UserError("--follow takes files and folders; a pipe is read as it comes without it")
        # A sensor that is down has no log, but then its folder is there. Otherwise the path is a typo.
        if not (path.exists() or path.is_symlink() or (path.suffix and path.parent.is_dir())):
            raise UserError(f"{path}: no such file or folder")
        if not path.exists():
            log.warning("waiting for a file that is not there yet", extra={"file": str(path)})
        if "events" in outputs and outputs["events"].resolve().is_relative_to(path.resolve()):
            raise UserError(f"--events {outputs['events']} lies in {path}, where it would be read as flows")
    flagged = {f"--{name}": path for name, path in outputs.items()}
    check_outputs(flagged, [*paths, *others], state)
    for flag, path in flagged.items():
        check_suffix(f"with --follow, {flag}", path, JSON_SUFFIXES)


@contextmanager
def _serving(
    metrics: Metrics, address: str | None, settings: Settings, ready: threading.Event
) -> Iterator[None]:
    server, wanted = None, address or f"{settings.kafka.http_host}:{settings.kafka.http_port}"
    host, _, port = wanted.rpartition(":")
    try:
        if address != "off":
            server, _ = start_http_server(int(port), host.strip("[]") or "127.0.0.1", metrics.registry)
            server.set_app(_with_probes(make_wsgi_app(metrics.registry), ready))
            log.info("serving metrics", extra={"host": server.server_address[0], "port": server.server_port})
    except (ValueError, OverflowError):
        raise UserError(f"--metrics {address}: give HOST:PORT, a port, or off") from None
    except OSError as error:
        if address:
            raise UserError(f"cannot serve metrics on {address}: {error.strerror}") from None
        log.warning(
            "no metrics are served: give --metrics a port", extra={"cause": f"{wanted}: {error.strerror}"}
        )
    try:
        yield
    finally:
        if server:
            server.shutdown()
            server.server_close()


def _with_probes(metrics: WSGIApplication, ready: threading.Event) -> WSGIApplication:
    """They answer as a worker's do. Every other path gives the metrics."""

    def serve(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        match request["PATH_INFO"]:
            case "/healthz":
                status, text = "200 OK", b"alive\n"
            case "/readyz" if ready.is_set():
                status, text = "200 OK", b"ready\n"
            case "/readyz":
                status, text = "503 Service Unavailable", b"not ready\n"
            case _:
                return metrics(request, respond)
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [text]

    return serve
