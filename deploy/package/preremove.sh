#!/bin/sh
# Only on removal ("remove" from dpkg, 0 from rpm): the plugin must stay callable through an upgrade.
case "$1" in
remove | 0) [ ! -d /opt/cni/bin ] || exec /usr/bin/host-ledger uninstall ;;
esac
