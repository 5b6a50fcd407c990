package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/internal/netconf"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// A namespace takes some milliseconds to die. Where a sandbox stands in the
// way, an ADD waits this long, unlocked, and looks again before it refuses.
var dyingWaits = []time.Duration{30 * time.Millisecond, 70 * time.Millisecond}

// racerWaits take their place in a repeated ADD, which also gives a racer for
// its address the time to withdraw.
var racerWaits = []time.Duration{30 * time.Millisecond, 70 * time.Millisecond, 200 * time.Millisecond, 700 * time.Millisecond}

var errMayBeDying = errors.New("a sandbox stands in the way")

// refuse makes a refusal final and explains it, unless waiting might help.
func (a *adder) refuse(tx *store.Tx, r *ipam.Refusal) error {
	inTheWay := func(addr netip.Addr) bool { return addr == r.Addr }
	if r.Cause == ipam.Full {
		inTheWay = a.Pool.Sets[r.Set].Contains
	}
	leases := slices.DeleteFunc(slices.Clone(a.report.Leases), func(l ipam.Lease) bool { return !slices.ContainsFunc(l.Addrs, inTheWay) })
	var others []ipam.Holder
	for addr, holders := range a.avoid {
		if inTheWay(addr) && a.Pool.Offers(addr) && !tx.Leased(addr) {
			others = append(others, holders[0])
		}
	}
	if len(a.patience) > 0 && anySandbox(leases, others) {
		return errMayBeDying
	}
	if r.Cause == ipam.Full {
		r.Detail = a.explainFull(leases, len(others))
	} else {
		r.Detail = a.explainHolder(r.Addr, leases, others)
	}
	tx.CountRefusal(r.Cause)
	return nil
}

func anySandbox(leases []ipam.Lease, others []ipam.Holder) bool {
	return slices.ContainsFunc(leases, func(l ipam.Lease) bool { return l.Evidence.NSID != ipam.NoNSID }) ||
		slices.ContainsFunc(others, func(h ipam.Holder) bool { return h.NSID != ipam.NoNSID })
}

func (a *adder) explainFull(leases []ipam.Lease, others int) string {
	states := map[ipam.State]int{}
	for _, l := range leases {
		states[a.report.Judge.Verdict(l).State]++
	}
	detail := fmt.Sprintf("leases: %d alive, %d unknown", states[ipam.Alive], states[ipam.Unknown])
	if others > 0 {
		detail += fmt.Sprintf("; in use by the node or another network: %d", others)
	}
	detail += "; see: host-ledger list " + a.Name
	if a.DataDir != netconf.DefaultDataDir {
		detail += " --data-dir " + a.DataDir
	}
	return detail
}

func (a *adder) explainHolder(addr netip.Addr, leases []ipam.Lease, others []ipam.Holder) string {
	switch {
	case len(leases) > 0:
		l, v := leases[0], a.report.Judge.Verdict(leases[0])
		holder := fmt.Sprintf("%q", l.Owner)
		if l.Pod != "" {
			holder += fmt.Sprintf(" of pod %q", l.Pod)
		}
		return fmt.Sprintf("held by %s, %s: %s", holder, v.State, v.Reason)
	case len(others) > 0:
		return "in use by " + describe(others[0])
	case a.Pool.Exclude.Contains(addr):
		return "ipam.exclude covers it"
	}
	return "a file that is no record has its name"
}
