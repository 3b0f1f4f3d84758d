"""What the feed hears of an incident that has much to tell."""

from detector.incidents.ledger import Cases, Ledger
from detector.records.incident import Listing, Reason
from detector.signals.answers import Answers
from detector.signals.finding import Finding, Host
from tests.support.engine import HOST, settings


class Book:
    def __init__(self):
        self.ledger, self.count = Ledger(settings(), 0, 20, Cases(), Answers([], [])), 0

    def take(self, kind, weight=40, port=443):
        """Whether the feed gets a record that has the reason. Severity is at its highest from the start."""
        self.count += 1
        peer = f"203.0.113.{self.count}"
        listing = Listing(value=peer, source="list") if kind == "indicator" else None
        reason = Reason(
            kind=kind,
            text="",
            view="link",
            window=1,
            proto="tcp",
            port=port,
            share=1,
            peer=peer,
            indicator=listing,
        )
        times = {"first_seen": 0, "last_seen": 0, "until": 10**9}
        host = Host(1, HOST, None, True)
        finding = Finding(host=host, topic=self.count, weight=weight, reasons=[reason], flows=1, **times)
        changes = self.ledger.take(finding, 0, provisional=False)
        return any(each.announce and peer in [r.peer for r in each.incident.reasons] for each in changes)


def test_many_services_use_up_neither_the_records_of_indicators_nor_those_of_new_kinds():
    book = Book()
    assert [book.take("sweep", port=port) for port in range(1, 51)] == [True] * 6 + [False] * 44
    assert [book.take("indicator") for _ in range(100)] == [True] * 64 + [False] * 36
    assert [book.take(kind, 1) for kind in ("upload", "beacon", "upload")] == [True, True, False]
    (case,) = book.ledger.live()
    assert len(case.told) == 6 + 64 + 2 and len(case.findings) == 12


def test_many_indicators_do_not_use_up_the_records_of_services():
    book = Book()
    assert all(book.take("indicator") for _ in range(10))
    assert all(book.take("sweep", port=port) for port in (22, 445))


def test_weightier_findings_do_not_push_out_the_only_one_of_a_kind():
    book = Book()
    book.take("upload", 1)
    for port in range(1, 31):
        book.take("sweep", port=port)
    (case,) = book.ledger.live()
    assert {reason.kind for reason in case.incident.reasons} == {"sweep", "upload"}
