package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/host-ledger/host-ledger/internal/install"
)

// An installer is install or uninstall, on one plugin directory.
type installer struct {
	*tool
	binDir      pathFlag
	asHostLocal bool
}

func (t *tool) installCommand() *cobra.Command {
	i := &installer{tool: t}
	cmd := i.withFlags(&cobra.Command{
		Use:   "install",
		Short: "Copy this binary into the runtime's plugin directory",
		Long: `Copy this binary into the plugin directory, or upgrade the copy that is there. It
is safe while pods start, and prints nothing if there is nothing to change.

With --as-host-local it also takes the place of host-local, so that every network
switches with no change to its config. The original is kept for uninstall.`,
		Example: `  host-ledger install
  host-ledger install --as-host-local --bin-dir /usr/lib/cni`,
		Run: t.run(i.install),
	})
	cmd.Flags().BoolVar(&i.asHostLocal, "as-host-local", false, "also replace host-local, keeping the original")
	return cmd
}

func (i *installer) withFlags(cmd *cobra.Command) *cobra.Command {
	i.binDir = install.DefaultDir
	cmd.Args = cobra.NoArgs
	cmd.Flags().Var(&i.binDir, "bin-dir", "the `folder` in which the runtime looks for plugins")
	return i.withJSON(cmd)
}

func (i *installer) install([]string) error {
	// This is the running program even if its file has been replaced since it started.
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	return i.report(install.Install(string(i.binDir), program, i.asHostLocal))
}

// report prints the steps that were carried out, also when a later one failed.
func (i *installer) report(changes []install.Change, err error) error {
	if i.json {
		return errors.Join(err, printArray(i.tool, changes))
	}
	for _, change := range changes {
		i.say("%s %s", change.Action, change.Path)
	}
	return err
}
