#!/usr/bin/env bash
# Changes one operator of package ipam at a time, and fails if the package's tests
# pass all the same, unless scripts/mutate-equivalent.txt says why they must.
#
#   GREMLINS=path/to/gremlins scripts/mutate.sh [add.go ...]
#
# With no arguments it takes every file. WORKERS is how many mutants run at once.
set -euo pipefail
cd "$(dirname "$0")/../ipam"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

chosen=" ${*:-$(echo *.go)} "
skipped=()
for file in *.go; do
	[[ $chosen == *" $file "* ]] || skipped+=(--exclude-files "^$file\$")
done

# Nearly all of the time goes to compiling, so that is kept short.
export GOFLAGS="-exec=$PWD/../scripts/mutate-exec.sh -vet=off '-gcflags=-N -l -dwarf=false' '-ldflags=-s -w'"
"$GREMLINS" unleash --workers "${WORKERS:-1}" --timeout-coefficient 1000 \
	--invert-logical --invert-loopctrl --invert-bitwise --invert-bwassign \
	--invert-assignments --remove-self-assignments "${skipped[@]}" | tee "$work/log"
grep -q ' KILLED ' "$work/log" || { echo "no mutant was killed" >&2; exit 1; }

# A mutant goes by its file, its kind, and its line with a caret before the operator.
sed -nE '/ KILLED /d; s/.* ([A-Z_]+) at (.*):([0-9]+):([0-9]+)$/\1 \2 \3 \4/p' "$work/log" |
	while read -r kind file line column; do
		echo "$file $kind $(LC_ALL=C sed -nE "${line}{s/^.{$((column - 1))}/&^/; s/^\s+//; s| +// .*||; p}" "$file")"
	done | sort >"$work/survivors"
awk -v chosen="$chosen" 'index(chosen, " " $1 " ")' ../scripts/mutate-equivalent.txt | sort >"$work/listed"

comm -23 "$work/survivors" "$work/listed" | sed 's/^/not killed: /' | tee "$work/faults"
comm -13 "$work/survivors" "$work/listed" | sed 's/^/listed as equivalent, but killed or gone: /' | tee -a "$work/faults"
[[ ! -s $work/faults ]]
echo "Every mutant was killed, but for $(wc -l <"$work/listed") that change nothing."
