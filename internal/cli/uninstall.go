package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/host-ledger/host-ledger/internal/confdir"
	"github.com/host-ledger/host-ledger/internal/install"
	"github.com/host-ledger/host-ledger/internal/inventory"
	"github.com/host-ledger/host-ledger/internal/network"
	"github.com/host-ledger/host-ledger/ipam"
)

func (t *tool) uninstallCommand() *cobra.Command {
	var force bool
	cmd := t.withBinDir(t.withScope(&cobra.Command{
		Use:   "uninstall",
		Short: "Remove the plugin, and put the original host-local back",
		Long: `Undo install. The leases stay, and host-local goes on from them; forget then
removes each network's ledger.

It refuses to remove a binary that a config names, or that a running pod started
with. CRI-O, flannel and Multus save a pod's config and use it for that pod's DEL,
which would fail. containerd alone uses the current config, so --force is safe there.`,
		Example: `  host-ledger uninstall
  host-ledger uninstall --bin-dir /usr/lib/cni`,
		Args: cobra.NoArgs,
		Run:  t.run(func([]string) error { return t.uninstall(force) }),
	}))
	cmd.Flags().BoolVar(&force, "force", false, "remove a binary that is still needed")
	return cmd
}

func (t *tool) uninstall(force bool) error {
	path, err := t.existingPath()
	if err != nil {
		return err
	}
	if !force {
		if err := t.checkUnneeded(path.Removes()); err != nil {
			return fmt.Errorf("%w; nothing was removed, and --force overrides this", err)
		}
	}
	var all []install.Change
	for _, dir := range path.Existing() {
		changes, err := install.Uninstall(dir)
		if all = append(all, changes...); err != nil {
			return errors.Join(err, t.printFileChanges(all))
		}
	}
	return t.printFileChanges(all)
}

// checkUnneeded names the configs and the pods that need one of the programs, and fails if there are any.
func (t *tool) checkUnneeded(programs []confdir.IPAMType) error {
	if len(programs) == 0 {
		return nil
	}
	inv, err := t.scope.Take()
	if err != nil {
		return err
	}
	for _, program := range programs {
		files := inv.ConfigsCalling(program)
		for _, f := range files {
			t.warn("%s calls %s", f.Path, program)
		}
		if len(files) > 0 {
			return fmt.Errorf("a config still needs %s: change its ipam.type first", program)
		}
	}
	pods := 0
	for _, n := range inv.Networks {
		s, err := t.open(n.Config).Inspect()
		if err != nil {
			return fmt.Errorf("cannot tell which pods of %s are running: %w", n.Name, err)
		}
		for _, l := range podsCalling(inv, n.Name, s.Preview(ipam.Policy{}), programs...) {
			t.warn("%s: %s of %s needs the plugin for its DEL", n.Name, l.Addrs[0], ownerOf(l))
			pods++
		}
	}
	if pods > 0 {
		return fmt.Errorf("the saved config of %s still needs the plugin: restart those, or wait until they are gone", plural(pods, "running pod"))
	}
	return nil
}

// podsCalling returns the leases that a pass keeps, and whose saved config calls one of the programs.
func podsCalling(inv *inventory.Inventory, name string, pass *network.Report, programs ...confdir.IPAMType) []ipam.Lease {
	return slices.DeleteFunc(slices.Clone(pass.Leases), func(l ipam.Lease) bool {
		return !slices.ContainsFunc(inv.SavedCalls(name, l.Owner), func(called confdir.IPAMType) bool { return slices.Contains(programs, called) })
	})
}
