"""Runs the real HTA on a folder, and gives the outcome and the figures of each step."""

import copy
import logging
import tempfile
import warnings
from unittest import mock

from hta.trace_analysis import TraceAnalysis
from plotly.basedatatypes import BaseFigure


def covers(frame, column, ranks):
    return frame is not None and set(frame.dropna(subset=[column])["rank"]) >= set(ranks)


def indexed_by(frame, ranks):
    if frame is None or "rank" not in frame.index.names:
        return False
    return set(frame.dropna(how="all").index.get_level_values("rank")) >= set(ranks)


def critical_path(hta, ranks):
    has_steps = any("ProfilerStep" in name for name in hta.t.symbol_table.get_sym_table())
    answer = hta.critical_path_analysis(ranks[0], "ProfilerStep" if has_steps else "", 0)
    return answer is not None and answer[1]


def idle(hta, ranks):
    return hta.get_idle_time_breakdown(ranks=ranks, visualize=False)[0]


def overlap(hta):
    return hta.get_comm_comp_overlap(visualize=False)


def kernel_breakdown(hta, ranks):
    types, kernels = hta.get_gpu_kernel_breakdown(False)
    return types["percentage"].notna().any() and covers(kernels, "sum (us)", ranks)


def sequences(hta, ranks):
    with tempfile.TemporaryDirectory() as out:
        return len(hta.get_frequent_cuda_kernel_sequences("::", out, 1, ranks[0], 5, False))


#: Each gives whether there is an answer for every rank.
ANALYSES = {
    "temporal_breakdown": lambda hta, ranks: covers(
        hta.get_temporal_breakdown(False), "idle_time_pctg", ranks
    ),
    "gpu_kernel_breakdown": kernel_breakdown,
    "idle_time_breakdown": lambda hta, ranks: covers(idle(hta, ranks), "idle_time_ratio", ranks),
    "comm_comp_overlap": lambda hta, ranks: covers(overlap(hta), "comp_comm_overlap_pctg", ranks),
    "cuda_kernel_launch_stats": lambda hta, ranks: all(
        map(len, hta.get_cuda_kernel_launch_stats(ranks, visualize=False).values())
    ),
    "queue_length_summary": lambda hta, ranks: indexed_by(
        hta.get_queue_length_summary(ranks), ranks
    ),
    "memory_bw_summary": lambda hta, ranks: indexed_by(hta.get_memory_bw_summary(ranks), ranks),
    "profiler_steps": lambda hta, ranks: hta.get_profiler_steps(),
    "potential_stragglers": lambda hta, ranks: hta.get_potential_stragglers(),
    "aten_op_kernels_and_delay": lambda hta, ranks: len(
        hta.get_aten_op_kernels_and_delay(ranks[:1])[ranks[0]]
    ),
    "critical_path_analysis": critical_path,
    "cupti_counter_data": lambda hta, ranks: any(
        map(len, hta.get_cupti_counter_data_with_operators(ranks))
    ),
    "gpu_user_annotation_breakdown": lambda hta, ranks: covers(
        hta.get_gpu_user_annotation_breakdown(visualize=False), "sum (us)", ranks
    ),
    "frequent_cuda_kernel_sequences": sequences,
}


def by_rank(frame, *columns):
    return {int(rank): [own[c].sum() for c in columns] for rank, own in frame.groupby("rank")}


def kernel_times(hta, ranks):
    kernels = hta.get_gpu_kernel_breakdown(False, duration_ratio=1, num_kernels=100)[1]
    for kind in ("COMPUTATION", "COMMUNICATION"):
        kernels[kind] = kernels["sum (us)"].where(kernels["kernel_type"] == kind, 0)
    return by_rank(kernels, "COMPUTATION", "COMMUNICATION")


#: Each gives a list of figures for each rank.
FIGURES = {
    "temporal_breakdown": lambda hta, ranks: by_rank(
        hta.get_temporal_breakdown(False),
        "idle_time(us)",
        "compute_time(us)",
        "non_compute_time(us)",
    ),
    "gpu_kernel_breakdown": kernel_times,
    "idle_time_breakdown": lambda hta, ranks: by_rank(idle(hta, ranks), "idle_time"),
    "comm_comp_overlap": lambda hta, ranks: by_rank(overlap(hta), "comp_comm_overlap_pctg"),
    "cuda_kernel_launch_stats": lambda hta, ranks: {
        rank: [len(rows)]
        for rank, rows in hta.get_cuda_kernel_launch_stats(ranks, visualize=False).items()
    },
    "queue_length_summary": lambda hta, ranks: by_rank(
        hta.get_queue_length_summary(ranks)["queue_length"], "count"
    ),
}


def quietly(analysis, *arguments):
    with warnings.catch_warnings(), mock.patch.object(BaseFigure, "show"):
        warnings.simplefilter("ignore")
        return analysis(*arguments)


def load(folder, **options):
    logging.getLogger("hta").disabled = True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return TraceAnalysis(trace_dir=str(folder), **options)


def outcomes(folder):
    try:
        hta = load(folder)
    except Exception:
        return {"load": "crash"} | dict.fromkeys(ANALYSES, "blocked")
    found = {"load": "ok" if all(map(len, hta.t.get_all_traces().values())) else "empty"}
    for name, analysis in ANALYSES.items():
        try:
            # Several analyses alter the loaded tables.
            answer = quietly(analysis, copy.deepcopy(hta), hta.t.get_ranks())
            found[name] = "ok" if answer else "empty"
        except Exception:
            found[name] = "crash"
    return found
