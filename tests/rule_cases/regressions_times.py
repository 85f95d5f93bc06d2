"""Regressions in time and memory that a median misses, and what the findings blame."""

from rule_cases import finds, passes, skips
from rule_cases.regressions import pair, without_steps
from timed_jobs import timed_job, with_peaks
from trace_lint.testing import Collective, Job

USUAL = [{}] * 6


def changed(folder, *ranks, before=USUAL, **options):
    timed_job(folder / "before", *[before] * len(ranks), **options)
    timed_job(folder / "after", *ranks, **options)


@finds("slower-steps", load=70)
@finds("slower-steps", gemm=120)
@finds("slower-steps", reduce=70)
@finds("slower-steps", compile=400)
@finds("slower-steps", load=50, gemm=100)
def every_step_takes(folder, **parts):
    changed(folder, [parts] * 6)


@finds("slower-steps")
def a_slow_and_uneven_loader(folder):
    changed(folder, [{"load": ms} for ms in (60, 480, 190, 90, 340)])


@finds("slower-steps", load=27)
@finds("slower-steps", load=12)
def the_kernels_are_noisy(folder, load):
    noisy = [{"gemm": ms} for ms in (50, 80, 60, 90, 70)]
    changed(folder, [step | {"load": load} for step in noisy], before=noisy)


@finds("slower-steps", save=300)
@finds("slower-steps", gemm=370)
@finds("more-exposed-communication", reduce=320)
@passes("slower-steps", save=50)
def every_third_step_takes(folder, **parts):
    changed(folder, [parts, {}, {}] * 2)


@finds("slower-steps", gemm=140)
@passes("slower-steps", gemm=75)
@passes("slower-steps", load=40)
@passes("slower-steps", waits=["aten::item"], load=1)
def the_host_runs_ahead(folder, **parts):
    changed(folder, [parts] * 6, before=[{"load": 1}] * 6, runs_ahead=True)


@finds("slower-steps", gemm=270)
@finds("slower-steps", gemm=85)  # It cannot tell.
def no_step_is_marked(folder, gemm):
    changed(folder, [{"gemm": gemm}] * 6, marked=False)


@finds("slower-steps", run="before")
@finds("slower-steps", run="after")
def a_first_step_that_compiles_is_not_the_cause(folder, run):
    steps = {"before": [{}] * 6, "after": [{"load": 70}] * 6}
    steps[run][0] = steps[run][0] | {"compile": 5000}
    changed(folder, steps["after"], before=steps["before"])


@finds("slower-steps")
@finds("more-exposed-communication")
def one_rank_loads_slowly_and_the_others_wait(folder):
    waiting = [{"reduce": 80}] * 6
    changed(folder, waiting, waiting, [{"load": 70}] * 6)


@passes("slower-steps")
@passes("more-exposed-communication")
def two_ranks_feel_one_pause_in_different_steps(folder):
    changed(folder, [{}, {"save": 800}, {}], [{}, {}, {"reduce": 820}])


@finds("more-host-syncs")
def two_operators_now_wait(folder):
    changed(folder, [{"waits": ["aten::item", "aten::nonzero", "aten::item"]}] * 6)


@finds("incomparable-runs")
def only_host_traces_without_a_collective(folder):
    for name in ("before", "after"):
        Job(1, collectives=[]).write(folder / name, "host")


@passes("incomparable-runs")
@skips("slower-steps")
def only_host_traces(folder):
    for name in ("before", "after"):
        Job().write(folder / name, "host")


@finds("more-memory", before=[100, 100, 100], after=[111, 111, 111])
@passes("more-memory", before=[100, 100, 100], after=[110, 110, 110])
@passes("more-memory", before=[100, 100, 100], after=[50, 50, 50])
@finds("more-memory", before=[100, 100, 100], after=[100, 300, 100])
@finds("more-memory", before=[100, 100, 100], after=[100, 164, 228, 292])
@passes("more-memory", before=[100, 150, 200], after=[100, 150, 200, 250, 300])
@finds("more-memory", before=[100, 150, 200, 250, 300], after=[100, 200, 300])
@passes("more-memory", before=[100, 80, 120], after=[90, 150, 110])
@passes("more-memory", before=[1, 1], after=[1.9, 1.9])
@passes("more-memory", before=[9, 9], after=[13, 13], settings="rules.more-memory.tolerance = 0.5")
def peaks_in_megabytes(folder, before, after):
    pair(folder, *(with_peaks(Job(steps=len(peaks)), peaks) for peaks in (before, after)))


@passes("more-memory", after=[10, 14, 14, 18, 18])
@finds("more-memory", after=[10, 14, 18, 22, 26])
@finds("more-memory", after=[10, 10, 14, 10, 10])
@finds("more-memory", after=[14, 14, 14, 14, 14])
def gloo_frees_4_megabytes_unseen(folder, after):
    def job(peaks):
        calls = [Collective("all_reduce", 10**6)]
        return with_peaks(Job(2, 5, calls, backend="gloo", detailed=True), peaks, device_type=0)

    pair(folder, job([10] * 5), job(after))


@finds("more-memory")
def the_peak_of_a_window(folder):
    pair(folder, *(without_steps(with_peaks(Job(), [mb, mb])) for mb in (100, 200)))


@skips("more-memory")
def memory_is_recorded_in_one_run(folder):
    pair(folder, Job(), with_peaks(Job(), [100, 100]))


@skips("more-memory")
def memory_of_another_device(folder):
    pair(folder, with_peaks(Job(), [1, 1], device_type=0), with_peaks(Job(), [100, 100]))
