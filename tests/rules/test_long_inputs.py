"""Rules that bound their search still find a fault in an input that is longer than the bound."""

import pytest

from trace_lint.testing import fired, lint, only, write_json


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
