import gzip

import pytest

from roost.cli.replay.shape_table import MAX_COLUMNS
from roost.cli.replay.trace import read_trace
from roost.common.errors import InvalidInput

CLEAN = "at,lifetime,VCPU,MEMORY_MB,hw:numa_nodes\n0,300,8,14336,\n0.5,,1,768,1\n"
ARRIVALS = [
    (0, 300, ({"VCPU": 8, "MEMORY_MB": 14336}, {})),
    (0.5, None, ({"VCPU": 1, "MEMORY_MB": 768}, {"hw:numa_nodes": "1"})),
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "trace.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(tmp_path / "trace.csv")

    return read


SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "title and empty rows": f"Arrivals, week 3\n\n{CLEAN},,,,\n\n",
    "padded": CLEAN.replace(",", " , "),
    "quoted": CLEAN.replace("300", '"300"').replace("VCPU", '"VCPU"'),
    "headings as words": CLEAN.replace("at,lifetime,VCPU,MEMORY_MB", "At,Lifetime,vCPU,Memory MB"),
    "whole numbers with a point": CLEAN.replace(",8,", ",8.0,").replace("768,1", "768.0,1.0"),
    "thousands spaces": CLEAN.replace("14336", "14\xa0336"),
    "out of order": "VCPU,hw:numa_nodes,lifetime,MEMORY_MB,at\n1,1,,768,0.5\n8,,300,14336,0\n",
    "remarks": 'Name,at,lifetime,VCPU,MEMORY_MB,hw:numa_nodes,# a: b\nweb,0,300,8,14336,,"x,\ny"\ndb,0.5,,1,768,1\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_trace_reads_the_same_however_it_was_saved(read, form):
    assert [each[:3] for each in read(SAVED[form])] == ARRIVALS


def test_arrivals_at_one_time_keep_their_order(read):
    assert [each.demand.resources["VCPU"] for each in read("at,lifetime,VCPU\n5,,3\n5,,1\n0,,4\n5,,2")] == [4, 3, 1, 2]


def test_an_extra_spec_may_have_any_key(read):
    [arrival] = read("at,lifetime,VCPU,property:ssd,property:at,Trait:custom_x\n0,,1,1.0,home,required")
    assert arrival.demand.extra_specs == {"ssd": "1.0", "at": "home", "trait:CUSTOM_X": "required"}


FAULTS = {
    "has no header": "",
    "line 1: the header has no column lifetime": "at,VCPU\n0,1",
    "line 1: the column VCPU stands twice": "at,lifetime,VCPU,vcpu\n",
    "did you mean VCPU": "at,lifetime,VCPUS\n",
    f"at most {MAX_COLUMNS} columns": "at,lifetime," + ",".join(f"a:{n}" for n in range(MAX_COLUMNS)),
    "line 3: it has 2 cells": "at,lifetime,VCPU\n0,,1\n0,1",
    "line 2: '7' stands in a column with no heading": "at,lifetime,VCPU\n0,,1,7",
    "line 2: at must be a number of 0 or more, not 'nan'": "at,lifetime,VCPU\nnan,,1",
    "line 2: lifetime must be a number of 0 or more, not '-1'": "at,lifetime,VCPU\n0,-1,1",
    "line 2: VCPU must be a whole number": "at,lifetime,VCPU\n0,,1.5",
    "line 2: MEMORY_MB is '14,336', which is ambiguous": 'at,lifetime,MEMORY_MB\n0,,"14,336"',
    "line 2: at is '1.200', which is ambiguous": "at;lifetime;VCPU\n1.200;;1",
    "line 2: the shape asks for no resources": "at,lifetime,VCPU\n0,,0",
    "line 2: trait:CUSTOM_X must be required or forbidden": "at,lifetime,VCPU,trait:CUSTOM_X\n0,,1,yes",
    "unexpected end of data": 'at,lifetime,VCPU,notes\n0,,1,"open\n1,,1,\n',
    "damaged gzip": gzip.compress(CLEAN.encode(), mtime=0)[:-12],
    "save it as CSV": b"PK\x03\x04",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_file_and_line(read, message):
    with pytest.raises(InvalidInput) as raised:
        read(FAULTS[message])
    assert "trace.csv" in raised.value.message
    assert message in raised.value.message


def test_an_unknown_hw_key_is_kept_with_one_warning(read, capsys):
    arrivals = read("at,lifetime,VCPU,hw:numa_mempolicy\n0,,1,strict\n1,,2,strict")
    assert [each.demand.extra_specs for each in arrivals] == [{"hw:numa_mempolicy": "strict"}] * 2
    assert capsys.readouterr().err.count("ignores the unknown extra spec 'hw:numa_mempolicy'") == 1


@pytest.mark.parametrize(
    "text",
    [
        "name,at,lifetime,VCPU\nsum,0,,1\ndb,1,,2\nTotal,1,,3",
        "at,lifetime,VCPU\n0,,1\n1,,2\nTOTAL:,,3\n,,\n\n",
        'project;at;lifetime;VCPU\r\na;0;;1\r\nb;1;;2\r\n"Grand Total";;;3\r\n"";"";"";""\r\n',
        ",at,lifetime,VCPU\n,0,,1\n,1,,2\nSum\n",
    ],
)
def test_a_last_row_of_totals_is_left_out_and_its_line_is_named(read, capsys, text):
    assert [each.demand.resources for each in read(text)] == [{"VCPU": 1}, {"VCPU": 2}]
    assert capsys.readouterr().err.endswith("trace.csv, line 4: it is left out, as a row of totals\n")


def test_a_project_may_be_named_total(read, capsys):
    assert [each.project for each in read("project,at,lifetime,VCPU\nTotal,0,,1")] == ["Total"]
    assert capsys.readouterr().err == ""
