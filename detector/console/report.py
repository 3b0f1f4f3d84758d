"""The console's views in one file that needs no server and loads nothing."""

import base64
import hashlib
from collections import Counter, defaultdict
from pathlib import Path

from markupsafe import Markup

from detector.console.views import STATIC, render
from detector.files.run import Run
from detector.incidents.stories.telling import stories_of
from detector.triage.search import SEVERITIES, rank
from stream_features.errors import UserError

# These keep the file small enough to mail, whatever the capture.
MOST_LISTED = 1000
MOST_DETAILED = 100
MOST_STORIES = 20


def write_report(path: Path | str, run: Run, title: str) -> None:
    # A capture is over, so whether an incident was still open at its end says little.
    ranked = sorted(run.incidents, key=lambda incident: rank(incident, live=False), reverse=True)
    listed, stories = ranked[:MOST_LISTED], stories_of(ranked)[:MOST_STORIES]
    by_host = defaultdict(list)
    for incident in listed:
        by_host[incident.site, incident.host].append(incident)
    active = Counter(i.severity for i in ranked if i.status != "suppressed" and i.verdict != "expected")
    start = run.account.first
    style, script = ((STATIC / name).read_text(encoding="utf-8") for name in ("console.css", "shared.js"))
    page = render(
        "report.html",
        title=title,
        total=len(ranked),
        counts={severity: active[severity] for severity in reversed(SEVERITIES)},
        incidents=listed,
        stories=stories,
        detailed={incident.id for incident in listed[:MOST_DETAILED]} | {story.id for story in stories},
        by_host=by_host,
        status=run.status,
        account=run.account,
        carried_over=sum(not start or (i.reopened_at or i.opened_at) < start for i in ranked),
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; base-uri 'none'",
    )
    try:
        Path(path).write_text(page, encoding="utf-8", errors="replace", newline="\n")
    except OSError as error:
        raise UserError(f"cannot write the report {path}: {error.strerror}") from None


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
