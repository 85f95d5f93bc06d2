"""What rules see: a file's columns, its summary, a run and its ledger."""

import sys

from trace_lint import compat

compat.offer_moved_modules(sys.modules[__name__])
