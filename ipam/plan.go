package ipam

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// A Policy says what a recovery pass may release. The zero value releases the
// dead and nothing else.
type Policy struct {
	KeepAll bool // release nothing
	// Unlisted also releases the unknown leases that are not among Valid.
	Unlisted bool
	Valid    []Owner
	// UnknownOlderThan, if positive, also releases the unknown leases of that
	// age, plain reservations aside.
	UnknownOlderThan time.Duration
}

// A Plan brings the ledger and the records in line with the kernel.
type Plan struct {
	Changes []Change // to be made in this order
	Leases  []Lease  // the ledger once they are made, by first address
	// Unstamped are the leases that were found in a sandbox which has no stamp
	// for them, with the entries to write there.
	Unstamped []Unstamped
}

// Plan reconciles leases with host-local's records and the judge's view.
// Planning again from its outcome yields no changes.
func (j *Judge) Plan(leases []Lease, records []Record, policy Policy) Plan {
	p := &planner{
		Judge:   j,
		policy:  policy,
		valid:   map[string][]Owner{},
		byAddr:  make(map[netip.Addr]*Lease, len(leases)),
		byOwner: make(map[Owner]*Lease, len(leases)),
		records: make(map[netip.Addr]Record, len(records)),
		changes: slices.Grow([]Change(nil), max(0, len(records)-len(leases))), // the imports, at least
	}
	for _, o := range policy.Valid {
		p.valid[o.ContainerID] = append(p.valid[o.ContainerID], o)
	}
	for _, r := range records {
		p.records[r.Addr] = r
	}
	for _, l := range leases {
		p.index(l)
	}
	p.each(p.decideKind)

	// A release can uncover an address to adopt, and an import can be dead on
	// arrival, so the steps repeat until they have nothing to add.
	for done := -1; done != len(p.changes); {
		done = len(p.changes)
		p.each(p.settleDisputes)
		p.each(p.dropYielded)
		p.each(p.dropClaims)
		p.each(p.collect)
		p.adoptStamps()
		p.importRecords()
		p.adoptAddresses()
		p.each(p.name)
		p.each(p.observe)
	}
	p.each(p.mendRecords)
	p.each(p.wantStamp)
	p.each(p.keepHidingPlace)
	return Plan{Changes: p.changes, Leases: p.leases(), Unstamped: p.unstamped}
}

// A planner holds the state that the changes so far would leave.
type planner struct {
	*Judge
	policy  Policy
	valid   map[string][]Owner // policy.Valid by container ID
	byAddr  map[netip.Addr]*Lease
	byOwner map[Owner]*Lease // known owners only
	records map[netip.Addr]Record

	changes   []Change
	unstamped []Unstamped
}

func (p *planner) index(l Lease) {
	for _, addr := range l.Addrs {
		p.byAddr[addr] = &l
	}
	if l.Owner.Known() {
		p.byOwner[l.Owner] = &l
	}
}

// firsts returns the first address of each lease, ascending.
func (p *planner) firsts() []netip.Addr {
	return slices.DeleteFunc(sortedAddrs(p.byAddr), func(addr netip.Addr) bool { return p.byAddr[addr].Addrs[0] != addr })
}

func (p *planner) leases() []Lease {
	leases := make([]Lease, 0, len(p.byAddr))
	p.each(func(l Lease) { leases = append(leases, l) })
	return leases
}

func (p *planner) each(step func(Lease)) {
	for _, addr := range p.firsts() {
		step(*p.byAddr[addr])
	}
}

func (p *planner) put(action Action, l Lease, reason string) {
	p.index(l)
	p.changes = append(p.changes, Change{Action: action, Lease: l, Reason: reason})
}

// release ends a part of a lease, or all of it, and removes its own records.
func (p *planner) release(part Lease, cause Cause, reason string) {
	if len(part.Addrs) == 0 || p.policy.KeepAll {
		return
	}
	rest := p.byAddr[part.Addrs[0]].Only(notAmong(part.Addrs))
	delete(p.byOwner, part.Owner)
	for _, addr := range part.Addrs {
		delete(p.byAddr, addr)
	}
	if len(rest.Addrs) > 0 {
		p.index(rest)
	}
	p.changes = append(p.changes, Change{Release, part, cause, reason})
	if own := part.Only(func(a netip.Addr) bool { return p.recordEndsWith(part, a) }); len(own.Addrs) > 0 {
		p.changes = append(p.changes, Change{Action: RemoveRecord, Lease: own, Reason: "its lease has ended"})
		for _, addr := range own.Addrs {
			delete(p.records, addr)
		}
	}
}

// decideKind stores the kind of a lease that has none. A blind view may lack
// the sign that makes it a sandbox's.
func (p *planner) decideKind(l Lease) {
	if l.OfSandbox || l.Reserved {
		return
	}
	if l = p.withKind(l); l.OfSandbox || p.view.Blind == "" {
		p.put(Observe, l, "it was stored without a kind")
	}
}

func sortedAddrs[V any](m map[netip.Addr]V) []netip.Addr {
	addrs := slices.AppendSeq(make([]netip.Addr, 0, len(m)), maps.Keys(m))
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}
