"""An example pack: a rule that collects an extra field, a run rule, and a tool of the team's."""

from collections.abc import Iterator

from trace_lint import Forecast, KinetoTrace, Problem, Run, Skip, digest, forecaster, rule


@rule(group="team", fields=["bytes"], hint="keep the batch in one tensor, and copy it once")
def tiny_copies(trace: KinetoTrace, *, least_bytes: int = 1024) -> Iterator[Problem]:
    """A copy to the GPU moves only a few bytes."""
    for row in trace.rows(lambda event: event.name.startswith("Memcpy HtoD")):
        size = trace.fields["bytes"].get(row)
        if size is not None and size < least_bytes:
            yield Problem(f"a copy of {size} bytes", record=trace.record(row))


@digest()
def kernel_time(trace: KinetoTrace) -> int:
    return int(trace.dur[trace.with_role("kernel")].sum())


@rule(group="team", uses=[kernel_time], hint="balance the batches across the ranks")
def uneven_load(run: Run, *, ratio: float = 1.5) -> Iterator[Problem]:
    """One rank spends much longer in kernels than another."""
    times = {file: kernel_time.of(file) for file in run.stage("kineto")}
    if len(times) < 2:
        raise Skip("fewer than two Kineto traces")
    for file, time in times.items():
        if time > ratio * min(times.values()):
            yield Problem(f"rank {file.rank} spends {time / 1e6:.1f} ms in kernels", file)


@forecaster(
    tool="dashboard",
    steps=["upload"],
    versions=["2"],
    needs="Kineto traces",
    hint="record with torch.profiler",
    uses=[],
)
def dashboard(run: Run, version: str) -> Iterator[Forecast]:
    for file in run.stage("kineto"):
        if file.gzipped:
            yield Forecast("upload")
        else:
            yield Forecast("upload", "crash", "it takes only gzip", "gzip the traces", at=file)
