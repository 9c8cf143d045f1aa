import io
import json
from contextlib import redirect_stderr

import pytest

from roost.agent.fleet_file import parse_fleet
from roost.cli.main import main
from roost.cli.replay.replay import MAX_SAMPLES, Replay
from roost.cli.replay.shape_table import TraceShape
from roost.cli.replay.trace import Arrival
from tests.rig.ledger import configured

FILES = {
    "fleet.yaml": "nodes: [{name: 'cn-{n}', count: 2, resources: {VCPU: 8}}]",
    "trace.csv": "at,lifetime,VCPU\n0,,2\n10,,2\n20,5,8\n25,5,8\n",
    "pack.conf": "[scheduler]\nstrategy = pack\n",
    "double.conf": "[DEFAULT]\ncpu_allocation_ratio = 2\n",
    "bad.conf": "[scheduler]\nstrategy = tight\n",
    "bad.json": '[{"name": "tiny", "resources": {"VCPUS": 1}}]',
}
SIMULATE = ("simulate", "--fleet", "fleet.yaml", "--trace", "trace.csv")


@pytest.fixture
def simulate(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return lambda *arguments: cli(None, *SIMULATE, *arguments)


def test_it_counts_what_was_placed_and_refused(simulate):
    ran = simulate("-f", "json")
    result = ran.json
    assert "no node has room for it now" in result["first_refusal"].pop("reason")
    assert result == {
        "placed": 2,
        "refused": 2,
        "refused_resources": {"VCPU": 16},
        "capacity": {"VCPU": 16},
        "peak_used": {"VCPU": 4},
        "first_refusal": {"at": 20, "used": {"VCPU": 4}},
    }
    assert (ran.status, ran.err) == (0, "")
    assert "VCPU=25.0%" in simulate().out


def test_a_departure_goes_before_an_arrival_at_the_same_time(simulate, tmp_path):
    (tmp_path / "trace.csv").write_text("at,lifetime,VCPU\n0,,8\n0.1,0.2,8\n0.3,1,8\n1.2,1,8\n")
    result = simulate("-f", "json").json
    assert (result["placed"], result["first_refusal"]["at"]) == (3, 1.2)


def test_configuration_files_are_merged(simulate):
    result = simulate("--config-file", "pack.conf", "--config-file", "double.conf", "-f", "json").json
    assert (result["refused"], result["capacity"]) == (0, {"VCPU": 32})


def test_each_compared_file_is_laid_over_the_baseline_alone(simulate):
    rows = simulate("--compare", "double.conf", "--compare", "pack.conf", "-f", "json").json
    assert [(row["configuration"], row["refused"], row["capacity"]["VCPU"]) for row in rows] == [
        ("(baseline)", 2, 16),
        ("double.conf", 0, 32),
        ("pack.conf", 0, 16),
    ]
    rows = simulate("--config-file", "double.conf", "--compare", "pack.conf", "-f", "json").json
    assert [row["capacity"]["VCPU"] for row in rows] == [32, 32]


def test_a_misspelt_option_is_pointed_out(simulate, tmp_path):
    (tmp_path / "slip.conf").write_text("[scheduler]\nstratgy = pack\n")
    assert "stratgy" in simulate("--compare", "slip.conf").err


def test_a_comparison_is_a_table(simulate):
    _, *rows = simulate("--compare", "pack.conf").out.splitlines()
    assert [row.split() for row in rows] == [["(baseline)", "2", "2", "VCPU=16", "VCPU=25.0%"], ["pack.conf", "4", "0"]]


def test_flavors_guide_packing(simulate, tmp_path):
    (tmp_path / "fleet.yaml").write_text("nodes: [{name: a, resources: {VCPU: 8}}, {name: b, resources: {VCPU: 10}}]")
    (tmp_path / "trace.csv").write_text("at,lifetime,VCPU\n0,,2\n1,,8\n2,,8\n")
    (tmp_path / "flavors.json").write_text(json.dumps([{"name": "large", "resources": {"VCPU": 8}}]))
    packed = ("--config-file", "pack.conf", "-f", "json")
    assert simulate(*packed).json["refused"] == 1
    assert simulate(*packed, "--flavors", "flavors.json").json["refused"] == 0


def test_the_plot_names_each_configuration_as_it_is_written(simulate, tmp_path):
    (tmp_path / "_$\\x$.conf").write_text(FILES["pack.conf"])
    assert simulate("--compare", "_$\\x$.conf", "--plot", "plot.svg").status == 0
    drawing = (tmp_path / "plot.svg").read_text()
    assert all(text in drawing for text in ("(baseline)", "_$\\x$.conf", "VCPU in use"))


def test_an_empty_trace_and_an_empty_fleet_give_results(simulate, tmp_path):
    (tmp_path / "fleet.yaml").write_text("nodes: []")
    assert simulate("--compare", "pack.conf", "--plot", "plot.svg").out.count("VCPU=20") == 2
    (tmp_path / "trace.csv").write_text("at,lifetime\n")
    assert simulate().out.split() == ["placed", "0", "refused", "0"]


def test_progress_shows_on_a_terminal(simulate):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with redirect_stderr(Terminal()) as shown:
        assert main([*SIMULATE, "--compare", "pack.conf"]) == 0
    assert "pack.conf" in shown.getvalue()
    assert "0/4" in shown.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--compare", "bad.conf"], "--compare bad.conf"),
        (["--compare", "missing.conf"], "missing.conf"),
        (["--plot", "plot.doc"], ".png"),
        (["--plot", "missing/plot.png"], "no such folder"),
        (["--flavors", "bad.json"], "bad.json, flavor tiny"),
        (["--flavors", "pack.conf"], "not valid JSON"),
    ],
)
def test_bad_input_is_refused_before_any_replay(simulate, arguments, message):
    ran = simulate(*arguments)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err


def test_a_long_replay_keeps_a_bounded_number_of_evenly_spaced_samples():
    replay = Replay(parse_fleet({"nodes": [{"name": "cn", "resources": {"VCPU": 1}}]}), configured())
    replay.run(Arrival(at, 1, TraceShape({"VCPU": 1}, {})) for at in range(MAX_SAMPLES + 100))
    assert [sample.arrivals for sample in replay.samples] == list(range(2, MAX_SAMPLES + 101, 2))


@pytest.mark.parametrize(
    ("entry", "flags", "placed"),
    [
        ("resources: {VCPU: 8}, ratios: {VCPU: 4}", (), 1),
        ("resources: {VCPU: {total: 8, allocation_ratio: 4}}", (), 1),
        ("resources: {VCPU: 8}", ("--config-file", "double.conf"), 1),
        ("resources: {}, devices: [{name: cpu, resources: {VCPU: 8}, ratios: {VCPU: 4}}]", (), 1),
        ("resources: {VCPU: {total: 8, max_unit: 16}}, ratios: {VCPU: 4}", (), 2),
    ],
)
def test_whatever_the_ratio_one_guest_gets_no_more_than_the_node_has(simulate, tmp_path, entry, flags, placed):
    (tmp_path / "fleet.yaml").write_text(f"nodes: [{{name: cn, {entry}}}]")
    (tmp_path / "trace.csv").write_text("at,lifetime,VCPU\n0,1,16\n5,1,8\n")
    result = simulate(*flags, "-f", "json").json
    assert (result["placed"], result["refused"]) == (placed, 2 - placed)


@pytest.mark.parametrize(
    ("capabilities", "wanted", "placed"),
    [
        ("{}", "x86_64", 4),
        ("{}", "aarch64", 0),
        ("{'cpu_info:arch': aarch64}", "aarch64", 4),
        ("{'cpu_info:arch': aarch64}", "x86_64", 0),
        ("{supported_instances: ['i686,kvm,hvm']}", "i686", 4),
    ],
)
def test_fleet_nodes_have_an_architecture(simulate, tmp_path, capabilities, wanted, placed):
    (tmp_path / "fleet.yaml").write_text(f"nodes: [{{name: a, resources: {{VCPU: 32}}, capabilities: {capabilities}}}]")
    (tmp_path / "arch.conf").write_text(f"[filter_scheduler]\nimage_properties_default_architecture = {wanted}\n")
    assert simulate("--config-file", "arch.conf", "-f", "json").json["placed"] == placed


def test_an_architecture_is_one_word(simulate, tmp_path):
    (tmp_path / "fleet.yaml").write_text("nodes: [{name: a, resources: {}, capabilities: {'cpu_info:arch': [a, b]}}]")
    ran = simulate()
    assert (ran.status, "cpu_info:arch of 'a' must be one word" in ran.err) == (2, True)
