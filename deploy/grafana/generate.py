"""Writes the dashboards beside this file: `python -m deploy.grafana.generate`."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.common import ReduceDataOptions, VizLegendOptions
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import BigValueColorMode, LegendDisplayMode, LegendPlacement
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

FOLDER = Path(__file__).parent / "dashboards"
SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")


def series(name: str, *matchers: str) -> str:
    return "rhowatch_" + name + "{" + ", ".join(['job="$job"', *matchers]) + "}"


def rate(name: str, *matchers: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({series(name, *matchers)}[$__rate_interval]))"


def rises(name: str, *matchers: str, by: str = "", over: str = "$__rate_interval") -> str:
    return f"sum by ({by}) (increase({series(name, *matchers)}[{over}]))"


def agreed(name: str, by: str = "") -> str:
    """A value that every worker reports alike."""
    return f"max by ({by}) ({series(name)})"


def total(name: str, *matchers: str, by: str = "") -> str:
    """A sum over shards, in which one that is changing workers counts once."""
    return f"sum by ({by}) (max without (instance, pod) ({series(name, *matchers)}))"


def _panel(panel: Any, title: str, about: str, unit: str, queries: dict[str, str]) -> Any:
    for letter, (legend, query) in zip("ABCDEF", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend).range())
    return panel.title(title).description(about).unit(unit).datasource(SOURCE)


def figure(title: str, about: str, query: str, unit: str = "short") -> Any:
    panel = stat.Panel().span(6).height(4).color_mode(BigValueColorMode.NONE)
    panel.reduce_options(ReduceDataOptions().calcs(["last"]))
    return _panel(panel, title, about, unit, {title: query})


def graph(title: str, about: str, queries: dict[str, str], unit: str = "short") -> Any:
    legend = VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    panel = timeseries.Panel().span(12).height(8).min(0).fill_opacity(10)
    return _panel(panel.legend(legend.placement(LegendPlacement.BOTTOM)), title, about, unit, queries)


def density_map() -> Any:
    query = prometheus.Dataquery().ref_id("A").expr(rate("rho_bucket", by="le")).legend_format("{{le}}")
    about = "Flows a second by ρ. Normal traffic lies high; rows below MinPts are flagged."
    return (
        _panel(heatmap.Panel().span(24).height(10), "Density (ρ)", about, "short", {})
        .with_target(query.format(PromQueryFormat.HEATMAP).range())
        .calculate(False)
        .color(heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Viridis").steps(64))
        .y_axis(heatmap.YAxisConfig().axis_label("ρ"))
        .show_tooltip()
        .max_data_points(120)
    )


def by_severity() -> Any:
    panel = graph("Open incidents", "By severity.", {"{{severity}}": total("open_incidents", by="severity")})
    for severity, colour in {"low": "blue", "medium": "yellow", "high": "orange", "critical": "red"}.items():
        fixed = model.FieldColor(mode=model.FieldColorModeId.FIXED, fixed_color=colour)
        panel.override_by_name(severity, [model.DynamicConfigValue("color", fixed)])
    return panel.decimals(0)


def network() -> list[Any]:
    opened = rises("incidents_opened_total", by="kind")
    ever = rises("incidents_opened_total", by="kind", over="$__range")
    return [
        figure("Open incidents", "Of every severity.", total("open_incidents")),
        figure("High or critical", "Open now.", total("open_incidents", 'severity=~"high|critical"')),
        figure("Flows a second", "That reached the detector.", rate("events_total")),
        figure("Hosts", "That the detector remembers.", total("hosts")),
        figure(
            "Incidents opened", "In the period shown.", rises("incidents_opened_total", over="$__range")
        ).decimals(0),
        figure(
            "On targets",
            "Floods and sprays, raised on the host that was attacked.",
            rises("incidents_opened_total", 'role="target"', over="$__range"),
        ).decimals(0),
        figure(
            "From indicators",
            "Incidents that a listed address or domain opened.",
            rises("incidents_opened_total", 'kind="indicator"', over="$__range"),
        ).decimals(0),
        figure(
            "Stories", "That began in the period shown.", rises("stories_total", over="$__range")
        ).decimals(0),
        density_map(),
        graph(
            "Incidents opened, by kind",
            "By the reason that was strongest when each opened. Kinds with none are left out.",
            {"{{kind}}": f"{opened} and {ever} > 0"},
        ),
        graph(
            "Stories",
            "A story joins the incidents of one intrusion.",
            {"begun": rises("stories_total"), "incidents that joined one": rises("story_joins_total")},
        ),
        by_severity(),
        graph(
            "Incident changes",
            "Records on the SOC feed. A change of severity counts as open.",
            {"{{status}}": rises("incident_changes_total", by="status")},
        ),
        graph(
            "Flows a second",
            "No flow is scored until learning ends.",
            {"all": rate("events_total"), "scored": rate("scored_total")},
        ),
        graph(
            "Flagged flows a second",
            "A flag is not an alarm: only sustained evidence opens an incident.",
            {"flagged": rate("flagged_total")},
        ),
    ]


def detector() -> list[Any]:
    latency = f"histogram_quantile(0.99, {rate('stage_seconds_bucket', by='le, stage')})"
    return [
        figure("Workers", "That answer Prometheus.", 'sum(up{job="$job"})'),
        figure("Shards held", "Should equal detection.shards.", f"count({agreed('hosts', by='shard')})"),
        figure("Learning", "Scoring starts at 100%.", agreed("learning_progress"), "percentunit"),
        figure("Reference age", "In traffic's own time.", agreed("reference_age_seconds"), "s"),
        graph(
            "Input records a second",
            "A late flow is older than its window, and is scored without entering it.",
            {"{{outcome}}": rate("records_total", by="outcome"), "late": rate("late_total")},
        ),
        graph(
            "Rejected and skipped, by reason",
            "Records a second. Rejected ones are kept on their own topic.",
            {
                "rejected: {{reason}}": rate("rejected_total", by="reason"),
                "skipped: {{reason}}": rate("skipped_total", by="reason"),
            },
        ),
        graph(
            "Records a second, by sensor",
            "One that falls to nothing while the others go on is dead.",
            {"{{sensor}}": rate("sensor_records_total", by="sensor")},
        ),
        graph(
            "Sensors' silence",
            "How much of the others' traffic has passed since each one's last record.",
            {"{{sensor}}": agreed("sensor_silent_seconds", by="sensor")},
            "s",
        ),
        graph(
            "Sensors' sampling",
            "Each sees one packet in this many. Small scans are missed above 1.",
            {"{{sensor}}": agreed("sensor_sampling", by="sensor")},
        ),
        graph(
            "Sensors' clocks",
            "How far each is ahead. A steady error is corrected for detection.",
            {"{{sensor}}": agreed("sensor_offset_seconds", by="sensor")},
            "s",
        ),
        graph(
            "Names",
            "DNS, TLS, HTTP and DHCP records a second, and the flows that they give a name.",
            {
                "records": rate("skipped_total", 'reason="name"'),
                "named flows": rate("named_total"),
                "all flows": rate("events_total"),
            },
        ),
        graph(
            "Waiting flows", "For their other half, or their next part.", {"flows": agreed("waiting_flows")}
        ),
        graph(
            "Indicators", "In use, if any source is set.", {"{{source}}": agreed("indicators", by="source")}
        ),
        graph(
            "Age of the indicators",
            "Since each source was last read without a fault.",
            {"{{source}}": f"time() - ({agreed('indicator_source_read_seconds', by='source')} > 0)"},
            "s",
        ),
        graph("Lag", "Kafka's messages not yet read.", {"{{stage}}": total("lag_messages", by="stage")}),
        graph("Latency by stage", "99th percentile, for one batch.", {"{{stage}}": latency}, "s"),
        graph(
            "Flag rate",
            "With hosts weighted equally. ε moves to keep it near the target.",
            {"measured": agreed("flag_rate"), "target": agreed("flag_rate_target")},
            "percentunit",
        ),
        graph(
            "ε",
            "The radius within which reference points are counted. The larger it is, the less is flagged.",
            {"ε": agreed("epsilon")},
        ),
        graph(
            "Reference points",
            "A reference much smaller than MinPts would flag everything.",
            {"{{view}}, {{side}}": agreed("reference_points", by="view, side"), "MinPts": agreed("min_pts")},
        ),
        graph(
            "Hosts",
            "Any that are evicted or waiting mean that detection.memory_mb is used up.",
            {
                "held": total("hosts"),
                "evicted a second": rate("evicted_total"),
                "waiting for an incident": total("unraised"),
            },
        ),
        graph(
            "Checkpoints a minute",
            "A recovery follows an aborted transaction or a lost broker.",
            {
                "snapshots": f"60 * {rate('checkpoints_total')}",
                "writes to the history": f"60 * {rate('history_writes_total')}",
                "recoveries": f"60 * {rate('recoveries_total')}",
            },
        ),
        graph(
            "Deliveries a minute",
            "Failed notices are tried again. Stale ones came from a backlog, and paged nobody.",
            {"{{receiver}}: {{outcome}}": f"60 * {rate('deliveries_total', by='receiver, outcome')}"},
        ),
        graph(
            "Receivers that fail",
            "For how long. Their notices wait.",
            {"{{receiver}}": agreed("delivery_wait_seconds", by="receiver")},
            "s",
        ),
        graph("Memory", "Resident.", {"{{instance}}": 'process_resident_memory_bytes{job="$job"}'}, "bytes"),
        graph(
            "CPU",
            "In cores.",
            {"{{instance}}": 'rate(process_cpu_seconds_total{job="$job"}[$__rate_interval])'},
        ),
    ]


def following() -> list[Any]:
    return [
        figure("Unread", "Of the logs that are followed.", total("unread_bytes"), "bytes"),
        figure("Unreadable files", "The log says why.", total("unreadable_files")),
        figure("History", "The period that lookups cover.", agreed("history_seconds"), "s"),
        figure(
            "History on disk", "Past history.disk_mb, the oldest goes early.", total("history_bytes"), "bytes"
        ),
        graph(
            "Unread",
            "A compressed file counts whole until it is read.",
            {"logs": total("unread_bytes")},
            "bytes",
        ),
        graph(
            "Failing writes",
            "For how long, as on a full disk. While it is blocked, nothing is detected.",
            {"blocked": agreed("blocked_seconds"), "snapshot or history": agreed("unsaved_seconds")},
            "s",
        ),
    ]


def _dashboard(name: str, title: str, panels: list[Any]) -> str:
    job = dashboard.QueryVariable("job").label("Service").query("label_values(rhowatch_events_total, job)")
    board = (
        dashboard.Dashboard(f"rhowatch: {title}")
        .uid(f"rhowatch-{name}")
        .tags(["rhowatch"])
        .time("now-15m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(dashboard.DashboardLink("rhowatch").type(model.DashboardLinkType.DASHBOARDS).tags(["rhowatch"]))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(job.datasource(SOURCE).refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED))
    )
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return json.dumps(board.build(), cls=JSONEncoder, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def files() -> dict[Path, str]:
    return {
        FOLDER / "network.json": _dashboard("network", "the network", network()),
        FOLDER / "detector.json": _dashboard("detector", "the detector", detector()),
        FOLDER / "following.json": _dashboard("following", "following files", following()),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
