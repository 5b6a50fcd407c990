package ipam

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

// These steps of a plan give a lease to each address that has none, from the
// best witness first: a stamp, then a record, then an interface.

func (p *planner) adoptStamps() {
	if p.view.wandered() {
		return // it would tie them to a node that is none
	}
	type claim struct {
		Stamp
		in     Sandbox
		weight int
	}
	var claims []claim
	for _, s := range p.view.Sandboxes {
		for _, st := range s.Stamps {
			if st.Network == p.network {
				claims = append(claims, claim{st, s, p.weigh(st, s)})
			}
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return b.weight - a.weight })
	for _, c := range claims {
		p.adoptStamp(c.Stamp, c.in)
	}
}

// weigh ranks stamps by what bears them out, so that a forged one loses to the true one.
func (p *planner) weigh(st Stamp, s Sandbox) int {
	weight := 0
	if slices.ContainsFunc(st.Addrs, func(a netip.Addr) bool { return p.records[a].Owner.Covers(st.Owner) }) {
		weight += 4
	}
	if !slices.ContainsFunc(st.Addrs, notAmong(s.Addrs)) {
		weight += 2
	}
	if p.view.Caller.in(s.NSID) && p.view.Caller.Owner == st.Owner {
		weight++
	}
	return weight
}

func (p *planner) adoptStamp(st Stamp, s Sandbox) {
	free := only(st.Addrs, func(addr netip.Addr) bool { return p.stampMayHave(addr, st.Owner, s) })
	if len(free) == 0 || !p.concerns(st) {
		return
	}
	l := Lease{Owner: st.Owner, Origin: Adopted, Since: p.view.Now, OfSandbox: true, Evidence: p.evidenceIn(s, st.Owner)}
	if l = p.joined(l, free...); !p.mayExtend(l, s.NSID) {
		return
	}
	l.Claimed = slices.Concat(l.Claimed, only(free, func(addr netip.Addr) bool {
		inOwnSandbox := p.ownSandbox(l, s.NSID) && slices.Contains(s.Addrs, addr)
		return !inOwnSandbox && !p.records[addr].Owner.Known()
	}))
	l.Pod = cmp.Or(l.Pod, s.Pods[st.Owner.ContainerID])
	p.put(Adopt, l, fmt.Sprintf("namespace %d bears its stamp", s.NSID))
}

// stampMayHave reports whether nothing better than the stamp says whose an address is.
func (p *planner) stampMayHave(addr netip.Addr, o Owner, s Sandbox) bool {
	if p.byAddr[addr] != nil || p.usedOutside(addr, s.NSID) {
		return false
	}
	r := p.records[addr]
	if !r.Owner.Known() {
		return true
	}
	signs := p.signsOf(r)
	signs.Interface = slices.Contains(s.Addrs, addr)
	// A forger's end must not pass for that of a VM that has the record's address.
	if !signs.Interface && p.hiding.couldHide(Lease{Addrs: []netip.Addr{addr}}) {
		return false
	}
	return r.Owner.Covers(o) && signs.OfSandbox()
}

// mayExtend reports whether a stamp in a sandbox may add to its owner's lease.
// Where stamps are all that is known, two that name one owner both count,
// since either could be the forged one.
func (p *planner) mayExtend(held Lease, id NSID) bool {
	if held.Origin == Adopted && held.Evidence.Stamped {
		return p.located(held)
	}
	return p.ownSandbox(held, id)
}

// concerns reports whether a stamp with this network's name is about this
// pool. Another data directory may have a network of the same name.
func (p *planner) concerns(st Stamp) bool {
	if c := p.view.Caller; c != nil && c.Owner == st.Owner {
		return true
	}
	return len(p.pool.Sets) == 0 || slices.ContainsFunc(st.Addrs, p.pool.Contains) || slices.ContainsFunc(st.Addrs, p.hasRecord)
}

// usedOutside reports whether addr is on an interface, but not in the given sandbox.
func (p *planner) usedOutside(addr netip.Addr, id NSID) bool {
	users := only(p.holders[addr], applied)
	if p.pool.LiveCheck == CheckNetwork {
		users = only(users, func(h Holder) bool { return h.Network == p.network })
	}
	return len(users) > 0 && !slices.ContainsFunc(users, func(h Holder) bool { return h.NSID == id })
}

func (p *planner) importRecords() {
	unleased := slices.DeleteFunc(sortedAddrs(p.records), func(addr netip.Addr) bool { return p.byAddr[addr] != nil })
	byOwner := make(map[Owner][]netip.Addr, len(unleased))
	for _, addr := range unleased {
		owner := p.records[addr].Owner
		byOwner[owner] = append(byOwner[owner], addr)
	}
	for _, addr := range unleased {
		if r := p.records[addr]; p.byAddr[addr] == nil {
			p.importRecord(r, byOwner[r.Owner])
		}
	}
}

// importRecord imports a record together with the others of its owner.
func (p *planner) importRecord(r Record, owners []netip.Addr) {
	const reason = "it has a record but was not in the ledger"
	if r.Owner.Known() {
		p.put(Import, p.imported(r, owners...), reason)
	} else if !p.adoptAddress(r.Addr) {
		p.put(Import, p.imported(r, r.Addr), reason)
	}
}

func (p *planner) signsOf(r Record) Signs {
	_, cached := p.view.Cached[r.Owner]
	return Signs{Owner: r.Owner, Marked: r.Reserved, Cached: cached}
}

// leaseFor returns what a record says of its lease, but for the addresses.
func (p *planner) leaseFor(r Record) Lease {
	l := Lease{Owner: r.Owner, Pod: p.view.Cached[r.Owner], Origin: Imported, Since: r.Written}
	l.Evidence = Evidence{Node: Node{Boot: p.view.Node.Boot}, NSID: NoNSID, LocalBoot: p.view.LocalBoot}
	if r.Reserved {
		l.Origin = Allocated // only an ADD of host-ledger's marks a record
	}
	return p.signsOf(r).Decided(l)
}

// imported returns the lease of a record's owner with more addresses. What was
// known of its sandbox says nothing of those, so it is a record alone again.
func (p *planner) imported(r Record, addrs ...netip.Addr) Lease {
	fresh := p.leaseFor(r)
	l := p.joined(fresh, addrs...)
	if !l.OfSandbox {
		return l
	}
	l.Origin, l.Since, l.Evidence = Imported, fresh.Since, fresh.Evidence
	if onlyStampSpoke := len(l.Claimed)+len(addrs) == len(l.Addrs); onlyStampSpoke {
		l.Origin, l.OfSandbox, l.Reserved = fresh.Origin, fresh.OfSandbox, fresh.Reserved // a forger does not decide the kind
	}
	return l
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
		if p.byAddr[addr] == nil && p.pool.Offers(addr) && p.couldBeOurs(addr) {
			p.adoptAddress(addr)
		}
	}
}

// couldBeOurs reports whether an unstamped address may be taken for this
// network's. Where networks share a subnet, only its owner can say.
func (p *planner) couldBeOurs(addr netip.Addr) bool {
	return p.pool.LiveCheck != CheckNetwork || p.view.Caller.has(addr)
}

// adoptAddress reports whether a sandbox has the address with no stamp for it.
func (p *planner) adoptAddress(addr netip.Addr) bool {
	users := only(p.holders[addr], anonymous)
	if len(users) == 0 || p.view.Blind != "" {
		return false
	}
	s, _ := p.view.sandbox(users[0].NSID)
	l := Lease{Addrs: []netip.Addr{addr}, Origin: Adopted, Since: p.view.Now, OfSandbox: true, Evidence: p.evidenceIn(s, Owner{})}
	p.put(Adopt, l, fmt.Sprintf("%s is live in namespace %d", addr, s.NSID))
	return true
}

// name gives an ownerless lease the owner that its record or the caller tells.
func (p *planner) name(l Lease) {
	if l.Owner.Known() {
		return
	}
	addr, c := l.Addrs[0], p.view.Caller
	if r := p.records[addr]; r.Owner.Known() {
		p.put(Import, p.imported(r, addr), "a record names its owner")
		return
	}
	if !c.has(addr) || !p.ownSandbox(l, c.NSID) {
		return
	}
	l.Owner, l.Addrs = c.Owner, nil
	if l = p.joined(l, addr); p.ownSandbox(l, c.NSID) {
		p.put(Adopt, l, "its owner called from the sandbox that has it")
	}
}
