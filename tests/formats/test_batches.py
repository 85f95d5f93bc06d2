import json

from trace_lint.formats.json.batches import Batch, joined


def batch(*indexes, padding=0):
    records = [{"n": index, "pad": " " * padding} for index in indexes]
    return Batch(records, indexes, json.dumps(records).encode())


def test_small_batches_are_joined_and_nothing_changes_places():
    large = batch(4, padding=1 << 20)
    items = list(joined(["header", batch(0), batch(2, 3), large, batch(5), "footer", batch(7)]))
    assert [getattr(item, "indexes", item) for item in items] == [
        "header", [0, 2, 3], (4,), [5], "footer", [7],
    ]  # fmt: skip
    assert json.loads(items[1].text) == items[1].records == batch(0, 2, 3).records
    assert items[2] is large


def test_joined_batches_stay_small():
    items = list(joined(batch(index, padding=10_000) for index in range(100)))
    assert [index for item in items for index in item.indexes] == list(range(100))
    assert 1 < len(items) < 10
