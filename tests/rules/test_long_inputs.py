"""Rules that bound their search still find a fault in an input that is longer than the bound."""

import pytest

from rule_cases.hangs_logs import timeouts
from trace_lint.testing import Collective, Job, fired, lint, only, write_json


def operators(path, slices):
    track = {"ph": "X", "cat": "cpu_op", "pid": 1, "tid": 1}
    events = [track | {"name": name, "ts": ts, "dur": dur} for name, ts, dur in slices]
    return write_json(path / "trace.json", {"deviceProperties": [], "traceEvents": events})


@pytest.mark.parametrize("enclosed", [False, True])
def test_overlaps_are_found_all_along_a_track_of_70_000_operators(enclosed, tmp_path):
    """Every slice around the 65,536th overlaps, so a cut anywhere among them would lose some."""
    slices = [(f"op{at % 10}", 1000 + 100 * at, 100) for at in range(70_000)]
    for at, excess in [(5, 30), *((at, 25) for at in range(65_520, 65_550, 2)), (69_998, 40)]:
        slices[at] = (f"long{at}", slices[at][1], 100 + excess)
    slices += [("outer", 0, 100 * 66_000)] * enclosed
    report = lint(operators(tmp_path, slices), select="overlapping-slices")
    finding = only(report, "overlapping-slices")
    assert finding.message.endswith("long69998 and op9 by 40 us")
    assert finding.count == 2 * 17


@pytest.mark.parametrize(("earlier", "is_found"), [(24, True), (25, False)])
def test_the_example_is_the_worst_among_the_first_fifty_slices(earlier, is_found, tmp_path):
    slices = []
    for at, excess in enumerate([30] * earlier + [45]):
        slices += [("a", 1000 * at, 100 + excess), ("b", 1000 * at + 100, 100)]
    report = lint(operators(tmp_path, slices), select="overlapping-slices")
    assert fired(report) == {"overlapping-slices"}
    assert report.findings[0].message.endswith("45 us" if is_found else "30 us")


@pytest.mark.parametrize(("missed", "rules"), [(2000, set()), (2001, {"collective-mismatch"})])
def test_a_window_may_open_up_to_2000_collectives_late(missed, rules, tmp_path):
    early = [Collective("barrier", ranks=[0])] * missed
    job = Job(2, 1, [*early, *(Collective("all_reduce", size) for size in (1, 2, 3))])
    job.drop(job.events("ProfilerStep")).write(tmp_path, "kineto")
    assert fired(lint(tmp_path, select="collective-mismatch")) == rules


@pytest.mark.parametrize(("ratio", "ranks"), [(2**17, 2**17), (2**17 + 1, 3)])
def test_a_gathers_ratio_of_sizes_is_its_groups_size_if_that_can_be(ratio, ranks, tmp_path):
    (tmp_path / "train.log").write_text(timeouts(range(3), op="_ALLGATHER_BASE", sizes=(1, ratio)))
    assert len(only(lint(tmp_path), "hung-collective").ranks) == ranks
