"""What the three kinds of trace share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trace_lint.model.summary import Summary


@dataclass(eq=False)
class Trace:
    """A whole file, in the worker that read it. File rules and digests receive one."""

    summary: Summary
    #: The top-level members other than the records; for Chakra, the metadata's attributes.
    header: dict[str, Any]
