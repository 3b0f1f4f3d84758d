"""Made-up records for the tests of triage and the console, and a real state folder to hold them."""

from datetime import UTC, datetime, timedelta

from detector.config.detection import DetectionSettings
from detector.files.state import StateFolder
from detector.records.incident import (
    Asset,
    Count,
    Incident,
    Measure,
    Reason,
    SampleFlow,
    Technique,
    TrailPoint,
)

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
MARKUP = (
    '</title></script></textarea>"\'><img src=x onerror="window.ran=1"><script>window.ran=1</script>[red]'
)
SMALL = DetectionSettings(shards=1, memory_mb=32)


def new_state(path, incidents=()):
    """Also adds incidents to a folder that exists."""
    folder = StateFolder(path)
    with folder.open(SMALL) as session:
        folder.commit(session, incidents)
    return folder


def reason(**fields):
    measures = [
        Measure(feature="rate", unit="flows", value=1000, usual=12, similar=40, share=0.4),
        Measure(feature="endpoints", unit="peers", value=980, usual=None, similar=3, share=0.58),
        Measure(feature="z", unit="bytes", value=120, usual=2_400_000, similar=81_000, share=0.02),
    ]
    usual = dict(kind="sweep", text="980 peers on tcp/445 in 10 min", view="service", window=600, share=1.0)
    return Reason(**usual | dict(proto="tcp", port=445, measures=measures) | fields)


def incident(id="a1", host="10.0.0.5", at=NOON, **fields):
    """Its last flow is at `at`, a minute after its first."""
    first = at - timedelta(minutes=1)
    trail = [
        TrailPoint(
            ts=first + timedelta(seconds=20 * n),
            rho=rho,
            distance=n,
            view="service",
            point=[n, 0, 0, 2 * n, 0],
        )
        for n, rho in enumerate([900, 15, 0, 0])
    ]
    usual = dict(
        revision=1,
        opening=1,
        home=True,
        status="open",
        provisional=False,
        first_seen=first,
        opened_at=first + timedelta(seconds=10),
        last_seen=at,
        score=3.0,
        severity="medium",
        summary="It swept 980 peers.",
        reasons=[reason()],
        techniques=[
            Technique(
                id="T1046",
                name="Network Service Discovery",
                tactic="Discovery",
                url="https://attack.mitre.org/techniques/T1046/",
            )
        ],
        flows=950,
        min_pts=20,
        top_peers=[Count(name="192.0.2.7", flows=9), Count(name="192.0.2.8", flows=3)],
        top_ports=[Count(name="tcp/445", flows=950)],
        samples=[
            SampleFlow(id="conn.log:7", ts=first, peer="192.0.2.7", proto="tcp", port=445, bytes_sent=120)
        ],
        trail=trail,
    )
    return Incident(id=id, host=host, **usual | fields)


def marked_up(**fields):
    """An incident with markup in every field that a flow or an asset list can fill."""
    flow = SampleFlow(id=MARKUP, ts=NOON, peer="192.0.2.7", uid=MARKUP, flow_id=MARKUP, community_id=MARKUP)
    text = dict(site=MARKUP, summary=MARKUP, asset=Asset(name=MARKUP, role=MARKUP))
    return incident(**text | dict(reasons=[reason(text=MARKUP)], samples=[flow]) | fields)
