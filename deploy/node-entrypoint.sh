#!/bin/sh
# The first step of a container that runs a node's runtime: node-entrypoint.sh crio [FLAG...]
# It puts back the running pods' leases and the runtime's cache, and starts the runtime whatever came of that.
PATH=$PATH:/opt/cni/bin timeout -s KILL 30 host-ledger recover --runtime-cache --lock-timeout 5s </dev/null >&2 || true
exec "$@"
