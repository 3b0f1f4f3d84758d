"""Lists as partners send them give the right indicators, and say what was left out."""

import gzip
import json
import random
from datetime import UTC, datetime
from ipaddress import ip_network

import polars as pl
import pytest

from detector.indicators import entries, reading, values
from detector.indicators.entries import NOT_FOR_DETECTION, REVOKED, SCHEMA
from detector.indicators.reading import read_content, read_indicators
from detector.records.times import to_micros
from stream_features.errors import UserError
from stream_features.networks import network_bits
from tests.support.indicators import attribute, bundle, event, indicator

SPELLINGS = {
    "203.0.113.7": ["203.0.113.7"],
    "  203.0.113[.]8  ": ["203.0.113.8"],
    "203(.)0(.)113(dot)9:8443": ["203.0.113.9"],
    "203.000.113.010": ["203.0.113.10"],
    "198.51.100.77/24 ; SBL123": ["198.51.100.0/24"],
    "192.0.2.0/255.255.255.128": ["192.0.2.0/25"],
    "192.0.2.*": ["192.0.2.0/24"],
    "192.0.2.4 - 192.0.2.8": ["192.0.2.4/30", "192.0.2.8"],
    "192.0.2.9/32": ["192.0.2.9"],
    "2001:DB8:0::1": ["2001:db8::1"],
    "[2001:db8::2]:443": ["2001:db8::2"],
    "2001:db8:5::/48": ["2001:db8:5::/48"],
    "::ffff:203.0.113.11": ["203.0.113.11"],
    "Evil[.]Example.": ["evil.example"],
    "spaced [dot] example": ["spaced.example"],
    "203 [.] 0 [.] 113 [.] 17": ["203.0.113.17"],
    "*.wild.example": ["wild.example"],
    "||ads.example^": ["ads.example"],
    "hxxps[://]user:pw@bad[.]example:8080/a,b?c=d": ["bad.example"],
    "hxxp://203.0.113.12/32": ["203.0.113.12"],
    "path.example/gate.php": ["path.example"],
    "bücher.example": ["xn--bcher-kva.example"],
    "0.0.0.0 sunk.example other.example": ["sunk.example", "other.example"],
    "127.0.0.1\ttabbed.example # ads": ["tabbed.example"],
    "- bullet.example (seen at partner.org)": ["bullet.example"],
    "C2 server: 203.0.113.13": ["203.0.113.13"],
    "203.0.113.14, 203.0.113.15": ["203.0.113.14", "203.0.113.15"],
    '2027-01-01,"Win32.Emotet","203.0.113.16",443,abuse.ch': ["203.0.113.16"],
    "domain,typed.example": ["typed.example"],
    "https://mine.sharepoint.com/kit.zip": ["mine.sharepoint.com"],
    "mine.github.io": ["mine.github.io"],
    "https://mine.github.io/kit.zip": ["mine.github.io"],
    "ec2-203-0-113-5.compute-1.amazonaws.com": ["ec2-203-0-113-5.compute-1.amazonaws.com"],
    "# 203.0.113.99": [],
    "// 203.0.113.99": [],
}
REFUSED = {
    "0.0.0.0/0": values.WIDE,
    "::/0": values.WIDE,
    "64.0.0.0/2": values.WIDE,
    "1.0.0.0-9.255.255.255": values.WIDE,
    "10.1.2.3": values.RESERVED,
    "172.0.0.0/8": values.RESERVED,
    "127.0.0.1": values.RESERVED,
    "255.255.255.255": values.RESERVED,
    "fe80::1": values.RESERVED,
    "co.uk": values.SUFFIX,
    "*.github.io": values.SUFFIX,
    "com": values.UNREADABLE,
    "invoice.exe": values.NO_TOP,
    "https://drive.google.com/file/d/1": values.SHARED,
    "raw.githubusercontent.com/a/b": values.SHARED,
    "127.0.0.1 localhost": values.UNREADABLE,
    "203.0.113.256": values.UNREADABLE,
    "203.0.113.0/33": values.UNREADABLE,
    "203.0.113": values.UNREADABLE,
    "Questions go to partner.org please": values.UNREADABLE,
    "a" * 64 + ".example": values.UNREADABLE,
    "soc@partner.org": values.UNSEEN,
    "d41d8cd98f00b204e9800998ecf8427e": values.UNSEEN,
}


def read(text):
    return read_content(text.encode(), "partner")


def micros(*parts):
    return to_micros(datetime(*parts, tzinfo=UTC))


def test_every_spelling_gives_its_indicator_and_every_bad_line_its_cause():
    found = read("\r\n".join(["\ufeff", *REFUSED, *SPELLINGS]))
    assert found.frame.schema == SCHEMA
    assert found.frame["value"].to_list() == [value for listed in SPELLINGS.values() for value in listed]
    assert found.problems.select("place", "cause").rows() == [
        (f"line {number}", cause) for number, cause in enumerate(REFUSED.values(), 2)
    ]
    assert f"left out 4: {values.WIDE} (first at line 2: 0.0.0.0/0)" in found.notes()


def test_networks_get_the_bits_that_the_standard_library_gives():
    rng = random.Random(1)
    texts = [
        f"{rng.choice([8, 45, 203])}.{rng.randrange(256)}.7.{n}/{rng.randint(8, 32)}" for n in range(200)
    ]
    texts += [f"2a0{n % 10}:{rng.getrandbits(16):x}::{n:x}/{rng.randint(16, 128)}" for n in range(200)]
    frame = read("\n".join(texts)).frame
    got = zip(frame["hi"], frame["lo"], *values.MASKS[frame["prefix"].to_numpy()].T.tolist(), strict=True)
    assert list(got) == [network_bits(text) for text in texts]
    assert list(map(ip_network, frame["value"])) == [ip_network(text, strict=False) for text in texts]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_table_is_read_by_its_header_under_a_title(separator, quote):
    rows = [
        ["Indicators from partner.org"],
        [],
        ["Type", "IOC", "Tags", "Confidence", "Valid Until", "Source"],
        ["ip", "203.0.113[.]7", "c\x002", "High", "2027/01/31", "cert.example"],
        ["", "", "", "", "", ""],
        ["domain", "evil.example", "", "0.6", "2027-01-31 12:00:00+01:00", ""],
        ["filename", "setup.zip", "", "", "", ""],
        ["ip", "203.0.113.8", "", "sure", "01/02/2027", ""],
    ]
    found = read("\n".join(separator.join(f"{quote}{cell}{quote}" for cell in row) for row in rows))
    assert found.frame.select("value", "source", "labels", "confidence", "valid_until").rows() == [
        ("203.0.113.7", "partner (cert.example)", "c2", 85, micros(2027, 2, 1)),
        ("evil.example", "partner", None, 60, micros(2027, 1, 31, 11)),
        ("203.0.113.8", "partner", None, None, None),
    ]
    assert [note.split(":")[0] for note in found.notes()] == ["left out 1", "kept 1"]


CELLS = {
    "192.0.2.1|4444": ["192.0.2.1"],
    "2001:db8::1|443": ["2001:db8::1"],
    "a.example|192.0.2.2": ["a.example", "192.0.2.2"],
    "192.0.2.3, b[.]example": ["192.0.2.3", "b.example"],
    "192.0.2.0/30,192.0.2.8/30": ["192.0.2.0/30", "192.0.2.8/30"],
    "hxxp://c.example/1,partner.org\nhxxp://d.example/2": ["c.example", "d.example"],
    "e.example/?to=x;partner.org": ["e.example"],
    "ask partner.org": [],
    "192.0.2.16 - 192.0.2.19": ["192.0.2.16/30"],
}


def test_a_cell_may_list_several_but_a_path_or_a_sentence_lists_no_more():
    found = read("value,comment\n" + "\n".join(f'"{cell}",c2' for cell in CELLS))
    assert found.frame["value"].to_list() == [value for listed in CELLS.values() for value in listed]
    assert set(found.frame["labels"]) == {"c2"} and found.problems["text"].to_list() == ["ask partner.org"]


def test_a_date_with_dots_has_its_day_first():
    found = read("ip;expires\n192.0.2.1;01.02.2027\n192.0.2.2;1.2.2027 14:30")
    assert found.frame["valid_until"].to_list() == [micros(2027, 2, 2), micros(2027, 2, 1, 14, 30)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("%PDF-1.7\n192.0.2.1", "it is a PDF"), ("Sorry\n" * 9 + "soc@partner.org", "it holds no indicator")],
)
def test_another_kind_of_file_is_not_taken_for_an_empty_list(text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


def test_an_unclosed_quote_costs_only_its_own_line():
    found = read(
        'ip,comment\n192.0.2.1,"two\nlines"\n192.0.2.2,"open\n192.0.2.3,"shut"\n192.0.2.4,"\n192.0.2.5,'
    )
    assert found.frame.select("value", "labels").rows() == [
        ("192.0.2.1", "two lines"),
        ("192.0.2.3", "shut"),
        ("192.0.2.5", None),
    ]
    assert found.problems["place"].to_list() == ["line 4", "line 6"]


def test_a_header_in_a_comment_counts_and_a_remark_does_not():
    table = read('# Tracker\n# "first_seen","dst_ip","malware"\n"2027-01-01", "192.0.2.1", "Qak"\n# END')
    assert table.frame.select("value", "labels").rows() == [("192.0.2.1", "Qak")]
    remark = read("# updated daily, domain, url\n# IP\n192.0.2.1 # scanner\nDomains\nevil.example")
    assert remark.frame.select("value", "labels").rows() == [("192.0.2.1", "scanner"), ("evil.example", None)]


def test_a_zeek_intel_file():
    found = read(
        "#fields\tindicator\tindicator_type\tmeta.source\tmeta.desc\tmeta.cif_confidence\n"
        '192.0.2.1\tIntel::ADDR\tlab\t"Loader\t80\n'
        "198.51.100.0/24\tIntel::SUBNET\tlab\t-\t-\n"
        "evil.example/a.php\tIntel::URL\t-\t-\t-\n"
        "notes.zip\tIntel::FILE_NAME\tlab\t-\t-\n"
    )
    assert found.frame.select("value", "source", "labels", "confidence").rows() == [
        ("192.0.2.1", "partner (lab)", '"Loader', 80),
        ("198.51.100.0/24", "partner (lab)", None, None),
        ("evil.example", "partner", None, None),
    ]


PATTERNS = {
    "[ipv4-addr:value = '192.0.2.1']": ["192.0.2.1"],
    "[ipv4-addr:value ISSUBSET '198.51.100.0/24']": ["198.51.100.0/24"],
    "[domain-name:value IN ('a.example', 'b.example')]": ["a.example", "b.example"],
    "[url:value='http://c.example/it\\'s-AND:'] OR [file:name = 'x']": ["c.example"],
    "[network-traffic:dst_ref.type = 'ipv4-addr' AND network-traffic:dst_ref.value = '192.0.2.2'"
    " AND network-traffic:dst_port = 443]": ["192.0.2.2"],
    "[ipv4-addr:value != '192.0.2.3']": [],
    "[ipv4-addr:value NOT IN ('192.0.2.3')]": [],
    "[ipv4-addr:value = '192.0.2.3'] AND [process:name = 'x']": [],
    "[ipv4-addr:value = '192.0.2.3'] FOLLOWEDBY [domain-name:value = 'd.example']": [],
    "[network-traffic:src_ref.value = '192.0.2.3' AND network-traffic:dst_ref.value = '192.0.2.4']": [],
    "[file:name = 'ipv4-addr:value = \\'192.0.2.3\\'']": [],
}


def test_a_stix_pattern_is_never_widened():
    found = read(bundle(*(indicator(number, pattern) for number, pattern in enumerate(PATTERNS))))
    assert found.frame["value"].to_list() == [value for listed in PATTERNS.values() for value in listed]
    assert found.problems.height == sum(not listed for listed in PATTERNS.values())


def test_stix_objects_keep_their_details_and_only_their_latest_version_counts():
    author = {"type": "identity", "id": "identity--1", "name": "CERT"}
    details = {"labels": ["c2"], "name": "Loader", "confidence": 70, "created_by_ref": "identity--1"}
    found = read(
        bundle(
            indicator(1, "192.0.2.1", valid_until="2027-01-01T00:00:00.123456789Z", **details),
            indicator(2, "192.0.2.2", modified="2026-01-01T00:00:00.5Z", revoked=True),
            indicator(2, "192.0.2.2", modified="2026-01-01T00:00:00Z"),
            indicator(3, "192.0.2.3", indicator_types=["benign"]),
            indicator(4, "192.0.2.4", labels=7),
            {"type": "ipv4-addr", "id": "ipv4-addr--1", "value": "192.0.2.5"},
            author,
        )
    )
    assert found.frame.drop("kind", "hi", "lo", "prefix", "object").rows() == [
        ("192.0.2.1", "partner (CERT)", "c2, Loader", 70, micros(2020, 1, 1), micros(2027, 1, 1) + 123456)
    ]
    assert found.problems["cause"].to_list().count(REVOKED) == 2 and found.problems.height == 4


def test_misp_events_list_what_is_marked_for_detection(tmp_path):
    sure = {"name": 'misp:confidence-level="usually-confident"'}
    content = event(
        1,
        attribute("ip-dst|port", "192.0.2.1|443", Tag=[sure, {"name": "c2"}]),
        attribute("ip-dst", "192.0.2.2", to_ids=False),
        attribute("ip-dst", "192.0.2.3", deleted=True),
        attribute("filename", "notes.zip"),
        Object=[{"Attribute": [attribute("domain|ip", "evil.example|192.0.2.4", to_ids="1")]}],
    )
    id_ = content["Event"]["uuid"]
    (tmp_path / "manifest.json").write_text(json.dumps({id_: {"timestamp": "1"}}))
    (tmp_path / f"{id_}.json").write_text(json.dumps(content))
    forms = [content, [content], {"response": [content]}]
    for found in (read_indicators(tmp_path), *(read(json.dumps(form)) for form in forms)):
        assert found.frame.select("value", "labels", "confidence").rows() == [
            ("192.0.2.1", "Campaign 1, c2, tlp:green", 75),
            ("evil.example", "Campaign 1, tlp:green", None),
            ("192.0.2.4", "Campaign 1, tlp:green", None),
        ]
        assert found.problems["cause"].to_list() == [NOT_FOR_DETECTION, REVOKED, values.UNSEEN]


def test_a_byte_that_is_no_utf8_costs_only_its_attribute_or_object(tmp_path):
    campaign = json.dumps(event(1, attribute("domain", "café.example"), attribute("ip-dst", "192.0.2.1")))
    objects = bundle(indicator(1, "192.0.2.2", name="café"), indicator(2, "192.0.2.1"))
    campaign, objects = (text.encode().replace(rb"\u00e9", b"\xe9") for text in (campaign, objects))
    (tmp_path / "manifest.json").write_text('{"a": {}}')
    (tmp_path / "a.json").write_bytes(campaign)
    for found in (read_indicators(tmp_path), read_content(campaign, "a"), read_content(objects, "a")):
        assert found.frame["value"].to_list() == ["192.0.2.1"]
        assert [note[:23] for note in found.notes()] == ["left out 1: a malformed"]


def test_a_files_name_need_not_be_utf8():
    assert read_content(b"192.0.2.1", "caf\udce9.txt").frame["source"].to_list() == ["caf?.txt"]


def test_labels_cannot_steer_a_terminal_or_grow_without_end():
    (labels,) = read(f"ip,tags\n192.0.2.1,\x1b[2Ja\u202eb{'x' * 9000}").frame["labels"]
    assert labels.startswith("[2Ja b") and len(labels) <= 200


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("192.0.2.1".encode("utf-16"), "UTF-8"),
        (b"<!DOCTYPE html>\nevil.example", "web page"),
        (b'{"objects": [{"type": "indic', "JSON is broken"),
        (b'{"a":' * 100_000, "JSON is broken"),
        (b'{"error": "denied"}', "neither a STIX bundle nor a MISP event"),
        (b"Service unavailable", "no indicator.*line 1: Service unavailable"),
        (None, "No such file"),
    ],
    ids=range(7),
)
def test_what_is_no_list_is_refused_with_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "list").write_bytes(content)
    with pytest.raises(UserError, match=f"cannot read the indicators in .*{cause}"):
        read_indicators(tmp_path / "list")


@pytest.mark.parametrize("text", ["", "# nothing today\n", "ip,tags\n", "[]", '{"type": "bundle"}'])
def test_a_list_may_be_empty(text):
    assert read(text).frame.equals(pl.DataFrame(schema=SCHEMA))


def test_limits_hold_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    (path := tmp_path / "list.gz").write_bytes(gzip.compress(b"192.0.2.1\n192.0.2.2"))
    assert read_indicators(path).frame.height == 2
    monkeypatch.setattr(entries, "MOST_INDICATORS", 1)
    with pytest.raises(UserError, match="more than 1 indicators"):
        read_indicators(path)
    monkeypatch.setattr(reading, "MOST_LINES", 0)
    with pytest.raises(UserError, match="lines"):
        read_indicators(path)
    monkeypatch.setattr(reading, "MOST_BYTES", 10)
    with pytest.raises(UserError, match="MB"):
        read_indicators(path)
