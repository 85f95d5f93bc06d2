"""Commands come from a fix's steps, and never from the words of a hint."""

import importlib
import json
import pkgutil
import re
from pathlib import Path

import pytest

import trace_lint_rules
from trace_lint import Failure, TraceLintError, check
from trace_lint.plugins.members import Rule
from trace_lint.testing import Job, only

PLUGIN = """
from trace_lint import KinetoTrace, Problem, Script, Skip, fix_step, rule

@fix_step
def upload(script: Script, bucket: str):
    if bucket == "none":
        raise Skip("there is no bucket")
    script.lines.append(["upload", script.copy or script.source, bucket])

@rule(hint="run `trace-lint repair PATH --out DIR`, and link again", fix={of_rule})
def mine(trace: KinetoTrace):
    "Doc."
    yield Problem("found", {of_problem})
"""


def finding_with(of_rule=(), of_problem=""):
    Path("mine.py").write_text(PLUGIN.format(of_rule=of_rule, of_problem=of_problem))
    Path("mine.toml").write_text('plugins = ["mine.py"]')
    return only(check(Job().write(Path("job")), config="mine.toml", jobs=2), "mine")


def test_the_words_of_a_hint_give_no_command():
    finding = finding_with()
    assert (finding.commands, finding.obstacle) == ([], None)


def test_each_step_works_on_what_the_one_before_wrote():
    assert finding_with(["repair --for hta", "upload team"]).commands == [
        "trace-lint repair job --for hta --out job-repaired-for-hta --config mine.toml",
        "upload job-repaired-for-hta team",
    ]


@pytest.mark.parametrize(
    ("of_problem", "commands"),
    [
        ('hint="wait"', []),
        ('fix=("vitals --steps",)', ["trace-lint vitals job --steps --config mine.toml"]),
    ],
)
def test_a_problem_with_its_own_hint_or_fix_drops_the_rules(of_problem, commands):
    assert finding_with(["repair"], of_problem).commands == commands


def test_a_step_that_cannot_be_taken_gives_the_obstacle():
    finding = finding_with(["repair", "upload none"])
    assert (finding.commands, finding.obstacle) == ([], "there is no bucket")


@pytest.mark.parametrize("given", [{"of_rule": ["repar"]}, {"of_problem": 'fix=("repar",)'}])
def test_an_unknown_step_is_an_error(given):
    with pytest.raises(TraceLintError, match=r"`fix` of the rule mine: .*did you mean `repair`"):
        finding_with(**given)


def test_a_step_that_crashes_is_named_with_its_rule():
    with pytest.raises(
        TraceLintError, match=r"step `upload` in the `fix` of the rule mine.*bucket"
    ):
        finding_with(["upload"])


def test_a_declared_rule_has_steps():
    Path("mine.toml").write_text(
        '[[declared-rules]]\nname = "short"\nmessage = "m"\nhint = "test the link again"\n'
        'fix = ["vitals"]\nrequire.properties.summary.properties.steps.minimum = 9'
    )
    finding = only(check(Job().write(Path("job")), config="mine.toml"), "short")
    assert finding.commands == ["trace-lint vitals job --config mine.toml"]


def test_every_command_in_a_built_in_hint_is_a_step_of_its_fix():
    modules = pkgutil.walk_packages(trace_lint_rules.__path__, "trace_lint_rules.")
    values = [v for module in modules for v in vars(importlib.import_module(module.name)).values()]
    for member in (value for value in values if isinstance(value, (Failure, Rule))):
        shown = re.findall(r"`trace-lint (\w+)( --for [^\s`]+)?", member.hint)
        shown = [words for words in shown if words[0] != "vitals"]  # It mends nothing.
        assert all(any(s.startswith("".join(c)) for s in member.fix) for c in shown), member


def test_a_baseline_with_a_sentence_as_its_key_still_matches():
    folder = Job().write(Path("job"), "kineto")
    (folder / "viz.json").write_text('[{"ph": "B", "ts": 1}]')
    assert only(check(folder), "unsupported-format").key == "chrome-trace"
    entry = {"rule": "unsupported-format", "stage": "foreign", "severity": "note", "ranks": [None]}
    entry["key"] = "a Chrome trace from another profiler"
    Path("old.json").write_text(json.dumps({"baseline_version": 2, "accepted": [entry]}))
    report = check(folder, baseline="old.json")
    assert (report.suppressed, report.stale) == (1, 0)
