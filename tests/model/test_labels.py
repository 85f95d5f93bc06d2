import numpy as np
import pytest

from trace_lint import Label
from trace_lint.model.labels import Labels

FRAMES = [
    Label("python_function", f"frame {n}", 1, 1 + n % 2, None, None, "python") for n in range(300)
]
ALL = [*FRAMES[:100], Label("kernel", "gemm", 0, 7, 7, None, "kernel"), *FRAMES[100:]]


def labels_of(labels):
    return Labels.of([label[:-1] for label in labels])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (lambda label: label.tid, int),
        (lambda label: label.name.endswith("7"), bool),
        (lambda label: label[1] == "gemm", bool),
        (lambda label: label in {ALL[3]}, bool),
        (lambda label: label == ALL[3], bool),
        (lambda label: "gemm" in str(label), bool),
        (lambda label: getattr(label, "name", ""), object),
        (lambda label: label.cat, str),
    ],
)
def test_any_test_gives_what_it_gives_for_each_label(value, dtype):
    labels = labels_of(ALL)
    assert labels == ALL
    assert labels.each(value, dtype).tolist() == list(map(value, ALL))


def test_names_are_not_looked_at_where_the_role_decides():
    asked = []
    passing = labels_of(ALL).each(lambda e: e.role == "kernel" and not asked.append(e.name), bool)
    assert (passing.nonzero()[0].tolist(), asked) == ([100], ["gemm"])


@pytest.mark.parametrize("count", [3, len(ALL)])
def test_only_the_given_labels_are_tested(count):
    labels, asked = labels_of(ALL[:count]), []
    passing = labels.passing(np.array([2, 0, 2]), lambda e: not asked.append(e) and e.tid == 1)
    assert (passing.tolist(), asked) == ([True, True, True], [ALL[0], ALL[2]])


@pytest.mark.parametrize("repeats", [1, 300])
def test_each_given_label_gets_its_own_answer(repeats):
    positions = np.tile(np.arange(len(ALL))[::-1], repeats)
    passing = labels_of(ALL).passing(positions, lambda e: e.name.endswith("7"))
    assert passing.tolist() == [label.name.endswith("7") for label in reversed(ALL)] * repeats
