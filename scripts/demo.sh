#!/usr/bin/env bash
# Plays the failure that host-ledger ends, once with each IPAM plugin: three pods
# start, the node loses /var/lib/cni, three more start. Run it with `make demo`.
#
# Each play has network, mount and PID namespaces of its own and keeps its files
# in memory, so nothing is left on the machine.
set -euo pipefail
shopt -s inherit_errexit
PATH=$PATH:/usr/sbin:/sbin

self=$(realpath "$0")
bin=${HOST_LEDGER_BIN:-$(dirname "$self")/../bin}
binaries=(host-ledger host-local bridge cnitool)
pods=(pod-1 pod-2 pod-3 pod-4 pod-5 pod-6)
before_loss=3

die() {
	echo "demo: $*" >&2
	exit 1
}

isolated() {
	local as_root=()
	((EUID == 0)) || as_root=(--user --map-root-user)
	unshare "${as_root[@]}" --net --mount --pid --kill-child --mount-proc "$@"
}

furnish_node() {
	cd "$bin" # before the mounts, which may hide it
	mount -n -t tmpfs tmpfs /run
	mount -n -t tmpfs tmpfs /var/lib
	mkdir /run/bin /run/net.d
	cp "${binaries[@]}" /run/bin
	cat >/run/net.d/demo.conflist <<-JSON
		{
		  "cniVersion": "1.1.0",
		  "name": "demo",
		  "plugins": [{
		    "type": "bridge",
		    "isGateway": true,
		    "ipam": {"type": "$1", "subnet": "10.0.0.0/24"}
		  }]
		}
	JSON
}

# play IPAM prints each pod's address as the kernel has it, one to a line.
play() {
	(($$ == 1)) || die "run this script with no arguments"
	furnish_node "$1"
	local i pod
	for i in "${!pods[@]}"; do
		((i != before_loss)) || rm -r /var/lib/cni
		ip netns add "${pods[i]}"
		CNI_PATH=/run/bin NETCONFPATH=/run/net.d /run/bin/cnitool add demo "/run/netns/${pods[i]}" >/dev/null
	done
	for pod in "${pods[@]}"; do
		ip -netns "$pod" -4 -brief address show dev eth0 | awk '{ sub("/.*", "", $3); print $3 }'
	done
}

# outcome IPAM prints the same lines, with each repeat marked.
outcome() {
	local addresses
	addresses=$(isolated "$BASH" "$self" --play "$1") || die "the play with $1 failed"
	(($(wc -w <<<"$addresses") == ${#pods[@]})) || die "with $1, a pod has no address"
	awk '{ print $1 (seen[$1]++ ? "  DUPLICATE" : "") }' <<<"$addresses"
}

duplicates() { grep -c DUPLICATE <<<"$1" || true; }

row() { printf '%-12s%-24s%s\n' "$@"; }

report() {
	local i left right
	mapfile -t left <<<"$1"
	mapfile -t right <<<"$2"
	row "" host-local host-ledger
	for i in "${!pods[@]}"; do
		((i != before_loss)) || echo "--- /var/lib/cni is lost; the pods live on ---"
		row "${pods[i]}" "${left[i]}" "${right[i]}"
	done
	echo
	row duplicates "$(duplicates "$1")" "$(duplicates "$2")"
}

main() {
	local name theirs ours
	command -v ip >/dev/null || die "ip is missing: install iproute2"
	command -v unshare >/dev/null || die "unshare is missing: install util-linux"
	for name in "${binaries[@]}"; do
		[[ -x $bin/$name ]] || die "$name is not built: run 'make build tools'"
	done
	isolated true || die "cannot make namespaces: run as root, or allow unprivileged user namespaces"

	theirs=$(outcome host-local)
	ours=$(outcome host-ledger)
	report "$theirs" "$ours"
	(($(duplicates "$ours") == 0)) || die "host-ledger repeated an address"
	(($(duplicates "$theirs") > 0)) || die "host-local repeated no address, so the failure was not played"
}

if [[ ${1-} == --play ]]; then
	play "$2"
else
	main
fi
