#!/usr/bin/env bash
# Makes the files in made/ that the released version wrote. Give it the trace-lint of c84f463.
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
