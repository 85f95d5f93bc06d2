"""The `convert` command: what it prints, what it refuses, and what it leaves behind."""

import re
from pathlib import Path

import pytest

import helpers
import trace_lint
from rewrite.converted import OUT, SOURCE, convert
from trace_lint.rewrite.convert import encode
from trace_lint.testing import Collective, Job

CONVERT = ("convert", SOURCE, "--out", OUT)
PLUGIN = """
from trace_lint import converter

@converter(tool="acme-sim")
def for_acme(plan):
    for rank, comms in plan.comms.items():
        for comm in comms:
            comm.size *= 2
            plan.note(rank, "doubled")
    plan.new_files["acme.txt"] = b"2 ranks", "its settings"
"""


def left_behind():
    return list(OUT.rglob("*"))


def test_what_it_prints(cli, snapshot):
    calls = [Collective("gather"), Collective("all_reduce", group="tp")]
    Job(collectives=calls, groups={"tp": [0, 1]}).write(SOURCE, "host", "kineto")
    before = helpers.snapshot(SOURCE)
    status, output, _ = cli(*CONVERT, "--for", "astra-sim")
    assert status == 0
    snapshot("convert", output.partition("The check of the graphs:")[0])
    assert "Passed: no findings" in output
    assert helpers.snapshot(SOURCE) == before
    snapshot("simulate", output[output.index("To simulate:") :].replace(str(Path.cwd()), "/job"))
    named = {Path(path) for path in re.findall(r"-configuration=(\S+)", output)}
    out = OUT.absolute()
    assert set(out.iterdir()) ^ named == {out / f"chakra{end}" for end in ("", ".0.et", ".1.et")}


def test_collectives_as_compute_are_said_to_answer_nothing_about_bandwidth(cli):
    job = Job()
    helpers.set_args(job.events(), {"In msg nelems": None, "Out msg nelems": None})
    job.write(SOURCE, "kineto")
    status, output, _ = cli(*CONVERT, "--for", "astra-sim")
    said = " ".join(output.split())
    assert (status, "change `bandwidth`" in said) == (1, False)
    assert "every bandwidth gives the same time" in said
    assert "cannot answer a question about bandwidth" in said.rpartition("Failed: ")[2]


def test_the_command_keeps_the_word_empty_from_astra_sim(cli):
    Job().write(SOURCE, "kineto")
    _, output, _ = cli("convert", SOURCE, "--out", "an empty one", "--for", "astra-sim")
    assert f"cd '{Path('an empty one').absolute()}'\n" in output
    assert "--comm-group-configuration=comm_groups.json" in output


def test_one_rank_gives_astra_sim_no_network(cli):
    Job(1).write(SOURCE, "kineto")
    status, output, _ = cli(*CONVERT, "--for", "astra-sim")
    assert (status, "a graph for only one rank" in output, "To simulate" in output) == (
        1,
        True,
        False,
    )


def test_workers_and_earlier_outputs_change_nothing(cli):
    Job(4).write(SOURCE, "host", "kineto")
    assert cli(*CONVERT, "--jobs", 1)[0] == 0
    Job(4).write(SOURCE)
    assert cli("convert", SOURCE, "--out", "again", "--jobs", 2)[0] == 0
    assert helpers.snapshot(Path("again")) == helpers.snapshot(OUT)


@pytest.mark.parametrize("stage", ["host", "kineto"])
def test_a_cut_file_gets_its_finding_and_no_graph(cli, stage):
    helpers.cut(Job().write(SOURCE, "host", "kineto") / stage / "rank-1.json")
    status, output, errors = cli(*CONVERT)
    assert (status, left_behind()) == (1, [])
    assert "error[truncated-file]" in output
    assert "nothing was written" in errors
    assert "a repaired copy would lack records too" in errors
    assert ("without their host ETs" in errors) == (stage == "host")


def test_lost_records_are_refused_even_if_their_finding_is_ignored(cli):
    helpers.cut(Job().write(SOURCE, "kineto") / "kineto" / "rank-1.json", 0.99)
    Path("trace-lint.toml").write_text('ignore = ["truncated-file"]')
    status, _, errors = cli(*CONVERT)
    assert (status, left_behind()) == (2, [])
    assert "rank-1.json has lost records" in errors


def test_an_empty_rank_is_damage(cli):
    (Job().write(SOURCE, "kineto") / "kineto" / "rank-1.json").write_text("")
    status, output, _ = cli(*CONVERT)
    assert (status, left_behind()) == (1, [])
    assert "error[unreadable-file]" in output


def test_ranks_that_disagree_raise_from_python():
    job = Job(collectives=[Collective("all_reduce", 8 + rank, ranks=[rank]) for rank in (0, 1)])
    with pytest.raises(trace_lint.CheckFailed) as failed:
        convert(job)
    assert [finding.rule for finding in failed.value.report.findings] == ["collective-mismatch"]
    assert left_behind() == []


def test_a_missing_rank_cannot_pass_for_astra_sim(cli):
    Job(3, ranks=[0, 1]).write(SOURCE, "kineto")
    status, output, _ = cli(*CONVERT, "--for", "astra-sim")
    assert status == 1
    assert "missing-rank" in output


@pytest.mark.parametrize(
    ("flags", "said"),
    [((), "no valid `comm_size`"), (("--for", "astra-sim"), "have 8 of 8 collectives as compute")],
)
def test_collectives_without_sizes_fail_and_say_what_to_record(cli, flags, said):
    job = Job()
    helpers.set_args(job.events(), {"In msg nelems": None, "Out msg nelems": None})
    job.write(SOURCE, "kineto")
    status, output, _ = cli(*CONVERT, *flags)
    assert (status, said in output) == (1, True)
    assert output.rpartition("Fix: ")[2].startswith("record again with `record_shapes=True`")
    assert len([line for line in output.splitlines() if line.startswith("  all_reduce: ")]) == 1
    job.write(SOURCE, "host")
    status, output, _ = cli("convert", SOURCE, "--out", "again", *flags)
    assert (status, "Fix: " in output) == (0, False)


def two_runs():
    Job().write(SOURCE / "monday", "kineto")
    Job(start_us=9 * 10**12, first_pid=70).write(SOURCE / "tuesday", "kineto")


def one_rank_untimed():
    (Job().write(SOURCE, "host", "kineto") / "kineto" / "rank-1.json").unlink()


def merged():
    job = Job()
    job.kineto[0]["traceEvents"] += job.kineto.pop(1)["traceEvents"]
    job.write(SOURCE, "kineto")


@pytest.mark.parametrize(
    ("prepare", "flags", "said"),
    [
        (lambda: Job().write(SOURCE, "host"), (), "there is no Kineto trace"),
        (one_rank_untimed, (), "no Kineto trace for rank 1"),
        (two_runs, (), "these are 2 runs"),
        (merged, (), "holds several processes"),
        (lambda: Job().write(SOURCE), ("--for", "hta"), "astra-sim"),
        (lambda: Job().write(SOURCE), ("--out", SOURCE / "graphs"), "lies inside"),
    ],
)
def test_what_cannot_be_converted(cli, prepare, flags, said):
    prepare()
    before = helpers.snapshot(SOURCE)
    status, _, errors = cli(*CONVERT, *flags)
    assert (status, left_behind()) == (2, [])
    assert said in errors
    assert helpers.snapshot(SOURCE) == before


@pytest.mark.parametrize(
    ("mishap", "status"), [(OSError(28, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_mishap_at_the_second_rank_leaves_nothing(cli, monkeypatch, mishap, status):
    write, written = encode.write_nodes, []

    def failing(*arguments):
        if written:
            raise mishap
        written.append(write(*arguments))

    monkeypatch.setattr(encode, "write_nodes", failing)
    Job().write(SOURCE, "kineto")
    assert (cli(*CONVERT, "--jobs", 1)[0], left_behind()) == (status, [])


def test_graphs_that_lack_a_collective_are_taken_back(cli, monkeypatch):
    monkeypatch.setattr(encode, "_comm_template", lambda _: encode._template("", on_host=False))
    Job().write(SOURCE, "kineto")
    status, _, errors = cli(*CONVERT, "--jobs", 1)
    assert (status, left_behind()) == (2, [])
    assert "does not read back as it was planned" in errors


def test_text_from_a_trace_stays_text(cli):
    name = helpers.HOSTILE
    Job(2, 1, [Collective("all_reduce", group=name)], groups={name: [0, 1]}).write(SOURCE, "kineto")
    status, output, _ = cli(*CONVERT, "--for", "astra-sim")
    assert status == 0
    assert not {"\x1b", "\r", "\x00", "\u202e"} & set(output)


def test_a_pack_adds_a_tool():
    Path("acme.py").write_text(PLUGIN)
    Path("settings.toml").write_text('plugins = ["acme.py"]')
    options = {"for_tool": "acme-sim", "config": "settings.toml", "isolated": False}
    result, (graph, _) = convert(Job(steps=1), **options)
    assert graph.comms("comm_size") == [("broadcast", 2048), ("all_reduce", 32768)]
    assert result.notes == {"doubled": {0: 2, 1: 2}}
    assert (OUT / "acme.txt").read_bytes() == b"2 ranks"
