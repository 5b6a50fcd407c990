package cli

import (
	"github.com/spf13/cobra"

	"github.com/host-ledger/host-ledger/ipam"
)

func (t *tool) recoverCommand() *cobra.Command {
	p := &pass{tool: t, policy: ipam.Policy{KeepAll: true}}
	return p.withFlags(&cobra.Command{
		Use:   "recover [NETWORK...]",
		Short: "Rebuild the leases from the records and the kernel, releasing nothing",
		Long: `Run the same pass as gc, on the same networks, but release nothing. It is for the
start-up of a node's service: after a lost data directory, it puts every running
pod's lease and record back before the runtime makes its first call.`,
		Example: `  host-ledger recover
  host-ledger recover pods --dry-run`,
		Run: t.run(p.once),
	})
}
