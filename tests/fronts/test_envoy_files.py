"""Descriptor files: what `sluicegate check` makes of them, and reloads."""

import pytest

from sluicegate_service.cli import main
from tests.fronts.descriptors import ask, descriptor, stay_within_one_day
from tests.harness.processes import eventually


@pytest.fixture
def check(tmp_path, capsys):
    def run(**files):
        (tmp_path / "config.yaml").write_text("envoy: {config_dir: rules}")
        (tmp_path / "rules").mkdir()
        for name, text in files.items():
            (tmp_path / f"rules/{name}.yaml").write_text(text)
        code = main(["check", str(tmp_path / "config.yaml")])
        return code, "".join(capsys.readouterr()).splitlines()

    return run


def rules(*descriptors, domain="edge"):
    return f"domain: {domain}\ndescriptors:\n" + "".join(f"  - {it}\n" for it in descriptors)


def daily(count, domain="edge"):
    return rules(
        f"{{key: ip, rate_limit: {{unit: day, requests_per_unit: {count}}}}}", domain=domain
    )


def test_check_prints_the_tree(check):
    inner = "{key: b, shadow_mode: true, rate_limit: {unit: Hour, requests_per_unit: 5, name: n}}"
    code, lines = check(edge=rules(f"{{key: a, value: on, descriptors: [{inner}]}}"))
    assert code == 0
    assert lines[-3:] == [
        "Envoy domain 'edge'",
        "  'a=on': no limit",
        "    'b': 5 per hour, named 'n', shadow",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("descriptors: []", "domain"),
        (rules(domain='""'), "domain"),
        (rules("{key: ''}"), ":3: descriptors.0.key"),
        (rules("{key: a, ratelimit: {}}"), "ratelimit: unknown key"),
        (rules("{key: a, 5: b}"), "5: unknown key"),
        (rules("{key: a, value: b}", "{key: a, value: b}"), ":4: descriptors.1: 'a=b' is repeated"),
        (rules("{key: a, rate_limit: {unit: fortnight}}"), "unit"),
        (rules("{key: a, rate_limit: {requests_per_unit: 1}}"), "unit"),
        (rules("{key: a, rate_limit: {unit: day, unlimited: true}}"), "unlimited"),
        (rules("{key: a, rate_limit: {unit: day, replaces: [{name: ''}]}}"), "replaces.0.name"),
        (rules("{key: a, rate_limit: {unit: day, name: n, replaces: [{name: n}]}}"), "itself"),
        (rules("{key: a, value: b, share_threshold: true}"), "share_threshold: needs a `*`"),
        (rules("{key: a, quota_mode: true}"), "quota_mode: is not supported"),
        (daily(-1), "requests_per_unit"),
        (daily(2**32), "requests_per_unit"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(check, text, cause):
    code, (line,) = check(edge=text)
    assert code == 2
    assert "edge.yaml:" in line
    assert cause in line


def test_a_domain_in_two_files_is_refused(check):
    code, (line,) = check(a=daily(1), b=daily(2))
    assert code == 2
    assert line.endswith("b.yaml: the domain 'edge' is in a.yaml too")


def test_a_folder_without_files_is_refused(check):
    code, (line,) = check()
    assert code == 2
    assert "no .yaml or .yml file" in line


def publish(folder, version, **files):
    """Updates the folder as the kubelet updates a ConfigMap's."""
    (folder / f"..{version}").mkdir(parents=True)
    for name, text in files.items():
        (folder / f"..{version}/{name}.yaml").write_text(text)
    (folder / "..next").symlink_to(f"..{version}")
    (folder / "..next").rename(folder / "..data")
    for name in files:
        if not (link := folder / f"{name}.yaml").is_symlink():
            link.symlink_to(f"..data/{name}.yaml")


def test_changed_files_are_reloaded_and_keep_usage(new_fleet):
    def remaining(domain):
        return ask(fleet[0], descriptor(ip="1"), domain=domain).statuses[0].limit_remaining

    stay_within_one_day()
    fleet = new_fleet({"envoy": {"config_dir": "rules"}})
    publish(fleet.folder / "rules", 1, edge=daily(2))
    fleet.start()
    assert remaining("edge") == 1
    publish(fleet.folder / "rules", 2, edge=daily(10), new=daily(5, "new"))
    eventually(lambda: fleet[0].events("reloaded the config"))
    assert (remaining("edge"), remaining("new")) == (8, 4)
    publish(fleet.folder / "rules", 3, edge=daily(99), new="domain: [")
    (refused,) = eventually(lambda: fleet[0].events("kept the last good config"))
    assert "new.yaml" in refused["cause"]
    assert (remaining("edge"), remaining("new")) == (7, 3)
