package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/host-ledger/host-ledger/internal/inventory"
	"github.com/host-ledger/host-ledger/internal/kernel"
	"github.com/host-ledger/host-ledger/internal/network"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

const (
	// settleTime is how long a call in progress gets to finish before a second look.
	settleTime = 200 * time.Millisecond
	// quietTime is how long after its last call a node with no leases still counts as sharing.
	quietTime = time.Hour
)

// checkNetwork reports only what two looks agree on. The files and the kernel
// are read at different moments, so a pod that starts or stops between them
// looks like a fault.
func checkNetwork(n inventory.Network, flags string) (all findings) {
	first, err := examine(n, flags)
	if err != nil {
		return findings{unreadable(n.Name, err)}
	} else if len(first) == 0 {
		return nil
	}
	time.Sleep(settleTime)
	second, err := examine(n, flags)
	if err != nil {
		return first
	}
	seen := map[string]bool{}
	for _, f := range first {
		for _, detail := range f.Details {
			seen[detail] = true
		}
	}
	for _, f := range second {
		// A pool's counts change with every pod, so it is enough that both looks found it full.
		if f.Check != NearlyFull || !slices.ContainsFunc(first, func(f Finding) bool { return f.Check == NearlyFull }) {
			f.Details = slices.DeleteFunc(f.Details, func(detail string) bool { return !seen[detail] })
		}
		all.add(f)
	}
	return all
}

func unreadable(name string, err error) Finding {
	f := Finding{Check: Unreadable, Network: name, Problem: "the network's state cannot be read", Details: []string{err.Error()}}
	switch {
	case errors.As(err, new(*store.LockError)):
		f.Check, f.Problem = StuckLock, "a process keeps the network's lock, so no pod can start"
		f.Remedy = "see what it is with ps, and resume or kill it. The lock ends with its process; never delete the lock file"
	case errors.Is(err, fs.ErrPermission):
		f.Remedy = "run it as root, or with CAP_DAC_OVERRIDE"
	case errors.Is(err, store.ErrNewerFormat):
		f.Remedy = "install the release of host-ledger that wrote the ledger, or a later one"
	default:
		f.Remedy = "check the folder and its disk (dmesg); ADD fails until they can be read"
	}
	return f
}

// An examination is one look at a network.
type examination struct {
	*network.Snapshot
	kept  *network.Report // by a pass that releases nothing
	args  string          // that lead a command to this network
	paths func() map[ipam.NSID]string
}

func examine(n inventory.Network, flags string) (all findings, err error) {
	s, err := network.Network{Config: n.Config}.Inspect()
	if err != nil {
		return nil, err
	}
	e := examination{s, s.Preview(ipam.Policy{KeepAll: true}), n.Name + flags, sync.OnceValue(kernel.Locate)}
	for _, check := range []func() Finding{e.view, e.ledger, e.duplicates, e.unleased, e.leaks, e.suspectedLeaks, e.unprotected, e.sharing, e.agreement, e.room} {
		f := check()
		f.Network = n.Name
		all.add(f)
	}
	return all, nil
}

func (e examination) command(name string) string { return "host-ledger " + name + " " + e.args }

func (e examination) view() Finding {
	f := Finding{
		Check: LimitedView, Problem: "this process cannot tell which of the network's sandboxes are gone",
		Remedy: "run it, and gc, as root in the network namespace of the node's runtime (nsenter --net, or hostNetwork)",
	}
	if e.View.Blind != "" {
		f.Details = []string{e.View.Blind}
	} else {
		f.Details = e.leasesWhere(func(_ ipam.Lease, v ipam.Verdict) bool { return v.Blind })
	}
	return f
}

func (e examination) ledger() Finding {
	f := Finding{
		Check: DamagedLedger, Problem: "the ledger is damaged",
		Remedy: "rebuild it now, or let the next call that meets the damage do so; then check the disk", Command: e.command("recover"),
	}
	if errors.Is(e.LedgerErr, store.ErrDamaged) {
		f.Details = []string{e.LedgerErr.Error()}
	}
	return f
}

func (e examination) duplicates() Finding {
	f := Finding{
		Check: Duplicate, Problem: "an address is in more than one network namespace",
		Remedy: "recreate all but one of its pods (kubectl get pods -A -o wide shows which have it), once the network is on host-ledger",
	}
	for _, d := range e.kept.Duplicates(e.Name) {
		f.Details = append(f.Details, e.locate(d.Addr, d.Holders))
	}
	return f
}

func (e examination) locate(addr netip.Addr, holders []ipam.Holder) string {
	places := make([]string, len(holders))
	for i, h := range holders {
		places[i] = network.Place(h, e.paths()[h.NSID])
	}
	return fmt.Sprintf("%s is %s", addr, strings.Join(places, " and "))
}

func (e examination) unleased() Finding {
	f := Finding{
		Check: Unleased, Problem: "a live address has no lease, so host-local would hand it out again",
		Remedy: "adopt it, which also writes its record", Command: e.command("recover"),
	}
	known, holders := e.known(), e.View.Holders(e.Name, ipam.CheckNode)
	for _, l := range e.kept.Leases {
		for _, addr := range l.Addrs {
			if !known[addr] {
				f.Details = append(f.Details, e.locate(addr, holders[addr]))
			}
		}
	}
	return f
}

// known returns the addresses that the ledger or a record has.
func (e examination) known() map[netip.Addr]bool {
	known := map[netip.Addr]bool{}
	for _, l := range e.Leases {
		for _, addr := range l.Addrs {
			known[addr] = true
		}
	}
	for _, r := range e.Records {
		known[r.Addr] = true
	}
	return known
}

func (e examination) leaks() Finding {
	return Finding{
		Check: Leak, Problem: "an address is leased to a sandbox that is gone",
		Details: e.leasesWhere(func(_ ipam.Lease, v ipam.Verdict) bool { return v.State == ipam.Dead }),
		Remedy:  "release it, and run gc from cron or a timer", Command: e.command("gc"),
	}
}

// suspectedLeaks are host-local's ordinary leaks, of which there is no proof
// before the next boot. They are found whether or not the config lets an ADD take them over.
func (e examination) suspectedLeaks() Finding {
	f := Finding{
		Check: SuspectedLeak, Problem: "host-local leased an address that no sandbox shows",
		Remedy:  "release those that the runtime does not know (crictl pods). Without --dry-run, this releases all that it lists",
		Command: e.command("gc") + " --unknown-older-than 1m --dry-run",
	}
	pool := e.Pool
	pool.Reclaim = ipam.ReclaimPresumed
	judge := ipam.NewJudge(e.Name, pool, e.kept.Leases, e.View)
	f.Details = e.leasesWhere(func(l ipam.Lease, _ ipam.Verdict) bool { return l.Origin == ipam.Imported && judge.Verdict(l).Presumed })
	return f
}

func (e examination) unprotected() Finding {
	return Finding{
		Check: Unprotected, Problem: "a running sandbox has no stamp, so a loss of the data directory could expose its address",
		Details: e.leasesWhere(func(l ipam.Lease, _ ipam.Verdict) bool { return e.Judge.Unprotected(l) }),
		Remedy:  "restart that pod, once the network is on host-ledger. If it has many attachments, their stamps need Linux 5.5 and fit in 1.5 KiB",
	}
}

// sharing passes over a node that holds nothing and has not called for a while.
func (e examination) sharing() Finding {
	f := Finding{
		Check: SharedDataDir, Problem: "another node uses this data directory, and neither can tell when the other's pods are gone",
		Remedy: "give each node a dataDir of its own. If the other has gone for good, gc --unknown-older-than ends its leases",
	}
	if !e.View.Nodes.Has(e.View.Node) {
		return f
	}
	for _, other := range e.View.Neighbours() {
		holds := slices.ContainsFunc(e.kept.Leases, func(l ipam.Lease) bool { return l.Evidence.Node == other.Node })
		if holds || e.View.Now.Sub(other.At) < quietTime {
			f.Details = append(f.Details, fmt.Sprintf("network namespace %d of boot %s has called since this one first did", other.Node.Netns, other.Node.Boot))
		}
	}
	return f
}

func (e examination) leasesWhere(match func(ipam.Lease, ipam.Verdict) bool) (details []string) {
	for _, l := range e.kept.Leases {
		if v := e.Judge.Verdict(l); match(l, v) {
			details = append(details, describe(l, v.Reason))
		}
	}
	return details
}

func describe(l ipam.Lease, reason string) string {
	holder := l.Pod
	if holder == "" {
		holder = l.Owner.String()
	}
	return fmt.Sprintf("%s of %s: %s", strings.Trim(fmt.Sprint(l.Addrs), "[]"), holder, reason)
}

func (e examination) agreement() Finding {
	f := Finding{
		Check: OutOfStep, Problem: "the ledger and host-local's records disagree",
		Remedy:  "run a pass; if this comes back, find what else writes there, such as host-local or a clean-up script",
		Command: e.command("gc"),
	}
	if e.LedgerErr != nil {
		return f
	}
	known := e.known()
	for _, c := range e.Preview(ipam.Policy{}).Changes {
		mends := slices.Contains([]ipam.Action{ipam.Import, ipam.Adopt, ipam.WriteRecord}, c.Action) || c.Cause == ipam.Superseded
		if mends && known[c.Lease.Addrs[0]] {
			f.Details = append(f.Details, describe(c.Lease, c.Reason))
		}
	}
	return f
}

func (e examination) room() Finding {
	f := Finding{
		Check: NearlyFull, Problem: "a pool is over 80% full",
		Remedy:  "look at the holders: gc the dead, release the unknown that are gone, or add a range to the set",
		Command: e.command("list"),
	}
	for _, u := range e.kept.Usage(e.Name) {
		if u.Set != nil && u.Share() > network.NearlyFull {
			f.Details = append(f.Details, fmt.Sprintf("%s has %s of %s free; %d alive, %d unknown, %d dead, %d in other use",
				u.Ranges(), u.Free, u.Capacity, u.Leased[ipam.Alive], u.Leased[ipam.Unknown], u.Leased[ipam.Dead], u.Other))
		}
	}
	return f
}
