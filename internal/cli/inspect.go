package cli

import (
	"errors"

	"github.com/host-ledger/host-ledger/internal/network"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// inspect takes a snapshot of a network, and says if its ledger is of no use.
func inspect(n network.Network) (*network.Snapshot, error) {
	s, err := n.Inspect()
	if err == nil && errors.Is(s.LedgerErr, store.ErrDamaged) {
		n.Warn(s.LedgerErr.Error() + "; going by the records and the kernel, as gc will to rebuild it")
	}
	return s, err
}

// warnIfBlind says why the verdicts of a pass prove less than they could.
func warnIfBlind(n network.Network, r *network.Report) {
	if r.View.Blind != "" {
		n.Warn("cannot tell which sandboxes are gone: " + r.View.Blind)
		return
	}
	told := map[string]bool{}
	for _, l := range r.Leases {
		if v := r.Judge.Verdict(l); v.Blind && !told[v.Reason] {
			told[v.Reason] = true
			n.Warn("cannot tell whether the sandbox of " + l.Addrs[0].String() + " is gone: " + v.Reason)
		}
	}
}

// survey returns a network's leases as a pass that releases nothing would leave them.
func survey(n network.Network) (*network.Snapshot, *network.Report, error) {
	s, err := inspect(n)
	if err != nil {
		return nil, nil, err
	}
	report := s.Preview(ipam.Policy{KeepAll: true})
	warnIfBlind(n, report)
	return s, report, nil
}
