"""The figures that HTA's forecast goes by, against plain versions on small random traces."""

import itertools
from collections import Counter

from tools.plain_hta import VERSION, samples
from trace_lint_rules.tools.hta import facts


def total(events):
    return sum(each.dur for each in events)


def covered(events):
    return 250 * len({time for e in events for time in range(e.ts, e.ts + e.dur, 250)})


def test_what_is_loaded():
    for seed, hta, digest, view in samples():
        assert view.events == len(hta.host) + len(hta.gpu), seed
        assert view.gpu_events == len(hta.gpu), seed
        assert view.steps == sorted(int(e.name[-1]) for e in hta.markers), seed
        categories = Counter(e.cat for e in hta.host)
        assert view.gpu_annotations == categories["gpu_user_annotation"], seed
        assert view.counters == categories["cuda_profiler_range"], seed
        assert view.counter_launches == sum(e.name == "cudaLaunchKernel" for e in hta.calls), seed

        work = [e for e in hta.events if e.is_work]
        assert digest.device_events == len(work), seed
        assert digest.with_stream == sum(e.stream >= 0 for e in work), seed
        assert digest.with_launch == sum(e.id in hta.true_launch_of for e in work), seed
        loaded = [e for e in hta.events if e.cat != "Trace"]
        assert digest.loadable == sum((not e.follows_launch) + (e.stream >= 0) for e in loaded), (
            seed
        )


def test_gpu_time_and_what_distorts_it():
    for seed, hta, _, view in samples():
        times, others = view.times, [e for e in hta.gpu if not e.is_work]
        first = min((e.ts for e in hta.gpu), default=0)
        assert times.work == total(hta.work), seed
        assert times.span == max((e.ts + e.dur for e in hta.gpu), default=0) - first, seed
        assert times.doubled == total(e for e in hta.repeated if e.is_work) - times.work, seed
        assert times.false_busy == covered(hta.gpu) - covered(hta.work), seed
        longest = max(others, key=lambda e: e.dur, default=None)
        assert times.false_busy_by == (longest.cat if longest else ""), seed
        assert times.false_kernels == total(e for e in others if e.cat == "cpu_op"), seed
        assert times.outliers == 0, seed


def test_work_that_hta_leaves_out():
    for seed, hta, _, view in samples():
        calls = hta.true_launch_of
        work = [e for e in hta.events if e.is_work]
        launches = [calls[e.id] for e in work if e.id in calls]
        due = [e for e in work if calls.get(e.id, e).ts <= hta.cut]
        if launches:
            first_id, first_ts = min(e.id for e in launches), min(e.ts for e in launches)
            due = [e for e in due if e.id in calls or not (0 <= e.id < first_id or e.ts < first_ts)]
        dropped = [e for e in due if e.stream < 0 or not (e.id in calls or e in hta.gpu)]
        assert view.gaps.launches == sum("Launch" in e.name for e in hta.host), seed
        assert view.gaps.events == len(due), seed
        assert view.gaps.without_launch == sum(e.id not in calls for e in due), seed
        assert view.gaps.without_stream == sum(e.stream < 0 for e in due), seed
        assert view.gaps.dropped == total(dropped), seed


def test_classes():
    for (seed, hta, _, view), version in itertools.product(samples(), facts.VERSIONS.values()):
        found = view.classes[version.name]
        classes = {version.classify(e.name) for e in hta.gpu}
        assert found.any_classified == bool(classes - {"other"}), seed
        assert found.any_communication == ("communication" in classes), seed
        assert found.has_bandwidth == any(e.has_bandwidth for e in hta.gpu), seed
        mistaken = [e for e in hta.gpu if e.name == "hipblas" and version.name == "0.6.1"]
        confusions = [(c.truth, c.taken_for, c.example, c.nanoseconds) for c in found.confusions]
        expected = [("compute", "communication", "hipblas", total(mistaken))] if mistaken else []
        assert confusions == expected, seed


def test_idle_time():
    for seed, hta, _, view in samples():
        work = sorted((e for e in hta.repeated if e.is_work), key=lambda e: e.start)
        streams = ([e for e in work if e.stream == stream] for stream in (0, 1, 7))
        gaps = [sum(b.start - a.end for a, b in itertools.pairwise(own)) for own in streams]
        assert (view.idle.events, view.idle.has_gap) == (len(work), any(gaps)), seed


def check_omitted(found, calls, seed):
    """Calls count together only if they are on one thread, so threads may break a tie."""
    counts = Counter((e.name, e.tid) for e in calls)
    commonest = {name for (name, _), count in counts.items() if count == max(counts.values())}
    assert found.omitted == len(calls), seed
    assert found.commonest_omitted in (commonest or {""}), seed


def test_launch_statistics():
    for seed, hta, _, view in samples():
        found = view.launches
        known = {e.id for e in hta.host if e.name in ("cudaLaunchKernel", "cudaMemcpyAsync")}
        counted = [e for e in hta.gpu if e.id in known]
        assert found.counted == len(counted), seed
        assert found.uncorrelated == any(e.id < 0 for e in counted), seed
        further = (max(0, sum(call.id == e.id for call in hta.calls) - 1) for e in counted)
        assert found.repeated == sum(further), seed
        launches = [hta.launch_of[e.id] for e in hta.work if e.id in hta.launch_of]
        check_omitted(found, [call for call in launches if call.id not in known], seed)
        foreign = (e.cat for e in launches if e.cat not in ("cuda_runtime", "cuda_driver"))
        assert found.foreign_category == next(foreign, ""), seed


def test_the_queue():
    for seed, hta, _, view in samples():
        found = view.queues[VERSION.name]
        linked = {e.id for e in hta.gpu if e.index != 0}
        entering = [e for e in hta.calls if e.name in VERSION.queue_launches and e.id in linked]
        ids = [e.id for e in entering]
        pairs = sum(ids.count(e.id) for e in hta.repeated)
        assert found.launches == len(entering), seed
        assert found.balanced == (pairs == sum(e.id in ids for e in hta.repeated)), seed
        omitted = [hta.launch_of.get(e.id) for e in hta.work if e.id not in ids]
        check_omitted(found, list(filter(None, omitted)), seed)


def test_launches_within_aten_operators():
    for seed, hta, _, view in samples():
        operators = [e for e in hta.host if e.name == "aten::mm"]
        inside = [
            e
            for e in hta.host
            if e.name in ("cudaLaunchKernel", "cuLaunchKernel")
            and any(outer.start <= e.start and e.end <= outer.end for outer in operators)
        ]
        answers = Counter(hta.launch_of.get(e.id) for e in hta.repeated)
        assert view.aten.launches == len(inside), seed
        assert view.aten.one_each == all(answers[e] == 1 for e in inside), seed


def test_the_window_of_the_critical_path():
    for (seed, hta, _, view), rounds in itertools.product(samples(), [True, False]):
        events = [e for e in hta.host if (e.end > e.start if rounds else e.dur > 0)]
        for step in hta.markers[:1]:
            events = [e for e in events if step.ts <= e.ts <= step.ts + step.dur]
        ids, answered = [e.id for e in events if e.id >= 0], {e.id for e in hta.gpu}
        first = {e.id for e in hta.gpu if e.index == 0}
        claims = [own for own in ids if own in first or own not in answered]
        found = view.window if rounds else view.exact_window
        is_operator = (e.cat in ("cpu_op", "cuda_runtime", "cuda_driver") for e in events)
        assert found.has_operators == any(is_operator), seed
        assert found.shared_correlation == any(ids.count(own) > 1 for own in answered), seed
        assert found.first_event_claimed == bool(first and len(claims) > 1), seed


def merged(spans):
    """HTA's merging of intervals, in which one that ends before it starts counts negatively."""
    groups = []
    for start, end in sorted(spans, key=lambda span: span[0]):
        if groups and start <= max(latest for _, latest in groups):
            groups[-1][1] = max(groups[-1][1], end)
        else:
            groups.append([start, end])
    return groups


def failing_versions(gpu, span_of):
    if all(start <= end for start, end in map(span_of, gpu)):
        return []
    groups, failing = merged(map(span_of, gpu)), []
    busy, span = sum(end - start for start, end in groups), groups[-1][1] - groups[0][0]
    for name, version in facts.VERSIONS.items():
        computing = merged(span_of(e) for e in gpu if version.classify(e.name) == "compute")
        compute = sum(end - start for start, end in computing)
        if busy < 0 or compute > busy or compute > span:
            failing.append(name)
    return failing


def test_what_rounding_does_to_gpu_events():
    for seed, hta, _, view in samples():
        found, work = view.rounding, max(0, total(hta.work))
        left = 1000 * sum(e.end - e.start for e in hta.work)
        assert found.loss == work - max(0, left), seed
        assert found.erases_all == (work > 0 and all(e.end <= e.start for e in hta.work)), seed
        assert found.fails_rounded == failing_versions(hta.gpu, lambda e: (e.start, e.end)), seed
        assert found.fails_exact == failing_versions(hta.gpu, lambda e: (e.ts, e.ts + e.dur)), seed
        copies = [e for e in hta.gpu if e.has_bandwidth]
        assert found.inverts_copies == all(e.end < e.start for e in copies), seed
        assert found.copies_are_negative == all(e.dur < 0 for e in copies), seed


def test_what_rounding_does_to_call_stacks():
    for seed, hta, _, view in samples():
        stacked = [e for e in hta.host if e.tid not in (0, 7)]
        inverted = [e for e in stacked if e.end < e.start]
        instants = {(e.tid, e.start) for e in stacked if e.end == e.start}
        meets = any((e.tid, time) in instants for e in inverted for time in (e.start, e.end))
        assert view.rounding.inverts_host_events == bool(inverted), seed
        assert view.rounding.breaks_sorting == meets, seed


def step_at(events, time):
    begun = [e for e in events if "ProfilerStep" in e.name and e.ts <= time]
    latest = max(begun, key=lambda e: e.ts, default=None)
    return int(latest.name[-1]) if latest and time <= latest.ts + latest.dur else None


def test_the_kernels_that_may_show_a_straggler():
    for seed, hta, _, view in samples():
        if not (hta.markers and hta.gpu):
            assert view.stragglers is None, seed
            continue
        window, longest = list(hta.markers), {}
        for e in hta.gpu:
            if e.id not in hta.launch_of or e.stream == 0:
                continue
            step = step_at(hta.events, (hta.true_launch_of.get(e.id, e) if e.is_work else e).ts)
            if step is not None:
                window.append(e)
            if step and e.name.startswith("ncclKernel"):
                key = e.stream, step, e.name
                longest[key] = max(longest.get(key, 0), e.end - e.start)
        found = view.stragglers
        assert {tuple(each[:3]): each.microseconds for each in found.candidates} == longest, seed
        assert found.start == min(e.start for e in window), seed
        assert found.end == max(e.end for e in window), seed
