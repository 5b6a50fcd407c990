package ipam

import (
	"fmt"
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
	// age, reservations aside.
	UnknownOlderThan time.Duration
}

// A Plan brings the ledger and the records in line with the kernel.
type Plan struct {
	Changes []Change // to be made in this order
	Leases  []Lease  // the ledger once they are made, by first address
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

	// A release can uncover an address to adopt, and an import can be dead on
	// arrival, so the steps repeat until they have nothing to add.
	for done := -1; done != len(p.changes); {
		done = len(p.changes)
		p.each(p.settleDisputes)
		p.each(p.collect)
		p.adoptStamps()
		p.importRecords()
		p.adoptAddresses()
		p.each(p.name)
		p.each(p.observe)
	}
	p.each(p.mendRecords)
	return Plan{Changes: p.changes, Leases: p.leases()}
}

// A planner holds the state that the changes so far would leave.
type planner struct {
	*Judge
	policy  Policy
	valid   map[string][]Owner // policy.Valid by container ID
	byAddr  map[netip.Addr]*Lease
	byOwner map[Owner]*Lease // known owners only
	records map[netip.Addr]Record
	changes []Change
}

func (p *planner) index(l Lease) {
	for _, addr := range l.Addrs {
		p.byAddr[addr] = &l
	}
	if l.Owner.Known() {
		p.byOwner[l.Owner] = &l
	}
}

func (p *planner) leases() []Lease {
	leases := make([]Lease, 0, len(p.byAddr))
	for _, addr := range sortedAddrs(p.byAddr) {
		if l := p.byAddr[addr]; l.Addrs[0] == addr {
			leases = append(leases, *l)
		}
	}
	return leases
}

func (p *planner) each(step func(Lease)) {
	for _, l := range p.leases() {
		step(*p.byAddr[l.Addrs[0]])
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
	rest := p.byAddr[part.Addrs[0]].Only(func(a netip.Addr) bool { return !part.Holds(a) })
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

// recordEndsWith reports whether the record of addr is the lease's own. It is
// not if host-local has since given the address to the same owner again, as
// when podman restarts a container: that one stays, and is imported.
func (p *planner) recordEndsWith(l Lease, addr netip.Addr) bool {
	r, ok := p.records[addr]
	if !ok || !r.BelongsTo(l.Owner) {
		return false
	}
	const commitTime = 100 * time.Millisecond // by which a lease's own record is newer
	newer := r.Owner.Known() && !l.Reserved && r.Written.Sub(l.Since) > commitTime
	ofThisBoot := l.Since.Before(p.view.BootTime) && r.Written.After(p.view.BootTime)
	return !newer || !ofThisBoot && !slices.ContainsFunc(p.holders[addr], anonymous)
}

// settleDisputes decides each address whose record names another owner than its lease.
func (p *planner) settleDisputes(l Lease) {
	for _, addr := range l.Addrs {
		if r, ok := p.records[addr]; ok && l.Owner.Known() && !r.BelongsTo(l.Owner) && p.recordWins(r, l) {
			part := l.Only(func(a netip.Addr) bool { return a == addr })
			p.release(part, Superseded, fmt.Sprintf("its record now names %s", r.Owner))
		}
	}
}

// recordWins lets the stamp decide, then the newer of the two. A stamp that
// host-local's DEL left behind yields to a newer record whose address is in use.
func (p *planner) recordWins(r Record, l Lease) bool {
	holders := p.holders[r.Addr]
	stampOf := func(o Owner) int { return slices.IndexFunc(holders, func(h Holder) bool { return p.stampedFor(h, o) }) }
	newer := !r.Written.Before(l.Since.Add(-fileClockLag))
	if i := stampOf(l.Owner); i >= 0 {
		return newer && !holders[i].Applied && slices.ContainsFunc(holders, anonymous)
	}
	return !p.Verdict(l).Blind && (newer || stampOf(r.Owner) >= 0)
}

// fileClockLag is how far a file's time can trail the clock: one kernel tick.
const fileClockLag = 10 * time.Millisecond

// anonymous reports whether h is a sandbox that has the address with no stamp for it.
func anonymous(h Holder) bool { return h.NSID != NoNSID && !h.Owner.Known() }

func (p *planner) collect(l Lease) {
	v := p.Verdict(l)
	switch age := p.view.Now.Sub(l.Since); {
	case v.State == Dead:
		p.release(l, Reclaimed, v.Reason)
	case v.State == Alive || v.Blind:
	case p.policy.Unlisted && !slices.ContainsFunc(p.valid[l.Owner.ContainerID], l.Owner.Covers):
		p.release(l, Unlisted, "the runtime does not list it, and "+v.Reason)
	case l.Reserved:
	case p.policy.UnknownOlderThan > 0 && age >= p.policy.UnknownOlderThan:
		p.release(l, Expired, fmt.Sprintf("it is older than %s, and %s", p.policy.UnknownOlderThan, v.Reason))
	case l.Origin == Imported:
		p.release(l.Only(p.lacksRecord), Superseded, "its record is gone, and "+v.Reason)
	}
}

func (p *planner) lacksRecord(addr netip.Addr) bool {
	_, ok := p.records[addr]
	return !ok
}

// observe records where a lease was found alive, so that its death can be
// proved later. A stamp alone does not move a lease: anyone can forge one.
func (p *planner) observe(l Lease) {
	v := p.Verdict(l)
	if v.State != Alive || !v.holder.Applied || l.Reserved || p.view.Blind != "" {
		return
	}
	c := p.view.Caller
	called := c != nil && c.NSID == v.holder.NSID && l.Owner.Covers(c.Owner)
	if l.neverSeen() && !called && !p.mayGuessSandbox(l) {
		return
	}
	ev := l.Evidence
	if !p.located(l) || l.Origin == Imported && ev.NSID != v.holder.NSID {
		ev = Evidence{Node: p.view.Node, NSID: v.holder.NSID, Path: ev.Path, Stamped: ev.Stamped && p.stampedFor(v.holder, l.Owner)}
	}
	if called && ev.Path == "" {
		ev.Path = c.Path
	}
	if ev != l.Evidence {
		l.Evidence = ev
		p.put(Observe, l, v.Reason)
	}
}

// mayGuessSandbox reports whether the sandbox that shows an imported address
// can be taken for its owner's. It cannot where networks share a subnet, nor
// for a record that a person wrote to keep an address for something else.
func (p *planner) mayGuessSandbox(l Lease) bool {
	byHostLocal := l.Owner.OfRuntime() || !l.Owner.Known() || ValidName(l.Owner.ContainerID) && l.Owner.IfName != ""
	return byHostLocal && p.pool.LiveCheck != CheckNetwork
}

// mendRecords writes what host-local would need to keep off the lease's addresses.
func (p *planner) mendRecords(l Lease) {
	stale := l.Only(func(addr netip.Addr) bool {
		r, ok := p.records[addr]
		if ok && !r.BelongsTo(l.Owner) {
			return l.Owner.Known() && !p.recordWins(r, l)
		}
		return !ok || !r.Owner.Known() && l.Owner.Known()
	})
	if len(stale.Addrs) == 0 {
		return
	}
	if l.Reserved || p.Verdict(l).State == Alive {
		p.changes = append(p.changes, Change{Action: WriteRecord, Lease: stale, Reason: "its record was missing or wrong"})
	}
}

func sortedAddrs[V any](m map[netip.Addr]V) []netip.Addr {
	return slices.SortedFunc(maps.Keys(m), netip.Addr.Compare)
}
