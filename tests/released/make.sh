#!/usr/bin/env bash
# Makes the files in made/ that the released versions wrote.
# Give it the trace-lint of c84f463, and that of 4c6f08b.
set -euo pipefail
released=$1
cd "$(dirname "$0")/../../fixtures"
made=../tests/released/made
for name in lost-broadcasts missing-nccl-kernels truncated; do
  "$released" "$name" --config $made/trace-lint.toml -q --write-baseline "$made/baseline-$name.json" >/dev/null
done
"$released" lost-broadcasts --config $made/trace-lint.toml --output-format json --exit-zero -o $made/report.json
"$released" gloo --isolated --output-format json -o $made/report-gloo.json
rm -rf $made/repaired
"$released" repair truncated --isolated --out $made/repaired >/dev/null

made=$PWD/$made tests=$PWD/../tests
cd "$(mktemp -d)"
python - "$tests" <<'END'
import sys
from pathlib import Path

sys.path.append(sys.argv[1])
from timed_jobs import timed_job

for name, options in {"timed": {}, "ahead": {"runs_ahead": True}, "window": {"marked": False}}.items():
    timed_job(Path(name), [{}] * 6, **options)
END
for name in timed ahead window; do
  "$2" $name --isolated --select regressions,file --output-format json -o "$made/4c6f08b-$name.json"
done
