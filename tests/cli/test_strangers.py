"""A folder that somebody else made: its settings, its code and its names."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

import trace_lint
from helpers import FIXTURES, ROOT
from trace_lint.report.formats import FORMATS

PLUGIN = """
from trace_lint import Run, rule
open(__file__ + ".ran", "w").close()
@rule(hint="h")
def mine(run: Run):
    "Doc."
"""


@pytest.fixture(autouse=True)
def download(monkeypatch):
    shutil.copytree(FIXTURES / "truncated", "download/traces")
    monkeypatch.chdir("download")
    Path("trace-lint.toml").write_text('plugins = ["extra.py"]')
    Path("extra.py").write_text(PLUGIN)


def ran():
    return any(Path().glob("*.ran"))


@pytest.mark.parametrize(
    "command",
    [
        "traces",
        "vitals traces",
        "collectives traces",
        "rules",
        "explain straggler",
        "repair traces --dry-run",
        "convert traces --out ../out",
    ],
)
def test_no_command_runs_the_code_of_settings_that_were_found(command, cli):
    status, output, errors = cli(*command.split())
    assert (status, output, ran()) == (2, "", False)
    assert "trace-lint.toml would run the Python code in extra.py" in errors
    assert "`trace-lint trust`" in errors


@pytest.mark.parametrize(
    "call",
    [
        lambda: trace_lint.check("traces"),
        lambda: trace_lint.load("traces/rank-0.json"),
        lambda: trace_lint.repair_copy("traces", "../out"),
        lambda: trace_lint.convert("traces", "../out"),
    ],
)
def test_nor_does_a_python_call(call):
    with pytest.raises(trace_lint.TraceLintError, match="trace-lint trust"):
        call()
    assert not ran()


@pytest.mark.parametrize("consent", ["--config trace-lint.toml", "--trust-settings"])
def test_a_flag_is_consent_for_one_call(consent, cli):
    assert (cli("traces", *consent.split())[0], ran()) == (1, True)
    assert cli("traces")[0] == 2


def test_trust_lasts_and_is_kept_outside_the_folder(cli, monkeypatch):
    before = sorted(Path().rglob("*"))
    status, output, _ = cli("trust")
    assert (status, sorted(Path().rglob("*"))) == (0, before)
    Path("extra.py").write_text(PLUGIN + "# edited")
    monkeypatch.chdir("traces")
    assert "mine" in trace_lint.check(".").checked
    os.remove(output.split()[-1])
    assert cli(".")[0] == 2


def test_trust_does_not_reach_another_plugin_a_copy_or_a_link(cli, monkeypatch):
    cli("trust")
    shutil.copytree(".", "../copy")
    shutil.copytree(".", "../linked", ignore=lambda *_: ["trace-lint.toml"])
    os.symlink(Path("trace-lint.toml").absolute(), "../linked/trace-lint.toml")
    for folder in ("../copy", "../linked"):
        with monkeypatch.context() as elsewhere:
            elsewhere.chdir(folder)
            assert (cli("traces")[0], ran()) == (2, False)
    shutil.copy("extra.py", "more.py")
    Path("trace-lint.toml").write_text('plugins = ["extra.py", "more.py"]')
    assert (cli("traces")[0], ran()) == (2, False)


@pytest.mark.parametrize("hook", yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text()))
def test_the_hooks_load_the_repositorys_plugins(hook, cli):
    assert (cli(*hook["entry"].split()[1:], "traces")[0], ran()) == (1, True)


@pytest.mark.parametrize("output_format", FORMATS)
def test_every_format_names_the_settings_that_hide_an_error(output_format, cli):
    Path("trace-lint.toml").write_text('ignore = ["truncated-file"]')
    status, output, _ = cli("traces", "--output-format", output_format)
    output = output.replace("\\", "")
    assert status == 0
    assert "trace-lint.toml" in output
    assert ('"truncated-file"' if output_format == "json" else "off truncated-file") in output


@pytest.mark.parametrize(
    ("text", "flags", "effect"),
    [
        ("jobs = 1", "", ""),
        ('exclude = ["rank-1*"]', "", ", which excludes 1 file."),
        ('severity.truncated-file = "note"', "", ", which makes truncated-file a note."),
        ("rules.clock-skew.milliseconds = 9", "", ", which sets thresholds of clock-skew."),
        ('per-file-ignores."*" = ["ALL"]', "", ", which ignores ALL in *."),
        ('baseline = "old.json"', "", ", which accepts the findings in old.json."),
        ("expected-ranks = 1", "", ", which expects rank 0."),
        ('ignore = ["clock-skew"]', "--ignore straggler", ", which switches off clock-skew."),
        ('ignore = ["clock-skew"]', "--extend-select clock-skew", ""),
        ('ignore = ["clock-skew"]', "--select file", ""),
    ],
)
def test_what_the_settings_are_said_to_do(text, flags, effect, cli):
    Path("trace-lint.toml").write_text(text)
    Path("old.json").write_text('{"baseline_version": 2, "accepted": []}')
    assert f"\nSettings: trace-lint.toml{effect}\n" in cli("traces", *flags.split())[1]


@pytest.mark.parametrize("flags", ["--isolated", "--config trace-lint.toml", "--trust-settings"])
def test_a_pasted_command_keeps_the_settings(flags, cli):
    report = json.loads(cli("traces", "--output-format", "json", *flags.split())[1])
    (command,) = report["findings"][0]["commands"]
    kept = flags.replace("--trust-settings", "--config trace-lint.toml")
    assert command == f"trace-lint repair traces --out traces-repaired {kept}"
    assert cli(*command.split()[1:])[0] == 0


@pytest.mark.parametrize(
    "name",
    [
        "::error::made-up",
        "  ::error::made-up",
        "a" * 90 + " ::error::made-up",
        "a ##[error]made-up",
    ],
)
@pytest.mark.parametrize(
    "command",
    [*(f"check . -v --output-format {name}" for name in FORMATS), "repair . --dry-run -v"],
)
def test_a_path_is_no_workflow_command(name, command, cli):
    os.rename("traces", name)
    lines = "".join(cli(*command.split(), "--isolated")[1:]).splitlines()
    assert any("made-up" in line for line in lines)
    assert not any(line.strip().startswith("::error::") or "##[" in line for line in lines)
