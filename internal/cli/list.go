package cli

import (
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-ledger/host-ledger/internal/network"
	"github.com/host-ledger/host-ledger/ipam"
)

// A listing is one leased address.
type listing struct {
	Network string     `json:"network"`
	Address netip.Addr `json:"address"`
	owner
	State  ipam.State  `json:"state"`
	Reason string      `json:"reason"`
	Origin ipam.Origin `json:"origin"`
	Since  time.Time   `json:"since"`
}

func (t *tool) listCommand() *cobra.Command {
	return t.withScope(&cobra.Command{
		Use:   "list [NETWORK...]",
		Short: "List the leased addresses, with the verdict on each",
		Long: `List every leased address with its holder, its state and the reason for that state.
Networks that are still on host-local are listed too. It changes nothing.

gc releases the dead leases. One that is unknown stays until its DEL, or until you
end it with release or gc --unknown-older-than.`,
		Example: `  host-ledger list
  host-ledger list pods --json | jq -r '.[] | select(.state == "unknown") | .address'`,
		ValidArgsFunction: t.completeNetworks,
		Run:               t.run(t.list),
	})
}

func (t *tool) list(names []string) error {
	networks, err := t.networks(names, hostLocalToo)
	if err != nil {
		return err
	}
	var all []listing
	t.each(networks, func(n network.Network) error {
		_, report, err := survey(n)
		if err == nil {
			all = append(all, listings(n.Name, report.Judge, report.Leases...)...)
		}
		return err
	})
	if t.json {
		return printArray(t, all)
	}
	t.printListings(all)
	return nil
}

// listings returns the leases' addresses in numerical order.
func listings(name string, judge *ipam.Judge, leases ...ipam.Lease) (all []listing) {
	for _, l := range leases {
		v := judge.Verdict(l)
		for _, addr := range l.Addrs {
			all = append(all, listing{name, addr, ownerOf(l), v.State, v.Reason, l.Origin, l.Since.UTC()})
		}
	}
	slices.SortFunc(all, func(a, b listing) int { return a.Address.Compare(b.Address) })
	return all
}

func (t *tool) printListings(all []listing) {
	if len(all) == 0 {
		if !t.failed {
			t.say("No leases.")
		}
		return
	}
	tab := newTable(column{title: "NETWORK", min: 10}, column{title: "ADDRESS"}, column{title: "HOLDER", min: 16},
		column{title: "STATE"}, column{title: "AGE", right: true}, column{title: "REASON", min: 12})
	for _, l := range all {
		tab.add(cell{text: l.Network}, cell{text: l.Address.String()}, cell{text: l.brief()},
			cell{string(l.State), colourOf(l.State)}, cell{text: age(l.Since)}, cell{text: l.Reason})
	}
	t.printTable(tab)
}
