import pytest

from trace_lint import Failure, Forecast, Summary

FILE = Summary("kineto", path="run/rank-0.json")
TOO_BIG = Failure(
    key="size",
    outcome="crash",
    reason="$file has $count events",
    hint="set $$LIMIT to $count",
    error="MemoryError: {$count}",
    caused_by=("oversized-trace",),
    repairable=True,
)


def test_evidence_fills_every_template():
    assert TOO_BIG.forecast("load", FILE, count=7) == Forecast(
        step="load",
        outcome="crash",
        reason="rank-0.json has 7 events",
        hint="set $LIMIT to 7",
        error="MemoryError: {7}",
        caused_by=("oversized-trace",),
        at=FILE,
        key="size",
        repairable=True,
    )


def test_evidence_that_looks_like_a_template_stays_text():
    cause = TOO_BIG.forecast("load", FILE, count="$file")
    blocked = Failure(outcome="blocked", reason="$cause").after(cause, "plot")
    assert blocked.reason == "rank-0.json has $file events"


def test_missing_evidence_is_an_error():
    with pytest.raises(KeyError, match="count"):
        TOO_BIG.forecast("load", FILE)


def test_a_cause_carries_downstream_without_its_error():
    failure = Failure(outcome="blocked", reason="loading fails: $cause", caused_by=("other",))
    assert failure.after(TOO_BIG.forecast("load", FILE, count=7), "plot") == Forecast(
        step="plot",
        outcome="blocked",
        reason="loading fails: rank-0.json has 7 events",
        hint="set $LIMIT to 7",
        caused_by=("oversized-trace", "other"),
        at=FILE,
        key="size",
        repairable=True,
    )


def test_a_downstream_failure_keeps_its_own_hint_and_key():
    failure = Failure(outcome="wrong", reason="$cause", hint="plot less", key="own")
    found = failure.after(TOO_BIG.forecast("load", FILE, count=7), "plot")
    assert (found.hint, found.key) == ("plot less", "own")
