"""The templates that the console and the report share."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from detector.console import charts, links
from detector.console.story_graph import story_graph
from detector.owners import in_words
from detector.records.incident import is_echo, telling
from detector.records.kinds import KINDS
from detector.triage import index, units, wording
from detector.triage.actions import fingerprint, story_fingerprint
from detector.triage.pivots import is_roll_up, pivots
from detector.triage.search import SEVERITIES
from stream_features.text import printable

STATIC = Path(__file__).with_name("static")

environment = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.filters.update(
    (function.__name__, function)
    for function in (
        *(units.amount, units.moment, units.number, units.percent, units.size, units.span),
        *(charts.bar_lengths, charts.density_chart, charts.distance_chart, charts.map_chart, charts.map_view),
        *(charts.activity, charts.reason_chart),
        *(links.link, links.linked, links.lookup_url, links.names_in, printable),
        *(wording.terms_in_words, wording.site_doubt),
        *(wording.action, wording.cause, wording.deed, wording.kind, wording.scope, wording.service),
        *(in_words, wording.named_peers, wording.next_steps, wording.peers_in_words),
        *(index.words, fingerprint, is_echo, is_roll_up, pivots, telling, story_fingerprint, story_graph),
    )
)
environment.globals.update(
    FEATURES=charts.FEATURE_NAMES,
    KINDS=KINDS,
    LINK=wording.LINK,
    VERDICTS=wording.VERDICTS,
    SEVERITIES=SEVERITIES,
    Timeline=charts.Timeline,
)


def render(template: str, **context: Any) -> str:
    return environment.get_template(template).render(context)
