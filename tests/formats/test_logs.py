"""Reading logs however they were saved, and telling which of them are one job's."""

import gzip
import json
import subprocess
import sys
import textwrap
import tracemalloc

import pytest

from logs import (
    BANNER,
    PEER_GONE,
    first_exit,
    prefixed,
    raised_on_rank_1,
    steps,
    torchrun,
    traceback,
)
from trace_lint import LogMessage, LogPrefix, TraceLintError, check, load
from trace_lint.formats.logs.saved import restored
from trace_lint.formats.logs.secrets import masked
from trace_lint.formats.logs.sieve import LONG_MARK, Sieve
from trace_lint.testing import FlightJob, Job, fired, lint, only
from trace_lint.toolkit import logs
from trace_lint_rules import pack

HANG = FlightJob(4).call().call(ranks=[0, 1, 3], state="started").log()


def lines(text):
    return text.splitlines(keepends=True)


def wrapped(text, width):
    return "".join(
        f"{line[at : at + width]}\n"
        for line in text.splitlines()
        for at in range(0, len(line), width)
    )


SAVED = {
    "with a byte-order mark": lambda text: "\ufeff" + text,
    "on Windows": lambda text: text.replace("\n", "\r\n"),
    "in colour": lambda text: text.replace("[rank", "[\x1b[1;36mrank").replace("]:", "\x1b[0m]:"),
    "as JSON Lines": lambda text: "".join(json.dumps({"log": line}) + "\n" for line in lines(text)),
    "newest first": lambda text: "".join(reversed(lines(text))),
    "wrapped": lambda text: wrapped(text, 80),
    "by Kubernetes": lambda text: prefixed("2026-03-01T10:00:00.123456789Z ", text),
    "by kubectl": lambda text: prefixed("[pod/train-0/main] ", text),
    "by srun": lambda text: prefixed(" 0: ", text),
    "quoted": lambda text: prefixed("> ", text),
    "without line breaks": lambda text: text.replace("\n", " "),
    "after much else": lambda text: steps(100_000) + text,
    "before much else": lambda text: text + "wandb: uploading the run's files\n" * 60_000,
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize(
    ("text", "rule", "culprit"),
    [(raised_on_rank_1(), "failed-rank", 1), (HANG, "absent-rank", 2)],
    ids=["raised", "hung"],
)
def test_a_log_says_the_same_however_it_was_saved(text, rule, culprit, save, tmp_path):
    (tmp_path / "job").write_bytes(save(text).encode())
    report = lint(tmp_path / "job")
    assert [(finding.rule, finding.culprits) for finding in report.findings] == [(rule, [culprit])]


@pytest.mark.parametrize(
    "how", ["on Windows", "as JSON Lines", "newest first", "wrapped", "after much else"]
)
def test_a_finding_points_at_the_decisive_line(how, tmp_path):
    saved = SAVED[how](raised_on_rank_1())
    (tmp_path / "job.log").write_bytes(saved.encode())
    (place,) = only(lint(tmp_path), "failed-rank").locations
    assert "KeyError" in saved.split("\n")[place.line - 1]


def test_a_log_on_standard_input():
    command = [sys.executable, "-m", "trace_lint", "-", "--isolated"]
    done = subprocess.run(
        command, input=gzip.compress(HANG.encode()), capture_output=True, check=False
    )
    assert done.returncode == 1
    assert b"rank 2 left no sign" in done.stdout


def test_a_repetitive_log_may_shrink_more_than_a_trace(tmp_path):
    with gzip.open(tmp_path / "train.log.gz", "wb") as log:
        log.writelines([b"UserWarning: this call is deprecated\n" * 28_000] * 140)
        log.write(HANG.encode())
    assert only(lint(tmp_path), "absent-rank").culprits == [2]


def test_memory_does_not_follow_the_number_of_caught_errors(tmp_path, monkeypatch):
    monkeypatch.setattr("trace_lint.formats.logs.reader._FIRST_ALLOWANCE", 2000)
    monkeypatch.setattr("trace_lint.formats.logs.reader._END_BYTES", 1 << 14)
    peaks = []
    for count in (5000, 5000, 50_000):
        survived = traceback("KeyError: 3", entry="load") + steps(4)
        (tmp_path / "train.log").write_text(survived * count + traceback("TypeError: x", 1))
        tracemalloc.start()
        assert only(lint(tmp_path), "failed-rank").message == "rank 1 raised TypeError"
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + (8 << 20)


@pytest.mark.parametrize("offset", range(8))
def test_the_sieve_finds_a_mark_wherever_it_lies(offset):
    mark = "0123456789abcdef"[:LONG_MARK]
    sieve = Sieve([mark, "another long mark", "short"])
    assert sieve.long_marks_in(b"." * offset + mark.encode() + b"\n") == {mark}


@pytest.mark.parametrize(
    "text",
    [
        "HF_TOKEN=MADEUP1",
        "{'api_key': 'MADEUP 1'}",
        "['train.py', '--hub_token', 'MADEUP1']",
        "--password MADEUP1 --lr 3",
        "Authorization: Bearer MADEUP.123",
        "AWS_SECRET_ACCESS_KEY: MADEUP/1+2",
        "WANDB_KEY=MADEUP1",
        "bad login hf_MADEUP1234567890abcdef",
        "s3://ada:MADEUP1@bucket/key?sig=MADEUP2",
    ],
)
def test_secrets_are_masked(text):
    assert "MADEUP" not in masked(text)


@pytest.mark.parametrize(
    "text", ["KeyError: 'token'", "keys: /default_pg/0", "max_tokens=512 is too many"]
)
def test_other_words_are_not(text):
    assert masked(text) == text


def test_a_report_holds_neither_a_secret_nor_a_control_character(tmp_path):
    error = traceback("ValueError: \x07 no access with token=MADEUP1", 0)
    (tmp_path / "train.log").write_text("WANDB_API_KEY=MADEUP2\n" + error)
    report = lint(tmp_path)
    assert r"\x07 no access with token=***" in only(report, "failed-rank").cause
    assert "MADEUP" not in report.model_dump_json()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def blamed(folder):
    return [f.culprits for f in lint(folder).findings if f.rule != "log-outcome"]


RAISED, LOST = traceback("ValueError: x", 5), traceback(PEER_GONE, 0)


@pytest.mark.parametrize(
    "files",
    [
        {"job-71234.out": torchrun({1: 1}, first=4), "job-71234.err": traceback("ValueError: x")},
        {"job.o71234": torchrun({1: 1}, first=4), "job.e71234": traceback("ValueError: x")},
        {"node0.log": LOST, "node1.log": RAISED},
        {"node0/out.txt": LOST, "node1/out.txt": RAISED},
        {"71234-alder.log": LOST, "71234-birch.log": RAISED},
    ],
)
def test_the_logs_of_one_job_give_one_finding(files, tmp_path):
    assert blamed(write(tmp_path, files)) == [[5]]


def test_the_logs_of_two_jobs_give_two(tmp_path):
    files = {"slurm-71234.out": traceback("KeyError: 1", 0), "slurm-71235.out": RAISED}
    assert blamed(write(tmp_path, files)) == [[0], [5]]


def test_torchruns_tree_names_the_rank_by_its_folder(tmp_path):
    error = {
        "message": {
            "message": "x",
            "extraInfo": {"py_callstack": traceback("OSError: x", entry="main")},
        }
    }
    files = {
        "logs/none_a/attempt_0/0/stderr.log": LOST,
        "logs/none_a/attempt_0/1/error.json": json.dumps(error),
    }
    assert blamed(write(tmp_path, files)) == [[1]]


def test_a_later_attempt_counts_even_if_it_printed_nothing(tmp_path):
    files = {
        "none_a/attempt_0/1/stderr.log": traceback("OSError: x"),
        "none_a/attempt_1/1/stderr.log": "",
    }
    report = lint(write(tmp_path, files))
    assert report.passed
    assert {finding.key for finding in report.findings} == {"open-end", "earlier"}


def test_a_folder_with_neither_a_trace_nor_a_jobs_log_is_refused(tmp_path):
    files = {
        "pip.log": "Collecting torch\n",
        "train.py": f"'''{RAISED}'''",
        "README.md": "step 1: install",
    }
    with pytest.raises(TraceLintError, match="no Kineto"):
        lint(write(tmp_path, files))


def test_a_sound_log_beside_traces_changes_nothing(tmp_path):
    before = lint(Job().write(tmp_path, "kineto")).model_dump(exclude={"other_files"})
    write(tmp_path, {"train.log": BANNER + steps()})
    assert lint(tmp_path).model_dump(exclude={"other_files"}) == before


def test_a_failure_beside_traces_is_an_error_only_if_it_is_theirs(tmp_path):
    Job().write(tmp_path, "kineto")
    write(tmp_path, {"train.log": RAISED})
    finding = only(lint(tmp_path), "failed-rank")
    assert (finding.severity, finding.message) == (
        "warning",
        "in train.log, rank 5 raised ValueError",
    )
    assert (
        only(lint([tmp_path / "kineto", tmp_path / "train.log"]), "failed-rank").severity == "error"
    )
    assert not fired(lint([tmp_path / "train.log"], files_only=True))


def test_a_named_log_joins_the_only_run_wherever_it_lies(tmp_path):
    job = FlightJob(4).call().call(ranks=[0, 1, 3], state="started")
    dumps = job.write(tmp_path / "scratch" / "run" / "dumps", ranks=[0, 1, 3])
    log = tmp_path / "home" / "me" / "slurm-7.out"
    log.parent.mkdir(parents=True)
    log.write_text(traceback("KeyError: 3", 2))
    report = check([log, dumps])
    assert len(report.runs) == 1
    errors = [found for found in report.findings if found.severity == "error"]
    assert [(found.rule, found.culprits) for found in errors] == [("failed-rank", [2])]
    assert "dump is not needed" in only(report, "missing-rank").hint


def test_a_process_that_the_launcher_names_ties_a_log_to_its_traces(tmp_path):
    trace = load(next(Job().write(tmp_path, "kineto").rglob("*.json")))
    report = first_exit(1, 1).replace("5001", str(trace.summary.pid)).partition("] ")[2]
    write(
        tmp_path,
        {"train.log": traceback("ValueError: x", 1) + report},
    )
    assert only(lint(tmp_path), "failed-rank").severity == "error"


@pytest.mark.parametrize(("is_theirs", "severity"), [(True, "error"), (False, "warning")])
def test_the_only_failed_log_is_held_against_traces_in_any_folder(tmp_path, is_theirs, severity):
    traces = Job(3, ranks=[0, 2]).write(tmp_path / "out" / "run" / "traces", "kineto")
    pid = load(next(traces.rglob("*.json"))).summary.pid if is_theirs else 1
    report = first_exit(1, 1).replace("5001", str(pid)).partition("] ")[2]
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "slurm-1001.out").write_text(steps())
    (tmp_path / "logs" / "slurm-1002.out").write_text(traceback("ValueError: x", 1) + report)
    found = lint(tmp_path)
    assert (len(found.runs), only(found, "failed-rank").severity) == (1, severity)
    assert ("trace is not needed" in only(found, "missing-rank").hint) == is_theirs


def test_of_several_failed_logs_the_one_that_names_their_process_joins_far_traces(tmp_path):
    traces = Job().write(tmp_path / "out" / "run" / "traces", "kineto")
    theirs = load(next(traces.rglob("*.json"))).summary.pid
    for job, pid in ((1001, 1), (1002, theirs), (1003, 2)):
        report = first_exit(1, 1).replace("5001", str(pid)).partition("] ")[2]
        write(tmp_path, {f"logs/slurm-{job}.out": traceback("ValueError: x", 1) + report})
    failures = [found for found in lint(tmp_path).findings if found.rule == "failed-rank"]
    by_job = {found.locations[0].path[-8:-4]: found.severity for found in failures}
    assert by_job == {"1001": "warning", "1002": "error", "1003": "warning"}


def test_a_rank_whose_peers_lost_it_is_not_called_stuck(tmp_path):
    FlightJob(3).call().call(ranks=[0, 1], state="started").write(tmp_path)
    lost = traceback(PEER_GONE, 0) + traceback(PEER_GONE, 1)
    write(tmp_path, {"train.log": f"[rank2]: up\n{lost}"})
    found = only(lint(tmp_path), "absent-rank")
    assert found.culprits == [2]
    assert "that rank had ended" in found.hint


def test_a_cut_dump_is_not_called_missing(tmp_path):
    FlightJob(4).call().call(ranks=[0, 1, 3], state="started").write(tmp_path)
    dump = next(tmp_path.rglob("*rank_2*"))
    dump.write_bytes(dump.read_bytes()[:200])
    write(tmp_path, {"train.log": traceback("KeyError: 3", 2)})
    assert "Rank 2 left no readable dump" in only(lint(tmp_path), "failed-rank").cause


BAD_PATHS = [
    "job.sh: line 3: /env/bin/activate: No such file or directory\n",
    "job.sh: line 3: cd: /work: No such file or directory\n",
    "job.sh: line 3: ./run.sh: Permission denied\n",
]


@pytest.mark.parametrize("error", BAD_PATHS)
def test_a_script_that_stops_before_its_job_fails(tmp_path, error):
    write(tmp_path, {"job.out": "starting\n", "job.err": error})
    found = only(lint(tmp_path), "failed-rank")
    assert (found.culprits, found.cause) == ([], f'the log says "{error.strip()}"')


@pytest.mark.parametrize(
    ("out", "after"), [(steps(), ""), ("a line\n" * 200, ""), ("", "the script goes on\n")]
)
def test_a_script_that_goes_on_after_a_bad_path_passes(tmp_path, out, after):
    write(tmp_path, {"job.out": out, "job.err": BAD_PATHS[0] + after})
    assert lint([tmp_path / "job.err", *[tmp_path / "job.out"] * bool(out)]).passed


def test_traces_show_that_a_script_went_on(tmp_path):
    write(tmp_path, {"job.err": BAD_PATHS[0]})
    assert lint([tmp_path / "job.err", Job().write(tmp_path / "traces", "kineto")]).passed


def settings(tmp_path, text):
    (tmp_path / "rows.toml").write_text(textwrap.dedent(text))
    return tmp_path / "rows.toml"


def test_settings_add_a_kind_of_failure_and_a_prefix(tmp_path):
    rows = r"""
        [[log-messages]]
        name = "diverged"
        marks = ["the loss is NaN"]
        fatal = true
        title = "diverged"
        hint = "lower the learning rate"

        [[log-prefixes]]
        name = "ours"
        pattern = '<gpu (?P<rank>\d+)> '
    """
    log = (
        write(tmp_path, {"job/train.log": steps() + "<gpu 3> the loss is NaN, giving up\n"}) / "job"
    )
    assert lint(log).passed
    finding = only(lint(log, config=settings(tmp_path, rows)), "failed-rank")
    assert (finding.message, finding.hint) == ("rank 3 diverged", "lower the learning rate")


@pytest.mark.parametrize(
    ("row", "error"),
    [
        ('[[log-messages]]\nname = "a"', "needs `marks`"),
        ('[[log-messages]]\nname = "a"\nmarks = ["x"]\npattern = "("', "no regular expression"),
        ('[[log-messages]]\nname = "a"\nmarks = ["x"]\nrole = "other"', "role"),
        ('[[log-prefixes]]\nname = "a"\npattern = "x*"', "matches every line"),
    ],
)
def test_a_wrong_row_is_refused(row, error, tmp_path):
    with pytest.raises(TraceLintError, match=error):
        lint(write(tmp_path, {"train.log": steps()}), config=settings(tmp_path, row))


def test_the_built_in_rows_are_sound():
    rows = [row for row in pack.members if isinstance(row, (LogMessage, LogPrefix))]
    assert len({(type(row), row.name) for row in rows}) == len(rows) > 0
    for row in rows:
        logs.verify(row)


def test_standard_input_is_not_repaired(cli):
    status, _, error = cli("repair", "-", "--out", "copy")
    assert (status, "standard input cannot be repaired" in error) == (2, True)


@pytest.mark.parametrize("lost", [1, 2, *range(4, 24)])
def test_a_log_that_lacks_its_start_blames_no_innocent(lost, tmp_path):
    everyone = lines(FlightJob(8).call().call(state="started").log())
    (tmp_path / "train.log").write_text("".join(everyone[lost:]))
    assert only(lint(tmp_path), "hung-collective").culprits == []


def test_an_empty_stream_is_sound_only_beside_the_other(tmp_path):
    write(tmp_path, {"job.out": steps(), "job.err": ""})
    assert lint([tmp_path / "job.out", tmp_path / "job.err"]).passed
    assert only(lint([tmp_path / "job.err"]), "unsupported-format").key == "empty"


@pytest.mark.parametrize(("end", "between"), [(".", ""), ("", ""), (".", "waiting\n")])
def test_messages_of_one_length_are_not_taken_for_wrapping(end, between):
    alike = (f"[rank{rank}]: {'timed out ' * 9}at last{end}\n{between}" for rank in range(4))
    text = "".join(alike) + "Killed\n"
    assert restored(text) == text
