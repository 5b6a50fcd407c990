package sim_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// A folder is a network's, in the data directory.
type folder struct {
	files
	ledger ledger
	holder *process // of the lock
}

// files are what host-local keeps.
type files struct {
	records map[netip.Addr]ipam.Record
	cursors [2]netip.Addr
}

func newFiles() files { return files{records: map[netip.Addr]ipam.Record{}} }

func (f files) clone() files { return files{maps.Clone(f.records), f.cursors} }

// A ledger is a value: a transaction changes a copy, and its commit stores that.
type ledger struct {
	leases   []ipam.Lease // by first address
	calls    ipam.Calls
	cursors  [2]netip.Addr
	latest   []netip.Addr
	memories []ipam.Memory
	callers  []ipam.Node // of the sandboxes' ADDs, in their order
	adopted  bool        // ever
	modified bool        // by this transaction
}

func (l *ledger) leaseAt(addr netip.Addr) (ipam.Lease, bool) {
	return find(l.leases, func(lease ipam.Lease) bool { return lease.Holds(addr) })
}

func (l *ledger) leased(addr netip.Addr) bool {
	_, found := l.leaseAt(addr)
	return found
}

// keeps reports whether an address is leased on its node, to its holder or to nobody known.
func (l *ledger) keeps(addr netip.Addr, holder ipam.Owner, netns uint64) bool {
	lease, found := l.leaseAt(addr)
	elsewhere := lease.Evidence.NSID != ipam.NoNSID && lease.Evidence.Node.Netns != netns
	return found && !elsewhere && ipam.Record{Owner: lease.Owner}.BelongsTo(holder)
}

func (l *ledger) leaseOf(o ipam.Owner) ipam.Lease {
	lease, _ := find(l.leases, func(lease ipam.Lease) bool { return lease.Owner == o })
	return lease
}

// apply refuses what the store would.
func (l *ledger) apply(c ipam.Change) error {
	if c.Action == ipam.WriteRecord || c.Action == ipam.RemoveRecord {
		return nil
	}
	var leases []ipam.Lease
	for _, held := range l.leases {
		rest := held.Only(func(addr netip.Addr) bool { return !c.Lease.Holds(addr) })
		if c.Action != ipam.Release && held.Owner.Known() {
			if held.Owner == c.Lease.Owner && len(rest.Addrs) > 0 {
				return fmt.Errorf("%s drops %v from the lease of %s", c.Action, rest.Addrs, held.Owner)
			}
			if held.Owner != c.Lease.Owner && len(rest.Addrs) < len(held.Addrs) {
				return fmt.Errorf("%s of %v, which %s has leased", c.Action, c.Lease.Addrs, held.Owner)
			}
		}
		if len(rest.Addrs) > 0 {
			leases = append(leases, rest)
		}
	}
	if c.Action != ipam.Release {
		leases = append(leases, c.Lease)
	}
	slices.SortFunc(leases, func(a, b ipam.Lease) int { return a.Addrs[0].Compare(b.Addrs[0]) })
	l.leases, l.modified, l.adopted = leases, true, l.adopted || c.Action == ipam.Adopt
	return nil
}

func (f *files) all() []ipam.Record { return slices.Collect(maps.Values(f.records)) }

func (f *files) recorded(addr netip.Addr) bool {
	_, found := f.records[addr]
	return found
}

func (f *files) write(l ipam.Lease) {
	for _, addr := range l.Addrs {
		f.records[addr] = ipam.Record{Addr: addr, Owner: l.Owner, Written: l.Since, Reserved: l.Reserved}
	}
}

func (f *files) names(o ipam.Owner) bool {
	for _, r := range f.records {
		if r.Owner == o {
			return true
		}
	}
	return false
}

// add is host-local's ADD, written with none of package ipam's code. It returns nil for a refusal.
func (f *files) add(a *attachment, now time.Time) (addrs []netip.Addr) {
	if f.names(a.owner) {
		return nil
	}
	for set, candidates := range a.network.addrs {
		next := slices.Index(candidates, f.cursors[set]) + 1
		if candidates = slices.Concat(candidates[next:], candidates[:next]); slices.Contains(candidates, a.wanted) {
			candidates = []netip.Addr{a.wanted}
		}
		addr, found := find(candidates, func(addr netip.Addr) bool { return !f.recorded(addr) })
		if !found {
			return nil
		}
		addrs, f.cursors[set] = append(addrs, addr), addr
	}
	f.write(ipam.Lease{Owner: a.owner, Addrs: addrs, Since: now})
	return addrs
}

// del is host-local's DEL.
func (f *files) del(o ipam.Owner) {
	maps.DeleteFunc(f.records, func(_ netip.Addr, r ipam.Record) bool { return r.Owner == o })
}

func find[T any](items []T, wanted func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(items, wanted); i >= 0 {
		return items[i], true
	}
	return item, false
}
