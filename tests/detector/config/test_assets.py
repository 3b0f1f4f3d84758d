import pytest

from detector.config.assets import asset_of, read_assets
from detector.records.incident import Asset
from stream_features.errors import UserError
from tests.support.engine import HOST, OTHER, Watch, sweep

PAYROLL = Asset(name="Büro, 1", role="payroll", criticality="high")


@pytest.fixture
def written(tmp_path):
    def write(content):
        (path := tmp_path / "assets.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        'address,name,role,criticality\n10.0.0.1,"Büro, 1",payroll,high',
        '\ufeffAddress,Name,Role,Criticality\r\n10.0.0.1,"Büro, 1",payroll,HIGH\r\n,,,\r\n\r\n',
        'address,name,role,criticality\r10.0.0.1,"Büro, 1",payroll,high\r',
        "sep=;\nIP Address;Name;Role;Criticality\n10.0.0.1;Büro, 1;payroll;High\n",
        "role\tcriticality\tname\tip\npayroll\thigh\tBüro, 1\t10.0.0.1/32\n",
        'ip , name, role, criticality\n 10.0.0.1\xa0, "Büro, 1", payroll , high \n',
        'Our assets,,,\n\n"host","ip","name","role","criticality","notes"\n'
        'pc,10.0.0.1,"Büro, 1",payroll,high,"a\nb"',
        'Hostname,IP_Address,Role,Criticality\n"Büro, 1",10.0.0.1,payroll,high\n',
        'Host,IP,Role,Criticality\n"Büro, 1",10.0.0.1,payroll,high\n',
        '# addresses\naddress,name,role,criticality\n# floor 1\n10.0.0.1,"Büro, 1",payroll,high\n',
        'address,name,role,criticality\n,spare laptop,,low\n10.0.0.1,"Büro, 1",payroll,high\n10.0.0.2\n',
        'Network,,,\naddress,name,role,criticality\n10.0.0.1,"Büro, 1",payroll,high\n',
    ],
)
def test_a_list_is_read_as_people_save_it(written, content):
    assert asset_of(read_assets(written(content)), HOST) == PAYROLL


def test_the_narrowest_entry_wins(written):
    assets = read_assets(
        written("address,name\n10.0.0.0/8,all\n10.0.0.1,one\n10.0.0.9/24,floor\nFD00:0::/8,six\n")
    )
    found = [asset_of(assets, address) for address in (HOST, OTHER, "10.9.9.9", "fd00::1", "192.0.2.1")]
    assert [asset and asset.name for asset in found] == ["one", "floor", "all", "six", None]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no line names a column 'address'"),
        ("10.0.0.1,pc\n" * 50_000, "no line names a column 'address'"),
        ("title\naddress,name\n10.0.0.1,pc\n10.0.0.256,pc\n", "line 4: '10.0.0.256'"),
        ("address,criticality\n10.0.0.1,urgent\n", "line 2: the criticality is low, .* not 'urgent'"),
        ('address,name\n10.0.0.1,"pc\n10.0.0.2,printer\n', "line 3"),
        ("address,name\n10.0.0.1,Büro\n".encode("cp1252"), "save it as CSV in UTF-8"),
        ("address\tname\n10.0.0.1\tpc\n".encode("utf-16"), "save it as CSV in UTF-8"),
    ],
    ids=range(7),
)
def test_a_bad_list_is_refused_with_the_cause(written, content, cause):
    with pytest.raises(UserError, match=rf"assets\.csv: .*{cause}"):
        read_assets(written(content))


def test_a_missing_list_is_named(tmp_path):
    with pytest.raises(UserError, match=r"nowhere\.csv"):
        read_assets(tmp_path / "nowhere.csv")


def test_an_incident_names_its_asset_and_a_critical_one_is_more_severe(written):
    watch = Watch(assets=written(f"address,name,criticality\n{HOST},payroll,critical\n"), sensitivity=2)
    watch.engine.configure(read_assets(watch.detection.assets))
    watch.run(65, sweep(61), sweep(61, OTHER))
    first = {change.incident.host: change.incident for change in reversed(watch.changes)}
    assert first[HOST].summary.startswith(f"payroll ({HOST}) ") and first[OTHER].asset is None
    assert (first[HOST].severity, first[OTHER].severity) == ("medium", "low")
