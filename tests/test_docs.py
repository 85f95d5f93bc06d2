"""Checks the README and the docs: their examples, their links, and that they leave nothing out."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import trace_lint
from helpers import FIXTURES, ROOT, code_blocks
from trace_lint.config.settings import Settings

EXAMPLES = runpy.run_path(str(ROOT / "scripts/doc_examples.py"))
PAGES = EXAMPLES["PAGES"]
LINKING = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
RUNNABLE = [p for p in PAGES if re.search(r"^```(console|python)$", p.read_text(), re.M)]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_examples_show_their_whole_output(page):
    text = page.read_text("utf-8")
    assert text == EXAMPLES["with_output"](text), "run scripts/make_docs.py, and read the diff"


def test_a_shortened_example_is_filled_in():
    shortened = "```console\n$ trace-lint fixtures/truncated\nthe file ends after\n```"
    assert "the file ends after 49 whole events" in EXAMPLES["with_output"](shortened)


def test_an_example_that_cannot_run_is_an_error():
    with pytest.raises(RuntimeError, match="no-such-folder"):
        EXAMPLES["with_output"]("```console\n$ trace-lint no-such-folder\n```")


@pytest.mark.parametrize("page", LINKING, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text] == []


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "settings.md").read_text()
    assert [f.alias for f in Settings.model_fields.values() if f"`{f.alias}" not in text] == []


def test_the_hook_examples_name_real_hooks():
    offered = {hook["id"] for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}
    blocks = (
        text for page in PAGES for language, _, text in code_blocks(page) if language == "yaml"
    )
    assert {
        hook["id"] for text in blocks for hook in yaml.safe_load(text)["repos"][0]["hooks"]
    } == offered


def test_the_gitlab_example_reports_and_fails(cli):
    shutil.copytree(FIXTURES / "truncated", "traces")
    job = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["trace-lint"]
    assert [cli(*shlex.split(line)[1:])[0] for line in job["script"][1:]] == [0, 1]
    assert "<failure" in Path(job["artifacts"]["reports"]["junit"]).read_text()


@pytest.mark.parametrize("programs", ["bin", "Scripts"])
def test_the_action_finds_the_programs_of_either_kind_of_environment(programs, tmp_path):
    folder = tmp_path / "trace-lint" / programs
    folder.mkdir(parents=True)
    (folder / "python").write_text('#!/bin/sh\necho "$@"\n')
    (folder / "python").chmod(0o755)
    install = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][0]["run"]
    variables = {"PYTHON": "true", "RUNNER_TEMP": str(tmp_path), "GITHUB_ACTION_PATH": "here"}
    printed = subprocess.check_output([shutil.which("bash"), "-ec", install], env=variables)
    assert printed == b"-m pip install --quiet here\n"


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "scripts/make_reference.py"))["page"]()


def test_the_reference_is_current(reference):
    assert (ROOT / "docs/reference.md").read_text() == reference, "run scripts/make_docs.py"
    assert "| `calls` | `Calls` | The collectives." in reference


def test_every_published_name_is_described(reference):
    assert re.findall(r"^\| `([^`]*)` \|.*\| +\|$", reference, re.M) == []


def test_every_published_class_and_module_is_described(reference):
    openings = re.findall(r"^## (.*)\n\n(?:In `.*`\.\n\n)?(.*)", reference, re.M)
    assert ("Step", trace_lint.Step.__doc__) in openings
    assert [name for name, about in openings if not about] == []


def test_every_public_name_is_in_the_docs():
    text = "\n".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    code = re.findall(r"^```.*?^```|`[^`\n]+`|^## \w+$", text, re.M | re.S)
    assert set(trace_lint.__all__) - set(re.findall(r"\w+", " ".join(code))) == set()
