"""Captures of a few ranks, and of calls whose size or group torch left out of their records."""

import json

import pytest

from helpers import set_args
from rewrite.converted import OUT, SOURCE, convert
from trace_lint import TraceLintError
from trace_lint.testing import Collective, Job

CONVERT = ("convert", SOURCE, "--out", OUT, "--for", "astra-sim")


def of_old_torch(*calls, size=4, ranks=(0, 1)):
    """Only the labels give sizes, and nothing gives a group."""
    job = Job(size, 1, calls or [Collective("all_reduce", 60)], ranks=list(ranks))
    stated = ("In msg nelems", "Out msg nelems", "dtype", "Process Group Name", "Group size", "Seq")
    set_args(job.events(), dict.fromkeys((*stated, "Process Group Ranks")))
    for label in job.events("nccl:"):
        label["args"] |= {"Input Dims": [[3, 20]], "Input type": ["c10::Half"]}
    for trace in job.kineto.values():
        trace["distributedInfo"].pop("pg_config")
    return job


def groups_written():
    return sorted(json.loads((OUT / "comm_groups.json").read_text()).values())


@pytest.mark.parametrize(
    ("op", "size"), [("all_reduce", 120), ("all_gather", 120), ("scatter", None)]
)
def test_a_label_gives_the_size_where_it_has_the_whole_input(op, size):
    _, (graph, _) = convert(of_old_torch(Collective(op, 60), size=2), "kineto")
    assert graph.comms("comm_size") == [(op, size)]


@pytest.mark.parametrize("ranks", [[0], [0, 1]])
def test_filling_in_is_offered_wherever_a_rank_is_missing(cli, ranks):
    Job(2, ranks=ranks).write(SOURCE, "kineto")
    status, output, _ = cli(*CONVERT[:4])
    assert (status, "--fill-ranks" in output) == (0, len(ranks) == 1)


def test_the_way_from_two_old_traces_to_a_whole_job(cli):
    of_old_torch().write(SOURCE, "kineto")
    status, output, _ = cli(*CONVERT[:3], "first", *CONVERT[4:])
    assert status == 1
    assert "--fill-ranks" in output
    assert "`--group all`" in output
    assert "To simulate" not in output
    status, _, errors = cli(*CONVERT, "--fill-ranks")
    assert (status, "`--group all`" in errors, OUT.exists()) == (2, True, False)
    status, output, _ = cli(*CONVERT, "--fill-ranks", "--group", "all")
    assert status == 0
    assert "rank 2: not recorded, and copied from rank 0" in output
    assert "all_reduce: taken to be among ranks 0-3, as stated" in output
    assert groups_written() == [[0, 1, 2, 3]]


def test_a_stated_group_can_be_limited_to_an_operation():
    job = of_old_torch(Collective("all_reduce", 60), Collective("all_gather", 60), ranks=[0])
    stated = ["all", "all_gather=0-1", "all_gather=2-3"]
    result, _ = convert(job, "kineto", for_tool="astra-sim", groups=stated, fill_ranks=True)
    assert result
    assert groups_written() == [[0, 1], [0, 1, 2, 3], [2, 3]]


@pytest.mark.parametrize(
    ("stated", "said"),
    [
        ("some", "is not like"),
        ("all_reduce=", "is not like"),
        ("0-4", "the job's last rank is 3"),
        ("allreduce=all", "applies to no collective"),
    ],
)
def test_a_stated_group_that_cannot_be_meant(stated, said):
    with pytest.raises(TraceLintError, match=said):
        convert(of_old_torch(), "kineto", groups=stated)


def test_a_stated_group_does_not_replace_a_recorded_one():
    with pytest.raises(TraceLintError, match="applies to no collective"):
        convert(Job(4, 1), groups="0-1")


def test_copies_get_groups_of_their_own():
    calls = [Collective("all_reduce", group=name) for name in ("tp", "dp")]
    job = Job(4, 1, calls, groups={"tp": [0, 1], "dp": [0, 2]}, ranks=[0])
    result, graphs = convert(job, "kineto", fill_ranks=True)
    assert result
    assert [[name for _, name in graph.comms("pg_name")] for graph in graphs] == [
        ["tp", "dp"],
        ["tp", "dp@1"],
        ["tp@2", "dp"],
        ["tp@2", "dp@1"],
    ]


@pytest.mark.parametrize(
    ("calls", "groups", "said"),
    [
        pytest.param(
            [
                Collective("send", peer=2),
                Collective("all_reduce", group="dp"),
                Collective("barrier"),
            ],
            {"dp": [0, 1]},
            "ranks 2-3 to have the role",
            id="another pipeline stage",
        ),
        pytest.param(
            [Collective("all_reduce", group="tp"), Collective("barrier")],
            {"tp": [0, 1]},
            "ranks 2-3 to have the role",
            id="only met in the world group",
        ),
        pytest.param(
            [Collective("all_reduce", group="odd")],
            {"odd": [0, 1, 3]},
            "ranks 1-3 to have the role",
            id="no mesh",
        ),
        pytest.param([], {}, "ranks 1-3 to have the role", id="no collective"),
    ],
)
def test_a_role_that_the_groups_do_not_show_is_not_guessed(calls, groups, said):
    with pytest.raises(TraceLintError, match=said):
        convert(Job(4, 1, calls, groups=groups, ranks=[0]), "kineto", fill_ranks=True)
    assert not OUT.exists()


def test_copies_that_contradict_a_recorded_rank_are_refused():
    calls = [
        Collective("all_reduce", group="low", ranks=[0]),
        Collective("all_reduce", group="across", ranks=[0]),
        Collective("all_gather", group="high", ranks=[3]),
    ]
    groups = {"low": [0, 1], "across": [0, 2], "high": [2, 3]}
    with pytest.raises(TraceLintError, match="would not make matching calls"):
        convert(Job(4, 1, calls, groups=groups, ranks=[0, 3]), "kineto", fill_ranks=True)


def test_a_stated_group_whose_recorded_members_differ_is_not_filled_in():
    calls = [Collective("all_reduce", 60, ranks=[0]), Collective("all_gather", 60, ranks=[1])]
    with pytest.raises(TraceLintError, match="ranks 0-1 make different calls among ranks 0-3"):
        convert(of_old_torch(*calls), "kineto", groups="all", fill_ranks=True)


def test_a_whole_job_has_nothing_to_fill_in():
    result, _ = convert(Job(2, 1), fill_ranks=True)
    assert [graph.copy_of for graph in result.graphs] == [None, None]


def test_a_stated_group_of_another_size_is_told_the_size_to_have(cli):
    job = of_old_torch(Collective("all_reduce", 60), Collective("all_gather", 60))
    for event in job.events("record_param_comms"):
        if "gather" in event["args"].get("Collective name", ""):
            event["args"]["Group size"] = 2
    job.write(SOURCE, "kineto")
    status, _, errors = cli(*CONVERT, "--group", "all", "--fill-ranks")
    assert (status, "must list 2 ranks" in errors, "--group all" in errors) == (2, True, False)
    result, _ = convert(None, groups=["all"])
    assert (
        "all_gather: the capture gives no group; a `--group` for it must have 2 ranks"
        in result.notes
    )
