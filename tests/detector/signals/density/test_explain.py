import pytest

from tests.support.engine import HOST, Watch, addresses, made, spread


@pytest.mark.parametrize("network", ["10.7", "198.19"])
@pytest.mark.parametrize("sent", [0, 62, 2000, 3_000_000])
def test_a_reason_gives_the_bytes_that_were_sent(network, sent):
    watch = Watch()
    watch.run(64, made("sweep", spread(61, 2, 900), HOST, addresses(network, range(900)), 445, sent))
    reason = watch.only().reasons[0]
    assert (reason.port, reason.inside) == (445, network == "10.7")
    assert reason.measures[-1].value == sent
