#!/bin/sh
# Only on removal ("remove" from dpkg, 0 from rpm): the plugin must stay callable through an upgrade.
# A plugin that a config or a pod still needs stays behind, and does not hold the package back.
case "$1" in
remove | 0)
	/usr/bin/host-ledger uninstall ||
		echo "host-ledger: the plugin stays in its folder. To remove it later, run that copy with: uninstall" >&2
	;;
esac
