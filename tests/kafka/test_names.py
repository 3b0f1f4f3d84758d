"""Names and leases through a real broker."""

from tests.support.broker import wait_until
from tests.support.engine import HOST, STORE, backup, calm, merged
from tests.support.names import batch, lease, lookup
from tests.support.traffic import assert_undisturbed, records


def test_names_and_leases_outlive_their_worker(service):
    moved = "10.0.0.77"
    told = lease(1, HOST, 1, "laptop"), lookup(50, "a.example", STORE), lease(55, moved, 1)
    before, after = (
        records(merged(calm(0, 60), batch(*told))),
        records(merged(calm(60, 75), backup(63, moved))),
    )
    service.configure(kafka={"session_timeout": 2})
    worker = service.start_worker()
    for part in before[:2000], before[2000:]:  # so that the second lease is in the journal alone
        total = worker.metric("records_total") + len(part)
        service.send(part)
        wait_until(lambda total=total: worker.metric("records_total") == total, "the records")
    worker.kill()
    service.start_worker()
    service.send(after)
    assert_undisturbed(service, before + after)
    summary = next(each["summary"] for each in service.read_json("incidents") if each["host"] == moved)
    assert summary.startswith("laptop") and "a.example" in summary
