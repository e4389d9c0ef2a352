#!/bin/sh
# The example's workload. It starts in the Run's clone of shop, and shows which repositories the Run can access.
set -eu

echo "--- The context file, $VITRINE_CONTEXT"
cat "$VITRINE_CONTEXT"

echo "--- The imports: shop imports pricing, but not payroll"
ls "$VITRINE_IMPORTS"

echo "--- api.yaml from the latest commit on pricing's default branch"
cat "$VITRINE_IMPORTS/pricing/api.yaml"

echo "--- Writing to the snapshot"
if touch "$VITRINE_IMPORTS/pricing/note" 2>&1; then
  echo "The write succeeded: the host runner only removes write permissions, which do not apply to root."
  rm "$VITRINE_IMPORTS/pricing/note"
fi

echo "--- Updating the clone and the imports"
vitrine pull-base
