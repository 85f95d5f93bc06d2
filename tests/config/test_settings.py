import json
from pathlib import Path

import pytest

from helpers import FIXTURES, FLAT, ROOT
from trace_lint import DeviceFamily, Library, TraceLintError, check
from trace_lint.config.settings import DeviceFamilyRow, LibraryRow
from trace_lint.testing import Job, fired, lint, only
from trace_lint.toolkit import devices

BROKEN = FIXTURES / "missing-nccl-kernels"


def configured(text, path=BROKEN, **options):
    Path("trace-lint.toml").write_text(text)
    return check(path, **options)


def test_the_nearest_settings_win_and_are_not_merged(monkeypatch):
    Path("trace-lint.toml").write_text('ignore = ["tools"]')
    Path("a/b").mkdir(parents=True)
    Path("a/b/pyproject.toml").write_text('[project]\ndependencies = ["trace-lint"]')
    monkeypatch.chdir("a/b")
    assert fired(check(BROKEN)) == {"missing-nccl-kernels"}
    Path("../pyproject.toml").write_text('\ufeff[tool.trace-lint]\r\nignore = ["kineto"]')
    assert fired(check(BROKEN)) == {"empty-analysis", "wrong-analysis"}
    assert len(fired(check(BROKEN, isolated=True))) == 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("selct = []", "unknown key `selct`; did you mean `select`?"),
        ('fail_on = "note"', "did you mean `fail-on`?"),
        ('ignore = ["missing-rnak"]', "did you mean `missing-rank`?"),
        ('severity = {clock-skw = "error"}', "did you mean `clock-skew`?"),
        ('per-file-ignores = {"*" = ["kinto"]}', "did you mean `kineto`?"),
        ("rules.clock-skew.millisecond = 1", "did you mean `milliseconds`?"),
        ('rules.clock-skew.milliseconds = "1"', "must be a value like 10"),
        ('for = "hta:lod"', "did you mean `load`?"),
        ('for = ["astrasim"]', "did you mean `astra-sim`?"),
        ('fail-on = "fatal"', "`fail-on`: Input should be"),
        ('expected-ranks = "3-"', "expected-ranks"),
        ("select = []", "no rule is selected"),
        ("select = [", "not valid TOML"),
    ],
)
def test_a_mistake_is_an_error_that_suggests_the_nearest(text, said):
    with pytest.raises(TraceLintError) as error:
        configured(text)
    assert said in str(error.value)


def test_the_more_specific_selector_wins():
    report = configured(
        'select = ["missing-nccl-kernels", "ranks"]\nignore = ["kineto", "clock-skew"]'
    )
    assert "missing-nccl-kernels" in report.checked
    assert "clock-skew" not in {*report.checked, *(skip.rule for skip in report.skipped)}


def test_flags_replace_or_extend_the_selection():
    text = 'ignore = ["missing-nccl-kernels"]'
    assert configured(text).passed
    assert not configured(text, select="kineto").passed
    assert not configured(text, extend_select="missing-nccl-kernels").passed
    assert "large-trace" in configured(text, extend_select="quality").checked


def test_a_group_with_one_default_rule_selects_only_that():
    rules = (
        f'@rule(group="ours", hint="none", default={name == "usual"})\n'
        f'def {name}(trace: KinetoTrace):\n    """A rule."""\n'
        for name in ("usual", "rare", "rarer")
    )
    Path("ours.py").write_text("from trace_lint import KinetoTrace, rule\n" + "".join(rules))
    Path("ours.toml").write_text('plugins = ["ours.py"]\nselect = ["ours"]')
    assert list(check(BROKEN, config="ours.toml").checked) == ["usual"]


def test_requiring_quality_goes_by_what_was_asked_for():
    assert "large-trace" in configured('require = ["quality"]').checked
    text = 'require = ["quality"]\nextend-select = ["large-trace"]'
    assert configured(text, FIXTURES / "gloo/kineto").passed


def test_severities_and_the_threshold():
    text = 'severity.missing-nccl-kernels = "warning"'
    assert configured(text).passed
    assert not configured(text, fail_on="warning").passed
    assert not configured(text + '\nfor = "hta"').passed


def test_per_file_ignores_and_excludes():
    job = Job()
    job.drop(job.events("nccl", cat="kernel")).write(Path("traces"), kineto=FLAT)
    report = configured('[per-file-ignores]\n"traces/*-0.json" = ["kineto"]', "traces")
    assert (only(report, "missing-nccl-kernels").ranks, report.ignored) == ([1], 1)
    assert len(configured('exclude = ["rank-1.json"]', "traces").runs[0].files) == 1


def capture(folder, drop, **options):
    job = Job(**options)
    return job.drop(job.events(drop, cat="kernel")).write(folder, kineto=f"{folder.name}-{{}}.json")


def test_a_baseline_survives_a_new_capture_and_admits_nothing_new(tmp_path, cli):
    assert cli(capture(tmp_path / "old", "nccl"), "--write-baseline", "b.json")[0] == 0
    again = capture(
        tmp_path / "new", "nccl", steps=3, first_step=9, first_pid=77, start_us=5 * 10**9
    )
    report = lint(again, baseline="b.json")
    assert (report.findings, report.suppressed, report.stale) == ([], 4, 0)
    report = lint(capture(tmp_path / "other", "Broadcast"), baseline="b.json")
    assert (report.passed, report.stale) == (False, 3)


def test_baseline_format_1_still_opens():
    entry = {
        "rule": "missing-nccl-kernels",
        "stage": "kineto",
        "key": "all",
        "severity": "error",
        "ranks": [0, 1],
    }
    Path("b.json").write_text(json.dumps({"baseline_version": 1, "accepted": [entry]}))
    assert fired(lint(BROKEN, baseline="b.json")) == {"empty-analysis", "wrong-analysis"}


@pytest.mark.parametrize("text", ['{"baseline_version": 3}', '{"baseline_version": 1}', "[]", "{"])
def test_a_file_that_is_no_known_baseline_is_neither_used_nor_overwritten(text, cli):
    Path("b.json").write_text(text)
    assert cli(BROKEN, "--baseline", "b.json")[0] == 2
    assert cli(BROKEN, "--write-baseline", "b.json")[0] == 2
    assert Path("b.json").read_text() == text


@pytest.mark.parametrize(("row", "kind"), [(DeviceFamilyRow, DeviceFamily), (LibraryRow, Library)])
def test_every_field_of_a_row_is_a_documented_setting(row, kind):
    assert tuple(row.model_fields) == kind.__struct_fields__
    page = (ROOT / "docs/settings.md").read_text()
    assert [f.alias for f in row.model_fields.values() if f"`{f.alias}`" not in page] == []


def test_a_device_row_can_name_the_calls_that_record_an_event():
    Path("trace-lint.toml").write_text('[[devices]]\nname = "npu"\nevent-records = ["^npuMark"]')
    check(FIXTURES / "sound-kineto", jobs=2)
    assert devices.table().records_event("npuMarkEvent")
