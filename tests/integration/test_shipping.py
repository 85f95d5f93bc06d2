"""The product as others get it: installed, as pre-commit hooks, as an action, and as SARIF."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from helpers import FIXTURES, ROOT, hostile_run
from trace_lint.testing import Collective, Job, lint
from trace_lint.testing.job import DDP

GAINED = [*DDP, Collective("all_reduce", 100_000)]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


def run(*command, check=True, **options):
    done = subprocess.run(
        list(map(str, command)),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        **options,
    )
    assert done.returncode == 0 or not check, done.stdout
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in (["init"], ["add", "."], ["commit", "-m", "all"], ["tag", "tested"]):
        run(*GIT, *command, cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_outside_the_checkout(way, repository):
    source = f"git+{repository.as_uri()}"
    if way == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", repository)
        (source,) = Path("dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", source)
    done = run("env/bin/trace-lint", FIXTURES / "missing-nccl-kernels", check=False)
    assert (done.returncode, "error[missing-nccl-kernels]" in done.stdout) == (1, True)
    assert "<svg" in run("env/bin/trace-lint", FIXTURES / "sound", "--output-format", "html").stdout
    if way == "git":
        run("env/bin/pip", "install", repository / "examples/team-pack", "pytest")
        assert "warning[tiny-copies]" in run("env/bin/trace-lint", FIXTURES / "sound").stdout
        shutil.copy(repository / "examples/team-pack/test_team_pack.py", ".")
        assert "3 passed" in run("env/bin/pytest", "test_team_pack.py").stdout


@pytest.fixture
def commit(repository, tmp_path_factory, monkeypatch):
    """Installs a hook in a fresh repository, and tries to commit everything."""
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path_factory.getbasetemp() / "pre-commit"))
    run("git", "init")

    def attempt(**hook):
        config = {"repos": [{"repo": str(repository), "rev": "tested", "hooks": [hook]}]}
        Path(".pre-commit-config.yaml").write_text(yaml.safe_dump(config))
        run(sys.executable, "-m", "pre_commit", "install")
        run("git", "add", "-A")
        return run(*GIT, "commit", "-m", "traces", check=False)

    return attempt


def test_the_hook_for_changed_files(commit):
    shutil.copy(FIXTURES / "sound-kineto/rank-1.json", ".")
    shutil.copy(FIXTURES / "sound/chakra/chakra.1.et", ".")
    Path("package.json").write_text('{"name": "x"}')
    assert commit(id="trace-lint").returncode == 0
    Path("k.json.gz").write_bytes(
        gzip.compress((FIXTURES / "missing-nccl-kernels/rank-0.json").read_bytes())
    )
    Path("chakra.1.et").write_bytes(Path("chakra.1.et").read_bytes()[:-3])
    done = commit(id="trace-lint")
    assert done.returncode == 1
    assert "missing-nccl-kernels" in done.stdout
    assert "truncated-file" in done.stdout


def test_the_hook_for_whole_runs_notices_a_deleted_rank(commit):
    shutil.copytree(FIXTURES / "sound-kineto", "traces")
    hook = {"id": "trace-lint-runs", "args": ["traces", "--fail-on", "warning"]}
    assert commit(**hook).returncode == 0
    Path("traces/rank-1.json").unlink()
    done = commit(**hook)
    assert (done.returncode, "missing-rank" in done.stdout) == (1, True)


def test_the_hook_gates_on_a_stored_report(commit):
    Path("reference.json").write_text(lint(Job().write(Path("traces"), "kineto")).render("json"))
    hook = {"id": "trace-lint-runs", "args": ["traces", "--against", "reference.json"]}
    assert commit(**hook).returncode == 0
    Job(collectives=GAINED).write(Path("traces"), "kineto")
    done = commit(**hook)
    assert (done.returncode, "error[collectives-changed]" in done.stdout) == (1, True)


def test_the_action_passes_actionlint(repository):
    (repository / ".github/workflows").mkdir(parents=True, exist_ok=True)
    workflow = repository / ".github/workflows/example.yml"
    text = (repository / "examples/ci/github.yml").read_text()
    workflow.write_text(text)
    shutil.copy(repository / "examples/ci/nightly.yml", workflow.parent)
    run("actionlint", cwd=repository)
    workflow.write_text(text.replace("paths:", "pathz:"))
    assert 'input "pathz" is not defined' in run("actionlint", cwd=repository, check=False).stdout


def test_the_actions_steps_run(repository, tmp_path):
    shutil.copytree(FIXTURES / "missing-nccl-kernels", "my traces")
    environment = os.environ | {
        "GITHUB_ACTION_PATH": str(repository),
        "GITHUB_STEP_SUMMARY": "summary.md",
        "RUNNER_TEMP": str(tmp_path),
        "PYTHON": sys.executable,
        "PATHS": "my traces\n",
        "ARGS": "--for hta",
        "SARIF_FILE": "out.sarif",
    }
    steps = yaml.safe_load((repository / "action.yml").read_text())["runs"]["steps"]
    results = [
        run("bash", "-eo", "pipefail", "-c", s["run"], env=environment, check=False) for s in steps
    ]
    assert [done.returncode for done in results] == [0, 1]
    assert results[1].stdout.startswith("::error file=my traces/rank-0.json")
    assert "missing-nccl-kernels" in Path("summary.md").read_text()
    assert json.loads(Path("out.sarif").read_text())["runs"][0]["results"]

    def gate(**inputs):
        settings = environment | {"PATHS": "job", "ARGS": ""} | inputs
        return run("bash", "-eo", "pipefail", "-c", steps[1]["run"], env=settings, check=False)

    Job().write(Path("job"), "kineto")
    assert gate(REPORT_FILE="last night.json").returncode == 0
    Job(collectives=GAINED).write(Path("job"), "kineto")
    done = gate(AGAINST="last night.json")
    assert (done.returncode, "gains 1 all_reduce of 400 KB" in done.stdout) == (1, True)
    assert "| median step, mean of ranks | before | after |" in Path("summary.md").read_text()


def test_sarif_follows_the_2_1_0_schema():
    validator = jsonschema.Draft7Validator(json.loads(Path(os.environ["SARIF_SCHEMA"]).read_text()))
    for folder in (FIXTURES, FIXTURES / "sound-kineto", hostile_run(Path("traces"))):
        log = json.loads(lint(folder).render("sarif"))
        validator.validate(log)
    log["runs"][0]["results"][0]["level"] = "fatal"
    assert not validator.is_valid(log)
