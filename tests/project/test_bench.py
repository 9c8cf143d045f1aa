import gzip

import pytest

from bench import agents, costliest, plans, waiting
from bench.packing import main


def last_rows(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines()[1:]]


def test_azure_counts_refused_vcpus(tmp_path, capsys):
    trace = "at,lifetime,VCPU,MEMORY_MB\n0,,1,1\n0,,1,1\n1,,22080,1\n"
    (tmp_path / "arrivals.csv.gz").write_bytes(gzip.compress(trace.encode()))
    main(["azure", str(tmp_path), "--node", "22080x1"])
    assert [(row[3], row[5]) for row in last_rows(capsys)] == [("spread", "22080"), ("stack", "0"), ("pack", "0")]


def test_openb_fits_each_share_on_one_device(tmp_path, capsys):
    (tmp_path / "openb_node_list_gpu_node.csv").write_text("sn,cpu_milli,memory_mib,gpu\na,900,900,4\nb,900,900,2\n")
    (tmp_path / "openb_pod_list_default.csv").write_text("cpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,1,600\n")
    main(["openb", str(tmp_path), "--list", "default", "--seeds", "1"])
    assert [row[1:3] for row in last_rows(capsys)] == [["bestfit", "60.00"], ["pack", "60.00"]]


def test_decisions_are_timed_under_both_strategies(capsys):
    main(["decision", "--nodes", "10", "--decisions", "10"])
    assert [row[0] for row in last_rows(capsys)] == ["spread", "pack"]


@pytest.mark.long
def test_releases_start_waiting_requests_with_and_without_time_limits(capsys):
    waiting.main(["--nodes", "200", "--waiting", "100", "--rounds", "2"])
    _rule, *rows, batch = last_rows(capsys)
    assert [float(row[-2].strip("%")) > 0 for row in rows] == [True, True]
    assert batch[:4] == ["a", "batch", "of", "200:"]


@pytest.mark.long
def test_the_search_lists_unlike_requests_and_then_the_largest_batches(capsys):
    costliest.main(["--nodes", "20", "--tries", "12"])
    rows = capsys.readouterr().out.splitlines()[3:]
    assert len({row.split("|")[5] for row in rows}) > 2
    assert "count 1000" in rows[-1]


@pytest.mark.long
@pytest.mark.servers
def test_each_of_a_few_agents_has_one_quorum_queue_and_comes_back(capsys):
    assert agents.main(["--agents", "3", "--idle", "1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    shared, daemons = 4, 3 + 3
    assert [line.split(",")[0] for line in lines if line.startswith("Queues")] == [
        f"Queues: {shared + daemons} quorum"
    ] * 2


@pytest.mark.long
def test_the_gain_of_each_plan_is_worked_out_from_its_moves(tmp_path, capsys):
    (path := tmp_path / "snapshot.csv.gz").write_bytes(
        gzip.compress(b"node,VCPU,MEMORY_MB\ncn-1,4,20000\ncn-2,4,20000\n")
    )
    plans.main(["files", str(path)])
    outcomes = [line.split(" | ")[1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert outcomes[:3] == ["1 in 1 moves"] * 3 and outcomes[-1] == "0 of 1 can be lost, 2 stranded, 1 proved"
