package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-ledger/host-ledger/internal/metrics"
	"github.com/host-ledger/host-ledger/internal/network"
	"github.com/host-ledger/host-ledger/ipam"
)

// A pass is the recovery pass as gc and recover run it.
type pass struct {
	*tool
	policy      ipam.Policy
	dryRun      bool
	every       time.Duration
	metricsFile string
}

func (t *tool) gcCommand() *cobra.Command {
	p := &pass{tool: t}
	cmd := p.withFlags(&cobra.Command{
		Use:     "gc [NETWORK...]",
		Aliases: []string{"garbage-collect"},
		Short:   "Release the addresses of sandboxes that are gone",
		Long: `Reconcile each ledger with host-local's records and the kernel: release the dead
leases, adopt live addresses that have none, and rebuild a damaged ledger. It never
releases a lease that is alive.

With no names it takes every network that has a ledger or is configured for
host-ledger. One that is still on host-local is touched only when named. It prints
each change with its reason, and nothing if there is none, so it suits cron.`,
		Example: `  host-ledger gc
  host-ledger gc pods --unknown-older-than 7d --dry-run
  host-ledger gc --every 5m --metrics-file /var/lib/node_exporter/host-ledger.prom`,
		Run: t.run(p.repeat),
	})
	flags := cmd.Flags()
	flags.Var((*durationFlag)(&p.policy.UnknownOlderThan), "unknown-older-than", "also release unknown leases of this age, except plain\nreservations and those that this process cannot see")
	flags.Var((*durationFlag)(&p.every), "every", "repeat at this interval until SIGTERM or SIGINT")
	flags.Var((*pathFlag)(&p.metricsFile), "metrics-file", "after the pass, replace this `file` with the metrics")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "metrics-file")
	return cmd
}

func (p *pass) withFlags(cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = p.completeNetworks
	cmd.Flags().BoolVar(&p.dryRun, "dry-run", false, "print the changes and make none")
	return p.withScope(cmd)
}

// repeat lets a round finish before it heeds a signal. Failures have been
// reported by then, and do not make a clean stop look like a crash.
func (p *pass) repeat(names []string) error {
	if p.every == 0 {
		return p.once(names)
	}
	stopped, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for {
		p.fail(p.once(names))
		p.flush()
		p.failed = false
		select {
		case <-stopped.Done():
			return nil
		case <-time.After(p.every):
		}
	}
}

func (p *pass) once(names []string) error {
	networks, err := p.networks(names, managedOnly)
	if err != nil {
		return err
	}
	var changes []change
	p.each(networks, func(n target) error {
		report, err := p.reconcile(n)
		if report != nil {
			warnIfBlind(n, report)
			changes = append(changes, changesOf(n.Name, report.Changes...)...)
		}
		return err
	})
	if p.metricsFile != "" {
		p.fail(metrics.WriteFile(p.metricsFile, p.gather(muted(networks))))
	}
	if p.every > 0 && len(changes) == 0 {
		return nil
	}
	return p.printChanges(changes, p.dryRun)
}

func (p *pass) reconcile(n target) (*network.Report, error) {
	if !p.dryRun {
		return n.Reconcile(p.policy)
	}
	s, err := inspect(n)
	if err != nil {
		return nil, err
	}
	return s.Preview(p.policy), nil
}

// muted returns the networks without their warnings, which the pass has given already.
func muted(networks []target) []target {
	for i := range networks {
		networks[i].Warn = func(string) {}
	}
	return networks
}
