from pathlib import Path

import pytest
from mmdb_writer import MMDBWriter
from netaddr import IPSet

from benchmarks.controllers import Caller, own_peers
from detector.owners import owner_of
from detector.records.incident import Owner
from stream_features.errors import UserError
from stream_features.formats import write_records
from tests.support.engine import merged
from tests.support.links import calls, office
from tests.support.office_log import cli, read_lines, write_log  # noqa: F401

PEER = own_peers(0)[0]
OWNER = Owner(asn=64500, organization="<b>Example</b> Hosting", country="NL")
ASN = {"autonomous_system_number": OWNER.asn, "autonomous_system_organization": OWNER.organization}


def written(path, record):
    writer = MMDBWriter()
    writer.insert_network(IPSet([f"{PEER}/32"]), record)
    writer.to_db_file(str(path))
    return path


@pytest.mark.parametrize(
    "records",
    [
        [ASN, {"country": {"iso_code": "NL"}, "registered_country": {"iso_code": "US"}}],
        [
            {
                "asn": "AS64500",
                "as_name": OWNER.organization + "\x1b",
                "country": "Netherlands",
                "country_code": "NL",
            }
        ],
        [{"country_code": "NL"}, ASN, {"country_code": "DE"}],
    ],
    ids=["MaxMind", "IPinfo", "the first counts"],
)
def test_the_usual_layouts_are_read(tmp_path, records):
    files = [written(tmp_path / f"{number}.mmdb", record) for number, record in enumerate(records)]
    assert owner_of(PEER, files) == OWNER
    assert [owner_of(other, files) for other in ("192.0.2.1", "2001:db8::1", "10.0.0.0/8", "x")] == [None] * 4


@pytest.mark.parametrize(
    ("content", "message"), [(None, "cannot read"), (b"", "no MMDB"), (b"\x1f\x8b", "no MMDB")]
)
def test_a_wrong_file_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "asn.mmdb").write_bytes(content)
    with pytest.raises(UserError, match=message):
        owner_of(PEER, [tmp_path / "asn.mmdb"])


def test_every_output_shows_the_owner_as_text(cli, tmp_path):  # noqa: F811
    file = written(tmp_path / "both.mmdb", ASN | {"country": {"iso_code": "NL"}})
    Path("rhowatch.toml").write_text(f"owners.mmdb = ['{file}']")
    write_log("flows.ndjson", write_records(merged(office(3), calls(Caller(), 0, 2, 1))))
    said = cli(
        "detect",
        "flows.ndjson",
        "--config",
        "rhowatch.toml",
        "--incidents",
        "out.ndjson",
        "--report",
        "r.html",
    )
    (incident,) = read_lines("out.ndjson")
    assert incident["owners"] == {PEER: {"asn": 64500, "organization": OWNER.organization, "country": "NL"}}
    assert f"{PEER} is in AS64500 <b>Example</b> Hosting, NL" in said.out
    assert "AS64500 &lt;b&gt;Example&lt;/b&gt; Hosting, NL" in Path("r.html").read_text()
