"""Logs that lack their start or their end, as those that people paste do."""

import pytest

from logs import BANNER, GLOO_TIMEOUT, PEER_GONE, TIME_LIMIT, prefixed, steps, torchrun, traceback
from rule_cases.hangs_logs import caught, counters
from trace_lint.testing import lint

GIVING_UP = "To avoid data inconsistency, we are taking the entire process down.\n"
MPI_ABORT = "a non-zero exit code. Per user-direction, the job has been aborted.\n"
MPI_KILLED = "mpirun noticed that process rank 3 with PID *** on node n1 exited on signal 9\n"


def watchdog(rank):
    """All that one rank prints, from its timeout to its stack."""
    said = caught(rank).partition("] ")[2]
    return (
        f"[rank{rank}]:{caught(rank)}{counters(rank, rank)}[rank{rank}]:{GIVING_UP}"
        f"[rank{rank}]:Process group watchdog thread terminated with exception: {said}"
        "Exception raised from checkTimeout at ProcessGroupNCCL.cpp:1\n"
        "frame #0: one\nframe #1: two\n"
    )


@pytest.fixture
def finding(tmp_path):
    def check(text):
        (tmp_path / "job.log").write_text(text)
        (found,) = lint(tmp_path / "job.log").findings
        return found

    return check


def test_no_cut_of_a_launchers_log_at_its_end_blames_a_rank(finding):
    start, failure = BANNER + steps(3), "".join(map(watchdog, (0, 3, 2, 1)))
    for end in range(len(watchdog(0)), len(failure), 23):
        found = finding(start + failure[:end])
        assert (found.rule, found.culprits) == ("hung-collective", []), failure[:end]


@pytest.mark.parametrize("lost", range(1, 5))
def test_a_log_that_begins_within_a_watchdogs_lines_blames_nobody(finding, lost):
    lines = "".join(map(watchdog, (1, 0, 3, 2))).splitlines(keepends=True)
    found = finding("".join(lines[lost:]))
    assert (found.rule, found.culprits) == ("hung-collective", [])


def test_timeouts_without_an_abort_blame_nobody(finding):
    found = finding("".join(f"[rank{rank}]:{caught(rank)}" for rank in (0, 3, 2)))
    assert found.culprits == []
    assert "nothing tells what rank 1 did" in found.cause


def test_a_whole_log_blames_its_silent_rank(finding):
    failure = "".join(map(watchdog, (0, 3, 2)))
    found = finding(BANNER + steps(3) + failure + torchrun({0: -6}, [1, 2, 3]))
    assert (found.rule, found.culprits) == ("absent-rank", [1])


@pytest.mark.parametrize("end", ["OpType=ALLRED", "NumelIn=64, Num", "NumelOut=6"])
def test_half_a_line_is_no_mismatch(finding, end):
    text = "".join(f"[rank{rank}]:{caught(rank, sizes=(64, 64))}" for rank in range(4))
    found = finding(text[: text.rindex(end) + len(end)])
    assert (found.rule, found.culprits) == ("hung-collective", [])


EXCERPTS = {
    "aftermath": (f"[rank2]:{GIVING_UP}", "hung-collective", [], "failed or timed out"),
    "aftermath and exit": (GIVING_UP + torchrun({2: -6}), "hung-collective", [], "or timed out"),
    "aftermath of an error": (
        f"[rank2]:{GIVING_UP}" + traceback("RuntimeError: CUDA error: unknown error", 2),
        "failed-rank", [2], "met an error on its GPU",
    ),
    "thread": (
        traceback(GLOO_TIMEOUT).replace("/app/train.py", "/lib/threading.py", 1),
        "hung-collective", [], "timed out",
    ),
    "mpi": (MPI_ABORT, "failed-rank", [], "a process ended"),
    "mpi names one": (MPI_ABORT + "  Process name: [[77,1],3]\n", "failed-rank", [3], "ended"),
    "mpi, with the pid hidden": (MPI_KILLED, "failed-rank", [3], "SIGKILL"),
    "mpi counts nodes": (
        torchrun({1: 1}, first=24) + "  Process name: [[77,1],3]\n", "failed-rank", [25], "code 1",
    ),
    "no store": (
        "[c10d] The client socket has failed to connect to any network address of (n1, 1).\n",
        "startup-failure", [], "could not reach",
    ),
    "rank too high": (
        "n1:5:5 [0] NCCL WARN Invalid rank requested : 4/4\n",
        "startup-failure", [], "outside the job",
    ),
    "dead worker": (
        "Worker proc VllmWorker-3 died unexpectedly\n", "failed-rank", [3], "rank 3 died",
    ),
    "silent worker": (
        "TimeoutError: RPC call to step timed out.\n", "failed-rank", [], "got no answer",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", EXCERPTS)
def test_an_excerpt_shows_the_failure(finding, name):
    text, rule, culprits, words = EXCERPTS[name]
    found = finding(text)
    assert (found.rule, found.culprits) == (rule, culprits)
    assert words in found.message


def test_the_source_of_a_traceback_without_its_start_is_not_quoted(finding):
    source = '    raise TimeoutError(f"RPC call to {name} timed out.")\n'
    found = finding(source + "TimeoutError: RPC call to step timed out.\n")
    assert 'says "TimeoutError: RPC call to step' in found.cause


#: A job's last line, and the rule, the culprits and the words of its finding.
LAST_WORDS = [
    ("[rank2]:Fatal Python error: bad refcount", "failed-rank", [2], "crashed in native code"),
    ("double free or corruption (top)", "failed-rank", [], "crashed in native code"),
    ("(raylet) A worker died or was killed in a task", "failed-rank", [], "lost a worker process"),
    ("ERROR: a segmentation fault encountered in worker.", "failed-rank", [], "its DataLoader"),
    ("ERROR: perhaps insufficient shared memory (shm).", "failed-rank", [], "of shared memory"),
    ("*** stack smashing detected ***: terminated", "failed-rank", [], "crashed in native code"),
    ("job.sh: line 9: torchrun: command not found", "failed-rank", [], "could not be started"),
    ("job.sh: line 9: TASK: unbound variable", "failed-rank", [], "in its shell script"),
    ("sh: 1: /env/bin/python3.11: not found", "failed-rank", [], "could not be started"),
    ("/env/bin/python: No module named deepspeed", "failed-rank", [], "could not be started"),
    ("python: error while loading shared libraries: a.so", "failed-rank", [], "not be started"),
    ("slurmstepd: error: execve(): ./go: Permission denied", "failed-rank", [], "not be started"),
    ("srun: error: Unable to create step for job 7: busy", "stopped-job", [], "started by Slurm"),
    ("docker: Error response from daemon: no such image", "failed-rank", [], "its container"),
    ("FATAL:   container creation failed: mount /data", "failed-rank", [], "its container"),
    ("=>> PBS: job killed: mem 9kb exceeded limit 8kb", "failed-rank", [], "host memory"),
    ("job.sh: line 9:  41 Floating point exceptionpython a.py", "failed-rank", [], "SIGFPE"),
    ("srun: error: n1: task 3: Floating point exception", "failed-rank", [], "SIGFPE"),
    ("pdsh@n1: n2: ssh exited with exit code 1", "failed-rank", [], "ended"),
    (
        "a.cu:1: f: block: [1,0,0], thread: [3,0,0] Assertion `i < n` failed.",
        "failed-rank",
        [],
        "kernel",
    ),
    ("Job entrypoint command failed with exit code 3", "failed-rank", [], "code 3"),
    ("command terminated with exit code 137", "failed-rank", [], "SIGKILL"),
    ("n1: rank 3 died from signal 11", "failed-rank", [3], "SIGSEGV"),
    ("n1: rank 3 exited with code 2", "failed-rank", [3], "code 2"),
    ("= BAD TERMINATION OF ONE OF YOUR PROCESSES", "failed-rank", [], "ended"),
    ("[rank0]:│ Unrecognized options: --stepz │", "failed-rank", [0], "wrong command line"),
    ("[rank1]:Observed flight recorder dump signal", "hung-collective", [], "or timed out"),
    ("[rank1]:[PG 0 Rank 1] This PG detected no heartbeat", "hung-collective", [], "got stuck"),
]


@pytest.mark.parametrize(("line", "rule", "culprits", "words"), LAST_WORDS)
def test_a_log_that_ends_in_an_error_does_not_pass(finding, line, rule, culprits, words):
    found = finding(f"{steps()}{line}\n")
    assert (found.rule, found.culprits) == (rule, culprits)
    assert words in found.message


@pytest.mark.parametrize("line", [row[0] for row in LAST_WORDS[:4]])
@pytest.mark.parametrize("log", ["{line}\n" + steps(), steps() + "Training completed\n{line}\n"])
def test_a_helpers_death_does_not_fail_a_job_that_goes_on_or_has_finished(finding, line, log):
    assert finding(log.format(line=line)).rule == "log-outcome"


@pytest.mark.parametrize(
    ("command", "prefix", "culprits"),
    [
        ("", "[rank0]:", []),
        ("[rank1]:loading\n", "[rank0]:", [1]),
        ("+ torchrun --local-ranks-filter 0 --tee 3 train.py\n", "[default0]:", []),
        ("+ torchrun --local-ranks-filter=0,1 --tee 3 train.py\n", "[default0]:", [1]),
    ],
)
def test_a_rank_whose_output_is_filtered_is_not_silent(finding, command, prefix, culprits):
    text = command + BANNER + steps(3) + prefixed(prefix, watchdog(0)) + torchrun({0: -6}, [1])
    assert finding(text).culprits == culprits


def test_a_rank_that_aborted_as_the_launcher_closed_it_is_not_absent(finding):
    found = finding(BANNER + steps(3) + watchdog(0) + torchrun({0: -6, 1: -6}, [1]))
    assert (found.rule, found.culprits) == ("hung-collective", [])


def test_a_checkpoints_error_blames_the_rank_that_it_came_from(finding):
    inner = traceback("OSError: [Errno 5] Input/output error", entry="write")
    text = traceback("CheckpointException: CheckpointException ranks:dict_keys([2])")
    text += inner.replace("last):", "last): (RANK 2)")
    raised = "".join(prefixed(f"[rank{rank}]: ", text) for rank in range(4))
    found = finding(steps() + raised + torchrun({0: 1, 1: 1, 2: 1, 3: 1}))
    assert (found.rule, found.culprits) == ("failed-rank", [2])
    assert "Input/output error" in found.cause


def test_a_stack_in_an_errors_text_is_no_new_launch(finding):
    quoted = 'op\nargs\n  File "/app/m.py", line 3, in forward\n  ),)ValueError: no kernel\n'
    found = finding(traceback("RuntimeError: no lowering", 1) + prefixed("[rank1]: ", quoted))
    assert (found.culprits, found.message) == ([1], "rank 1 raised RuntimeError")


LIGHTNING = "[rank: 1] Child process with PID 7 terminated with code {}.\nKilled\n"


def test_lightnings_kill_of_the_other_ranks_is_no_failure(finding):
    assert finding(steps() + LIGHTNING.format(4)).message == "rank 1 exited with code 4"


def test_a_stuck_watchdogs_abort_is_no_crash(finding):
    last = "[rank1]:[PG 0 Rank 1] Terminating, due to ProcessGroupNCCL watchdog hang.\n"
    found = finding(steps() + last + LIGHTNING.format(-6))
    assert (found.rule, found.culprits) == ("hung-collective", [])


def test_nccls_reason_for_a_wrong_use_is_quoted(finding):
    reason = "Last error:\nError : no algorithm/protocol for Broadcast. NCCL_ALGO was set to Tree."
    found = finding(traceback(f"DistBackendError: NCCL error, invalid usage\n{reason}", 0))
    assert "NCCL_ALGO was set to Tree" in found.cause


@pytest.mark.parametrize(
    "line",
    [
        "job.sh: line 2: module: command not found",
        "job.sh: line 2: /home/me/.bashrc: No such file or directory",
        "job.sh: line 2: python: command not found\n" + steps(),
        "awk: cmd. line 1: syntax error",
    ],
)
def test_a_scripts_minor_error_is_no_failure(finding, line):
    assert finding(f"{steps()}{line}\n").rule == "log-outcome"


def test_a_missing_program_explains_the_exit_that_follows(finding):
    found = finding(
        "job.sh: line 9: torchrun: command not found\n"
        "srun: error: n1: task 0: Exited with exit code 127\n"
    )
    assert "could not be started" in found.message
    assert "torchrun: command not found" in found.cause


def test_a_step_that_an_ending_job_refuses_is_not_its_cause(finding):
    refused = "srun: error: Unable to create step for job 7: Job/step already completing\n"
    assert "time limit" in finding(steps() + TIME_LIMIT + refused).message
    assert finding(steps() + traceback("KeyError: 3", 2) + refused).culprits == [2]


@pytest.mark.parametrize("crash", ["double free or corruption", "malloc(): corrupted top size"])
def test_a_native_crash_under_tee_is_blamed_on_its_rank(finding, crash):
    peers = "".join(prefixed(f"[default{r}]:", traceback(PEER_GONE, r)) for r in (0, 2))
    found = finding(f"{BANNER}{steps()}[default1]:{crash}\n{peers}{torchrun({1: -6, 0: 1, 2: 1})}")
    assert (found.rule, found.culprits) == ("failed-rank", [1])


def test_a_container_that_does_not_start_explains_the_exit_that_follows(finding):
    found = finding(
        "slurmstepd: error: pyxis: couldn't start container\n"
        "srun: error: n1: task 0: Exited with exit code 1\n"
    )
    assert "could not start its container" in found.message


@pytest.mark.parametrize("rank", [None, 1])
def test_a_log_that_is_cut_anywhere_in_a_traceback_fails(finding, rank):
    text = traceback("KeyError: 3", rank)
    for end in range(text.index("\n"), len(text), 7):
        assert finding(steps() + text[:end]).rule == "failed-rank", text[:end]


CUT = traceback("KeyError: 3", 0).rpartition("[rank0]: KeyError")[0]


def test_a_cut_traceback_blames_nobody_because_it_may_be_an_echo(finding):
    found = finding(steps() + CUT)
    assert (found.culprits, found.locations[0].line) == ([], steps().count("\n") + 1)
    assert "the log ends before its name" in found.message


def test_a_cut_traceback_gives_way_to_any_other_sign_of_failure(finding):
    assert finding(steps() + traceback("KeyError: 3", 1) + CUT).culprits == [1]
    aftermath = "[rank1]:Observed flight recorder dump signal\n"
    assert finding(steps() + aftermath + CUT).rule == "hung-collective"


@pytest.mark.parametrize(
    "end",
    [
        CUT + steps(),
        "Training completed\n" + CUT,
        "Exception ignored in: <function close>\n" + traceback("", entry="close"),
        traceback("", entry="__del__"),
        '  File "/app/train.py", line 90, in <module>\n    main()\n',
    ],
)
def test_a_stack_that_ended_no_job_is_no_cut_traceback(finding, end):
    assert finding(steps() + end).rule == "log-outcome"
