package ipam

import (
	"fmt"
	"net/netip"
	"slices"
)

// These steps of a plan give a lease to each address that has none, from the
// best witness first: a stamp, then a record, then an interface.

func (p *planner) adoptStamps() {
	type claim struct {
		Stamp
		nsid   NSID
		weight int
	}
	var claims []claim
	for _, s := range p.view.Sandboxes {
		for _, st := range s.Stamps {
			if st.Network == p.network {
				claims = append(claims, claim{st, s.NSID, p.weigh(st, s)})
			}
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return b.weight - a.weight })
	for _, c := range claims {
		p.adoptStamp(c.Stamp, c.nsid)
	}
}

// weigh ranks stamps by what bears them out, so that a forged one loses to the true one.
func (p *planner) weigh(st Stamp, s Sandbox) int {
	weight := 0
	if slices.ContainsFunc(st.Addrs, func(a netip.Addr) bool { return p.records[a].Owner.Covers(st.Owner) }) {
		weight += 4
	}
	if c := p.view.Caller; c != nil && c.NSID == s.NSID && c.Owner == st.Owner {
		weight++
	}
	if !slices.ContainsFunc(st.Addrs, func(a netip.Addr) bool { return !slices.Contains(s.Addrs, a) }) {
		weight += 2
	}
	return weight
}

func (p *planner) adoptStamp(st Stamp, id NSID) {
	if held := p.byOwner[st.Owner]; held != nil && !p.mayExtend(*held, id) || !p.concerns(st) {
		return
	}
	free := slices.DeleteFunc(slices.Clone(st.Addrs), func(addr netip.Addr) bool {
		if r := p.records[addr]; p.byAddr[addr] == nil && r.Owner.Known() {
			return r.Reserved || !r.Owner.Covers(st.Owner)
		}
		return p.byAddr[addr] != nil || p.usedOutside(addr, id)
	})
	if len(free) > 0 {
		l := Lease{Owner: st.Owner, Origin: Adopted, Since: p.view.Now, Evidence: Evidence{Node: p.view.Node, NSID: id, Stamped: true}}
		p.put(Adopt, p.joined(l, free...), fmt.Sprintf("namespace %d bears its stamp", id))
	}
}

// mayExtend reports whether a stamp in a sandbox may add to its owner's lease.
// Where stamps are all that is known, two that name one owner both count,
// since either could be the forged one.
func (p *planner) mayExtend(held Lease, id NSID) bool {
	return p.located(held) && (held.Evidence.NSID == id || held.Origin == Adopted && held.Evidence.Stamped)
}

// concerns reports whether a stamp with this network's name is about this
// pool. Another data directory may have a network of the same name.
func (p *planner) concerns(st Stamp) bool {
	if c := p.view.Caller; len(p.pool.Sets) == 0 || c != nil && c.Owner == st.Owner {
		return true
	}
	return slices.ContainsFunc(st.Addrs, func(a netip.Addr) bool { return p.pool.Contains(a) || !p.lacksRecord(a) })
}

// usedOutside reports whether addr is on an interface, but not in the given sandbox.
func (p *planner) usedOutside(addr netip.Addr, id NSID) bool {
	outside := false
	for _, h := range p.holders[addr] {
		if h.Applied && h.NSID == id {
			return false
		}
		outside = outside || h.Applied && (p.pool.LiveCheck != CheckNetwork || h.Network == p.network)
	}
	return outside
}

func (p *planner) importRecords() {
	var unleased []Record
	byOwner := map[Owner][]netip.Addr{}
	for _, addr := range sortedAddrs(p.records) {
		if r := p.records[addr]; p.byAddr[addr] == nil {
			unleased, byOwner[r.Owner] = append(unleased, r), append(byOwner[r.Owner], addr)
		}
	}
	const reason = "it has a record but was not in the ledger"
	for _, r := range unleased {
		switch _, live := p.anonymousHolder(r.Addr); {
		case p.byAddr[r.Addr] != nil:
		case r.Owner.Known():
			p.put(Import, p.joined(p.leaseFor(r), byOwner[r.Owner]...), reason)
		case live:
			p.adoptAddress(r.Addr)
		default:
			p.put(Import, p.joined(p.leaseFor(r), r.Addr), reason)
		}
	}
}

// leaseFor returns what a record says of its lease, but for the addresses.
func (p *planner) leaseFor(r Record) Lease {
	evidence := Evidence{Node: Node{Boot: p.view.Node.Boot}, NSID: NoNSID}
	return Lease{Owner: r.Owner, Origin: Imported, Since: r.Written, Reserved: r.Reserved, Evidence: evidence}
}

// joined adds addrs to the lease that l's owner has, or to l if it has none.
func (p *planner) joined(l Lease, addrs ...netip.Addr) Lease {
	if held := p.byOwner[l.Owner]; held != nil {
		l = *held
	}
	l.Addrs = p.pool.inOrder(slices.Concat(l.Addrs, addrs))
	return l
}

func (p *planner) adoptAddresses() {
	for _, addr := range sortedAddrs(p.holders) {
		// Where networks share a subnet, only its owner can say whose an unstamped address is.
		ours := p.pool.LiveCheck != CheckNetwork || p.view.Caller != nil && slices.Contains(p.view.Caller.Addrs, addr)
		if ours && p.byAddr[addr] == nil && p.pool.Offers(addr) {
			p.adoptAddress(addr)
		}
	}
}

func (p *planner) adoptAddress(addr netip.Addr) {
	if h, ok := p.anonymousHolder(addr); ok {
		l := Lease{Addrs: []netip.Addr{addr}, Origin: Adopted, Since: p.view.Now}
		l.Evidence = Evidence{Node: p.view.Node, NSID: h.NSID}
		p.put(Adopt, l, fmt.Sprintf("%s is live in namespace %d", addr, h.NSID))
	}
}

func (p *planner) anonymousHolder(addr netip.Addr) (Holder, bool) {
	i := slices.IndexFunc(p.holders[addr], anonymous)
	if i < 0 || p.view.Blind != "" {
		return Holder{}, false
	}
	return p.holders[addr][i], true
}

// name gives an ownerless lease the owner that its record or the caller tells.
func (p *planner) name(l Lease) {
	if l.Owner.Known() {
		return
	}
	addr := l.Addrs[0]
	switch r, c := p.records[addr], p.view.Caller; {
	case r.Owner.Known():
		p.put(Import, p.joined(p.leaseFor(r), addr), "a record names its owner")
	case c != nil && p.located(l) && c.NSID == l.Evidence.NSID && slices.Contains(c.Addrs, addr):
		if held := p.byOwner[c.Owner]; held == nil || p.located(*held) && held.Evidence.NSID == c.NSID {
			l.Owner, l.Addrs = c.Owner, nil
			p.put(Adopt, p.joined(l, addr), "its owner called from the sandbox that has it")
		}
	}
}
