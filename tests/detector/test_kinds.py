import pytest

from detector.records.incident import Measure, Reason
from detector.records.kinds import techniques_for


def reason(kind, port, flows=100):
    rate = Measure(feature="rate", unit="flows", value=flows, usual=None, similar=1, share=1)
    return Reason(
        kind=kind, text="", view="service", window=600, proto="tcp", port=port, share=1, measures=[rate]
    )


@pytest.mark.parametrize(
    ("shown", "home", "ids"),
    [
        (reason("sweep", 445), True, ["T1046", "T1021.002"]),
        (reason("sweep", 445), False, ["T1595"]),
        (reason("sweep", 25), True, []),
        (reason("burst", 22), False, ["T1110"]),
        (reason("burst", 80), True, []),
        (reason("burst", 80, flows=12_000), True, ["T1498"]),
        (reason("burst", 53), True, ["T1071.004"]),
        (reason("upload", 443), True, ["T1048"]),
        (reason("upload", 443), False, []),
    ],
)
def test_a_hint_depends_on_the_shape_the_port_and_the_side(shown, home, ids):
    assert [technique.id for technique in techniques_for([shown, shown], home)] == ids


def test_a_sub_technique_links_to_its_own_page():
    assert (
        techniques_for([reason("burst", 53)], True)[0].url == "https://attack.mitre.org/techniques/T1071/004/"
    )
