from trace_lint.testing import Job, fired, lint, only


def test_tiny_copies(tmp_path):
    job = Job()
    assert only(lint(job.write(tmp_path, "kineto")), "tiny-copies").count == 4
    for event in job.events("Memcpy HtoD"):
        event["args"]["bytes"] = 1 << 20
    assert "tiny-copies" not in fired(lint(job.write(tmp_path, "kineto")))


def test_uneven_load(tmp_path):
    job = Job()
    assert "uneven-load" not in fired(lint(job.write(tmp_path, "kineto")))
    job.events("sgemm", rank=1)[-1]["dur"] = 5000
    assert only(lint(job.write(tmp_path, "kineto")), "uneven-load").ranks == [1]


def test_the_dashboard_takes_only_gzip(tmp_path):
    assert not lint(Job().write(tmp_path / "a", kineto="{}.json"), for_tools="dashboard").passed
    assert lint(Job().write(tmp_path / "b", kineto="{}.json.gz"), for_tools="dashboard").passed
