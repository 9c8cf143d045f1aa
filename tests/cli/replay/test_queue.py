"""`roost simulate --queue`, and the columns of a trace that describe a request."""

import pytest

FLEET = "nodes: [{name: 'n{n}', count: 2, resources: {VCPU: 1}}]"


@pytest.fixture
def simulate(cli, tmp_path):
    def run(trace, *flags):
        (tmp_path / "fleet").write_text(FLEET)
        (tmp_path / "trace").write_text(trace)
        return cli(None, "simulate", "--fleet", tmp_path / "fleet", "--trace", tmp_path / "trace", *flags)

    return run


def test_a_batch_waits_and_a_short_job_is_backfilled_by_its_limit_and_not_its_lifetime(simulate):
    trace = "at,lifetime,Project,count,VCPU,Time limit\n0,100,a,1,1,100\n1,10,a,2,1,10\n2,5,a,1,1,500\n3,999,a,1,1,50\n"
    result = simulate(trace + "4,1,a,3,1,1\n", "--queue", "-f", "json").json
    assert (result["placed"], result["refused"], result["never_started"]) == (4, 1, 0)
    assert result["waits"] == {"mean": (99 + 108) / 4, "p99": 108, "longest": 108}
    assert "mean 52 s, p99 108 s, longest 108 s" in simulate(trace, "--queue").out
    assert "waits" not in simulate(trace, "-f", "json").json


def test_a_victim_gets_its_notice_and_waits_again(simulate):
    trace = "at,lifetime,count,VCPU,preemptible,priority\n0,100,2,1,TRUE,\n10,20,1,1,,-1\n70,1,1,1,yes,0\n"
    result = simulate(trace, "--queue", "-f", "json").json
    assert (result["preempted"], result["waits"]["mean"]) == (1, (30 + 30) / 3)
    assert simulate(trace, "-f", "json").json["placed"] == 3


def test_a_row_behind_one_that_never_ends_is_counted_apart(simulate):
    result = simulate("at,lifetime,count,VCPU\n0,,2,1\n1,5,1,1\n", "--queue", "-f", "json").json
    assert (result["placed"], result["never_started"]) == (1, 1)


@pytest.mark.parametrize(
    ("column", "text"),
    [
        ("count", "0"),
        ("count", "1001"),
        ("priority", "high"),
        ("priority", "9999999"),
        ("preemptible", "2"),
        ("time_limit", "-1"),
    ],
)
def test_a_bad_cell_is_named(simulate, column, text):
    ran = simulate(f"at,lifetime,VCPU,{column}\n0,1,1,{text}\n", "--queue")
    assert (ran.status, "line 2" in ran.err, column in ran.err) == (2, True, True)
