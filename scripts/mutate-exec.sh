#!/usr/bin/env bash
# Runs a test binary for scripts/mutate.sh.
set -euo pipefail

# A mutant that loops fails its tests. The limit is on processor time, so that a
# busy machine cannot pass off a survivor as one of those.
(ulimit -t 10 -d $((2 << 20)) && exec "$@")

# gremlins runs only the mutants that the coverage profile has, and Go's leaves
# out the conditions of case clauses, constants and package-level variables.
# With every line in the profile, all of them run.
for arg; do
	if [[ $arg == -test.coverprofile=* ]]; then
		go list -f '{{range .GoFiles}}{{$.ImportPath}}/{{.}}:1.1,99999.1 0 1{{"\n"}}{{end}}' | grep . >>"${arg#*=}"
	fi
done
