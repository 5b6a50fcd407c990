package cli

import (
	"github.com/spf13/cobra"

	"github.com/host-ledger/host-ledger/internal/install"
)

func (t *tool) uninstallCommand() *cobra.Command {
	i := &installer{tool: t}
	return i.withFlags(&cobra.Command{
		Use:   "uninstall",
		Short: "Remove the plugin, and put the original host-local back",
		Long: `Undo install. The leases stay, and host-local goes on from them.

If a config named host-ledger, change it back first, and wait until the pods that
started under it are gone: CRI-O, flannel and Multus call the same plugin for a
pod's DEL as for its ADD.`,
		Example: `  host-ledger uninstall
  host-ledger uninstall --bin-dir /usr/lib/cni`,
		Run: t.run(func([]string) error { return i.report(install.Uninstall(string(i.binDir))) }),
	})
}
