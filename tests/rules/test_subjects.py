"""What a baseline records that a rule's problems are about, beside their rank."""

import json
from pathlib import Path

import pytest

from rule_cases import CASES


@pytest.mark.parametrize(
    ("rule", "case", "about"),
    [
        ("dropped-collective", "a_graph_that_lacks_a_node", ["broadcast in group 0"]),
        (
            "unmatched-send-recv",
            "rank_2_omits_a_receive_and_its_sender_hangs",
            ["culprit 2", "rank 0 to rank 2 in group 0"],
        ),
        ("unmatched-send-recv", "graphs_whose_receive_has", ["rank 0 to rank 1"]),
        (
            "stalled-collective",
            "rank_0_stalls_twice_and_rank_1_for_longer",
            ["all_reduce in group 0", "broadcast in group 0"],
        ),
        ("step-mismatch", "rank_1_is_one_collective_ahead", ["rank 1 in group 0"]),
    ],
)
def test_the_subjects_of_a_problem(rule, case, about, cli):
    chosen = (c for c in CASES[rule] if (c.function.__name__, c.expected) == (case, "finds"))
    cli(next(chosen).write(Path("job")), "--select", rule, "--write-baseline", "accepted.json")
    entries = json.loads(Path("accepted.json").read_text())["accepted"]
    assert about in [entry["about"] for entry in entries]
