import pytest

from trace_lint import Label
from trace_lint.model.labels import Labels

FRAMES = [Label("python_function", f"frame {n}", 1, 1 + n % 2, None, None) for n in range(300)]
ALL = [*FRAMES[:100], Label("kernel", "gemm", 0, 7, 7, None), *FRAMES[100:]]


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
    labels = Labels.of(ALL)
    assert labels == ALL
    assert labels.each(value, dtype).tolist() == list(map(value, ALL))


def test_names_are_not_looked_at_where_the_role_decides():
    asked = []
    passing = Labels.of(ALL).each(lambda e: e.role == "kernel" and not asked.append(e.name), bool)
    assert (passing.nonzero()[0].tolist(), asked) == ([100], ["gemm"])
