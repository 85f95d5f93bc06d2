"""The breakdown of real torch's traces: its names for loading, compiling, saving and memory."""

import time

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.profiler import profile, schedule
from torch.utils.data import DataLoader

from trace_lint.testing import fired, lint, only

PAUSE_US = 30_000


def recorded(work, **options):
    """The report of three steps, after two that are not recorded."""
    with profile(
        schedule=schedule(wait=1, warmup=1, active=3, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace("trace.json"),
        **options,
    ) as profiler:
        for step in range(5):
            torch.ones(64, 64) @ torch.ones(64, 64)
            work(step)
            profiler.step()
    report = lint("trace.json")
    (vitals,) = report.runs[0].vitals
    columns = vitals.breakdown.parts.values()
    assert list(map(sum, zip(*columns, strict=True))) == pytest.approx(vitals.breakdown.step_us)
    return report, vitals


class SlowSamples:
    def __len__(self):
        return 9

    def __getitem__(self, index):
        time.sleep(PAUSE_US / 1e6)
        return torch.ones(4)


class SlowToPickle:
    def __reduce__(self):
        time.sleep(PAUSE_US / 1e6)
        return int, ()


@pytest.mark.parametrize("with_stack", [False, True])
def test_a_data_loader(with_stack):
    batches = iter(DataLoader(SlowSamples()))
    _, vitals = recorded(lambda step: next(batches), with_stack=with_stack)
    assert min(vitals.breakdown.parts["loading"]) >= PAUSE_US
    assert vitals.breakdown.names["loading"] == {
        "DataLoader": pytest.approx(vitals.breakdown.mean("loading"), abs=0.1)
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("distributed", [False, True])
def test_a_checkpoint_shows_with_stacks(distributed):
    def save(step):
        state = {"weights": torch.ones(8), "slow": SlowToPickle()}
        if step == 3:
            dcp.save(state, checkpoint_id="saved") if distributed else torch.save(state, "saved.pt")

    before, saving, after = recorded(save, with_stack=True)[1].breakdown.parts["checkpointing"]
    assert (before, saving >= PAUSE_US, after) == (0, True, 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shapes_change", [False, True])
def test_compiling_again(shapes_change):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.sin() + 1, backend="aot_eager", dynamic=False)
    report, vitals = recorded(lambda step: compiled(torch.ones(2 + step * shapes_change)))
    assert ("compiling" in vitals.breakdown.parts) == shapes_change
    assert ("recompilation" in fired(report)) == shapes_change
    if shapes_change:
        assert only(report, "recompilation").message.endswith("in steps 3-4")
        assert "runs in 3 versions" in only(report, "recompilation").cause


def test_peak_memory_follows_a_leak():
    kept = []
    _, vitals = recorded(lambda step: kept.append(torch.ones(2**20)), profile_memory=True)
    first, second, third = vitals.by_step.peak_memory
    assert (vitals.memory_of, second - first, third - second) == ("cpu", 2**22, 2**22)
