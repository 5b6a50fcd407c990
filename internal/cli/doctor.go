package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-ledger/host-ledger/internal/doctor"
)

const (
	// stuckAfter is far longer than any call holds a lock.
	stuckAfter   = 5 * time.Second
	shownDetails = 10
)

func (t *tool) doctorCommand() *cobra.Command {
	cmd := t.withScope(&cobra.Command{
		Use:   "doctor [NETWORK...]",
		Short: "Look for duplicates, leaks and bad configs, and say how to mend them",
		Long: `Check the node, and give a remedy with each finding. It looks for duplicate
addresses, live addresses with no lease, leaks, a pool over 80%, a damaged ledger
or one that disagrees with the records, a stuck lock, a data directory that does
not last, configs that are invalid, misspelt, share a name or overlap, and what
this process cannot see of the kernel.

It changes nothing, and works on a node that still runs host-local. Findings give
exit 1.`,
		Example: `  host-ledger doctor
  host-ledger doctor --conf-dir /etc/kubernetes/cni/net.d --json`,
		ValidArgsFunction: t.completeNetworks,
		Run:               t.run(t.doctor),
	})
	cmd.Flag("lock-timeout").Usage = fmt.Sprintf("how long before a lock counts as stuck (default %s)", stuckAfter)
	return cmd
}

func (t *tool) doctor(names []string) error {
	inv, err := t.scope.Take()
	if err != nil {
		return err
	}
	inv.Networks = t.choose(inv, names, hostLocalToo)
	for i, n := range inv.Networks {
		inv.Networks[i].LockTimeout = cmp.Or(t.scope.lockTimeout, stuckAfter)
		if !n.Managed && len(n.Pool.Sets) == 0 {
			t.warn("%s: no config gives its ranges, so only the addresses that have a record are checked", n.Name)
		}
	}
	findings := doctor.Examine(inv)
	t.failed = t.failed || len(findings) > 0
	if t.json {
		return printArray(t, findings)
	}
	for _, f := range findings {
		t.printFinding(f)
	}
	t.say("%s in %s and %s.", plural(len(findings), "finding"), plural(len(inv.Networks), "network"), plural(len(inv.Files), "config file"))
	return nil
}

func (t *tool) printFinding(f doctor.Finding) {
	title := string(f.Check)
	if f.Network != "" {
		title += " on " + f.Network
	}
	t.printWrapped("", 0, cell{escape(title + ": " + f.Problem), red})
	for _, detail := range f.Details[:min(len(f.Details), shownDetails)] {
		t.printField("  - ", detail)
	}
	if more := len(f.Details) - shownDetails; more > 0 {
		t.say("  - and %d more, which --json lists", more)
	}
	t.printField("  remedy: ", f.Remedy)
	if f.Command != "" {
		t.say("  run:    %s", f.Command) // never wrapped, so that it can be pasted
	}
	t.say("")
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
