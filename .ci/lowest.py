"""Prints the dependencies pinned at their lower bounds."""

import re
from pathlib import Path

text = (Path(__file__).parents[1] / "pyproject.toml").read_text()
listed = text.partition("\ndependencies = [")[2].partition("\n]")[0]
print(*(line.replace(">=", "==") for line in re.findall(r'"(.*)"', listed)), sep="\n")
