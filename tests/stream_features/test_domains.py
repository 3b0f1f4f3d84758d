import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from publicsuffixlist import PSLFILE, PublicSuffixList

from stream_features.domains import LOCAL, POPULAR, RENTED, REPUTATION, SHARED, name_facts, parent_with

TWIN = PublicSuffixList()


def registered_domains(names):
    pairs = zip(names, name_facts(names)["domain"].tolist(), strict=True)
    return pl.Series([parent_with(name, domain) if name else None for name, domain in pairs], dtype=pl.String)


def test_every_rule_of_the_list_gives_what_the_library_gives():
    with open(PSLFILE, encoding="utf-8") as file:
        rules = [line.strip().lstrip("!*.") for line in file if line.strip() and not line.startswith("//")]
    rules += [rule.encode("idna").decode() for rule in rules if not rule.isascii()]
    names = [before + rule for rule in rules for before in ("", "a.", "b.a.")]
    assert registered_domains(pl.Series(names)).to_list() == [TWIN.privatesuffix(name) for name in names]


LABELS = st.sampled_from(["a", "é", "www", "co", "uk", "ck", "city", "kobe", "jp", "github", "io", "lan"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.lists(LABELS, min_size=1, max_size=5).map(".".join), max_size=30))
def test_a_domain_has_the_hash_of_its_own_name(names):
    series = pl.Series(["sliced.off", *names], dtype=pl.String)[1:]
    domains = registered_domains(series)
    assert domains.to_list() == [name and TWIN.privatesuffix(name) for name in names]
    assert name_facts(series)["domain"].tolist() == name_facts(domains)["name"].tolist()


def test_addresses_have_no_domain():
    assert registered_domains(pl.Series(["192.0.2.1", "2001:db8::1", "::ffff:10.0.0.1", ""])).count() == 0


@pytest.mark.parametrize(
    ("name", "standing"),
    [
        ("never-seen.google.com", POPULAR),
        ("google.com.evil-4711.net", 0),
        ("d4711abc.cloudfront.net", RENTED),
        ("evil-4711.sharepoint.com", POPULAR | RENTED | SHARED),
        ("evil-4711.table.core.windows.net", POPULAR | RENTED | SHARED),
        ("www.googleapis.com", POPULAR),
        ("evil.mooo.com", RENTED | SHARED),
        ("192.0.2.1.nip.io", RENTED | SHARED),
        ("api.telegram.org", POPULAR | RENTED | SHARED),
        ("2.0.0.127.list.dnswl.org", REPUTATION),
        ("printer.office.lan", LOCAL),
        ("1.2.0.192.in-addr.arpa", LOCAL),
        ("c2.evil.example", 0),
    ],
)
def test_standing(name, standing):
    assert name_facts(pl.Series([name]))["standing"][0] == standing


def test_the_hash_never_changes():
    assert name_facts(pl.Series(["example.com"]))["name"][0] == 7428290378385119699
