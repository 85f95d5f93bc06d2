"""Follows the hints that are a command, a flag or a setting, and sees each finding clear.

Repairs are taken from the hints' own text, for every case of every rule and tool, so a new hint
that names one is followed without a new test. What needs torch or HTA is in tests/integration.
"""

import re
import shlex
from collections import Counter
from pathlib import Path

import pytest

import rule_cases
from helpers import FLAT, forecast, update
from tool_cases import astra_sim, hta, mechanisms
from tools.test_failures import SUBJECTS, cases_of, failures_in, forecasts_of, stems_from
from trace_lint.testing import Collective, Job, comm, fired, lint
from trace_lint_rules.tools.hta import forecast as hta_forecast

SOURCE, OUT = Path("in"), Path("out")
RULE_SNAPSHOTS = Path(__file__).parents[1] / "rules" / "snapshots" / "rules"
REPAIR = re.compile(r"`trace-lint (repair[^`]*)`")
#: Hints whose repair needs more than the case holds, and that say so.
CONDITIONAL = re.compile(r"afterwards|if the calls are nested|with the host ET|if you add `--rank")


def follow(hint, cli, *flags):
    command = [*shlex.split(REPAIR.search(hint)[1]), SOURCE, "--out", OUT]
    assert cli(*command, *flags)[0] == 0
    if "link again" in hint or "link and convert again" in hint:
        for made_earlier in [*OUT.rglob("linked/*"), *OUT.rglob("*.et")]:
            if any(OUT.rglob("host/*")):
                made_earlier.unlink()


def names_a_repair(hint):
    return REPAIR.search(hint) and not CONDITIONAL.search(hint)


def tool_cases_with_a_repair():
    for subject, (_, module) in SUBJECTS.items():
        failures = failures_in(module)
        for title in cases_of(subject):
            failure = failures.get(title.partition(",")[0])
            # Its two calls are not nested, and the hint promises no more than that.
            if (
                failure
                and names_a_repair(failure.hint)
                and title != "SHARED_CORRELATION, untrimmed"
            ):
                yield pytest.param(subject, title, failure, id=title)


@pytest.mark.parametrize(("subject", "title", "failure"), list(tool_cases_with_a_repair()))
def test_the_repair_that_a_forecast_names(subject, title, failure, cli):
    def failing(folder):
        found = forecasts_of(folder.absolute(), SUBJECTS[subject][0])
        return [f for f in found if stems_from(f, failure, quoted=subject == "mechanisms")]

    SOURCE.mkdir()
    cases_of(subject)[title](SOURCE)
    before = failing(SOURCE)[0]
    follow(before.hint, cli)
    assert failing(OUT) == []


def tool_cases_with_convert():
    for subject, (_, module) in SUBJECTS.items():
        for name, failure in failures_in(module).items():
            if "`trace-lint convert" in failure.hint and name in cases_of(subject):
                yield pytest.param(subject, name, id=name)


@pytest.mark.parametrize(("subject", "title"), list(tool_cases_with_convert()))
def test_convert_keeps_what_a_forecast_says_is_lost(subject, title, cli):
    SOURCE.mkdir()
    cases_of(subject)[title](SOURCE)
    assert cli("convert", SOURCE, "--out", OUT)[0] == 0
    called, written = Counter(), Counter()
    for counts, folder in ((called, SOURCE), (written, OUT)):
        for row in lint(folder).runs[0].collectives:
            counts[row.rank, row.op] += row.calls
    assert written == called
    assert called


def rule_cases_with_a_repair():
    for rule, cases in rule_cases.CASES.items():
        said = (RULE_SNAPSHOTS / f"{rule}.txt").read_text(encoding="utf-8")
        usual, *sections = said.split("\n# ")
        for case, section in zip(cases, sections, strict=False):
            hints = section if "  hint: " in section else usual
            can_be_copied = "monkeypatch" not in case.function.__code__.co_varnames
            if case.expected == "finds" and names_a_repair(hints) and can_be_copied:
                yield pytest.param(case, id=f"{rule}: {case.name}")


@pytest.mark.parametrize("case", list(rule_cases_with_a_repair()))
def test_the_repair_that_a_rule_names(case, cli):
    found = (f for f in case.check(SOURCE).findings if f.rule == case.rule)
    finding = next(f for f in found if names_a_repair(f.hint))
    follow(finding.hint, cli, "--config", SOURCE.with_suffix(".toml"))
    after = lint(OUT, config=SOURCE.with_suffix(".toml"), extend_select=case.rule)
    assert (finding.rule, finding.key) not in {(f.rule, f.key) for f in after.findings}


def with_settings(text):
    Path("settings.toml").write_text(text)
    return lint(SOURCE, config="settings.toml")


def test_rounding_is_turned_off_by_the_variable_or_the_setting(monkeypatch, cli):
    hta.CASES["ROUNDING"](SOURCE)
    hint = forecast(lint(SOURCE), "hta", "temporal_breakdown").hint
    variable, setting, table = re.findall(r"`(.*?)`", hint)
    assert (
        forecast(with_settings(f"{table}\n{setting}"), "hta", "temporal_breakdown").outcome == "ok"
    )
    assert cli(SOURCE, "--for", "hta")[0] == 1
    monkeypatch.setenv(*variable.split("="))
    assert cli(SOURCE, "--for", "hta")[0] == 0


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("[tools.hat]", "did you mean `hta`"),
        ("[tools.hta]\nrounding = false", "did you mean `ns-rounding`"),
        ("[tools.hta]\nns-rounding = 0", "tools.hta.ns-rounding must be a value like"),
    ],
)
def test_a_mistaken_setting_of_a_tool_is_refused(text, error, cli):
    Job().write(SOURCE, kineto=FLAT)
    Path("trace-lint.toml").write_text(text)
    status, _, errors = cli(SOURCE)
    assert (status, error in errors) == (2, True), errors


def test_the_libraries_setting_makes_communication_known():
    job = Job(collectives=[])
    update(job.events("sgemm")[::2], name="acme_exchange")
    job.write(SOURCE, kineto=FLAT)
    assert "`libraries` setting" in forecast(lint(SOURCE), "hta", "comm_comp_overlap").hint
    report = with_settings('[[libraries]]\nname = "acme"\nkernels = ["^acme_"]')
    assert "does not take acme_exchange" in forecast(report, "hta", "comm_comp_overlap").reason


def test_the_expected_ranks_setting():
    Job(world_size=4, ranks=[0, 1]).write(SOURCE, kineto=FLAT)
    (finding,) = (f for f in lint(SOURCE).findings if f.rule == "missing-rank")
    assert "`expected-ranks`" in finding.hint
    assert "missing-rank" not in fired(with_settings('expected-ranks = "0-1"'))


@pytest.mark.parametrize(
    "flags", [["--ranks-from-names"], ["--rank", "in/rank-0.json=0", "--rank", "in/rank-1.json=1"]]
)
def test_the_flags_that_give_ranks(flags, cli):
    hta.CASES["RANK_NOT_STATED"](SOURCE)
    loading = (f for run in lint(SOURCE).runs for f in run.forecasts if f.step == "load")
    follow(next(loading).hint, cli, *flags)
    assert forecast(lint(OUT), "hta", "load").outcome == "ok"


def test_the_flag_that_names_a_group_file(cli):
    astra_sim.CASES["UNLISTED_GROUP"](SOURCE)
    assert "`--comm-groups FILE`" in forecast(lint(SOURCE), "astra-sim", "simulate").hint
    Path("groups.json").write_text('{"1": [0, 1]}')
    assert cli(SOURCE, "--for", "astra-sim", "--comm-groups", "groups.json")[0] == 0


def test_peers_come_from_the_host_ets(cli):
    pair = [Collective("send", peer=1, ranks=[0]), Collective("recv", peer=0, ranks=[1])]
    Job(collectives=[*pair, Collective("all_reduce")]).write(SOURCE, "host", "chakra")
    (finding,) = lint(SOURCE, select="invalid-comm-node").findings
    follow(finding.hint, cli)
    assert lint(OUT, for_tools="astra-sim").passed


@pytest.mark.parametrize("group", ["pp_0", "a1f9c3", "1af", "12345678901234567890", "0"])
def test_groups_are_numbered_so_that_every_rank_finishes(group, cli):
    inside, everyone = comm(1, "all_reduce", pg_name=group), comm(2, "all_gather", pg_name="1")
    ranks = [inside, everyone], [inside, everyone], [everyone]
    astra_sim.graphs(*ranks, groups={group: [0, 1], "1": [0, 1, 2]})(SOURCE)
    assert forecast(lint(SOURCE), "astra-sim", "simulate").outcome != "ok"
    assert cli("repair", SOURCE, "--for", "astra-sim", "--out", OUT)[0] == 0
    assert (OUT / "comm_groups.json").read_text() == '{"2": [0, 1], "1": [0, 1, 2]}\n'
    assert lint(OUT, for_tools="astra-sim", fail_on="warning").passed


@pytest.mark.parametrize("named", [{}, {"pg_name": "0"}])
def test_group_zero_is_numbered_beside_a_smaller_group(named, cli):
    inside, everyone = comm(1, "all_reduce", pg_name="1"), comm(2, "all_gather", **named)
    ranks = [inside, everyone], [inside, everyone], [everyone]
    astra_sim.graphs(*ranks, groups={"1": [0, 1]})(SOURCE)
    stalls = forecast(lint(SOURCE), "astra-sim", "simulate")
    assert stalls.outcome == "stall"
    follow(stalls.hint, cli)
    assert (OUT / "comm_groups.json").read_text() == '{"1": [0, 1], "2": [0, 1, 2]}\n'
    assert lint(OUT, for_tools="astra-sim", fail_on="warning").passed


def test_a_numbered_group_is_no_changed_collective(cli):
    Job(collectives=[Collective("all_reduce", group="a1f")], groups={"a1f": [0, 1]}).write(SOURCE)
    assert cli("repair", SOURCE, "--for", "astra-sim", "--out", OUT)[0] == 0
    report = lint(OUT, for_tools="astra-sim")
    assert (report.passed, "changed-collective" in fired(report)) == (True, False)


def test_older_pandas(monkeypatch):
    hta.CASES["INDEX_OVERFLOW"](SOURCE)
    monkeypatch.setattr(hta_forecast, "installed", {"pandas": (3, 0)}.get)
    assert "pandas<3" in forecast(lint(SOURCE), "hta", "load").hint
    monkeypatch.setattr(hta_forecast, "installed", {"pandas": (2, 3)}.get)
    assert forecast(lint(SOURCE), "hta", "load").outcome == "ok"


def test_the_command_that_lists_lost_collectives(cli):
    mechanisms.CASES["MISSING_ANCESTOR"](SOURCE)
    assert "broadcast" in cli("collectives", SOURCE, "--each", "--lost")[1]


@pytest.mark.parametrize("case", ["lost-gpu-records", "bad-timestamp"])
@pytest.mark.parametrize(("version", "advised"), [(None, True), (26, True), (130200, False)])
def test_a_newer_cupti_is_not_advised_to_those_who_have_it(case, version, advised):
    job = Job(ranks=[0], operators=20)
    job.kineto[0]["cupti_version"] = version
    if case == "bad-timestamp":
        job.events("sgemm")[0]["ts"] = 0
    else:
        job.drop(job.events("sgemm")[:8])
    (finding,) = (f for f in lint(job.write(SOURCE, kineto=FLAT)).findings if f.rule == case)
    assert ("CUPTI 13.1" in finding.hint) == advised


@pytest.mark.parametrize("stage", ["kineto", "host"])
def test_a_repaired_cut_is_not_blamed_on_the_recording(stage, cli):
    job = Job(steps=4)
    # Kineto writes the device's events after the host's.
    for trace in job.kineto.values():
        trace["traceEvents"].sort(key=lambda event: event["pid"] == 0)
    path = job.write(SOURCE, "host", "kineto") / stage / "rank-1.json"
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    assert cli("repair", SOURCE, "--out", OUT)[0] == 0
    report = lint(OUT)
    hints = {each.hint for each in [*report.findings, *report.runs[0].forecasts]}
    assert any("cut short" in finding.message for finding in report.findings)
    assert [hint for hint in hints if "BUFFER_SIZE" in hint or "as torch wrote it" in hint] == []
