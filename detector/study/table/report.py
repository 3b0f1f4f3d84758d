"""The summary and the figures as one HTML file, which loads nothing and runs nothing."""

from base64 import b64encode
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from detector.study.table.figures import draw
from detector.study.table.scoring import Scored
from detector.study.table.summary import facts, sheets
from detector.study.table.sweep import Sweep


def render_report(title: str, scored: Scored, swept: Sweep, umap: bool) -> bytes:
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    page = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return page.render(
        title=title,
        facts=facts(scored),
        notes=scored.notes,
        sheets=[*sheets(scored), swept.sheet()],
        pictures=list(draw(scored, swept, umap)),
        umap=umap,
    ).encode(errors="replace")
