package ipam

import (
	"cmp"
	"net/netip"
	"slices"
)

// These steps of a plan bring what is written in line with the leases that live.

// observe records where a lease was found alive, so that its death can be proved later.
func (p *planner) observe(l Lease) {
	ev := l.Evidence
	if ev.Node.Boot == p.view.Node.Boot && p.view.LocalBoot {
		ev.LocalBoot = true // an earlier release did not say
	}
	if p.located(l) && p.view.Nodes.Has(p.view.Node) {
		ev.Node, ev.LocalBoot = p.view.Node, ev.LocalBoot && ev.Node == p.view.Node // other nodes know this one by no alias
	}
	v := p.Verdict(l)
	if s, _ := p.view.sandbox(v.holder.NSID); p.mayTie(l, v) {
		ev = p.evidenceIn(s, l.Owner)
	}
	if c := p.view.Caller; c.in(ev.NSID) && ev.Node == p.view.Node && l.Owner.Covers(c.Owner) {
		ev.Path = cmp.Or(ev.Path, c.Path)
	}
	if ev != l.Evidence {
		l.Evidence = ev
		p.put(Observe, l, v.Reason)
	}
}

// evidenceIn returns the evidence for a lease that is found in a sandbox.
func (j *Judge) evidenceIn(s Sandbox, o Owner) Evidence {
	own := func(st Stamp) bool { return st.Network == j.network && o.Covers(st.Owner) }
	return Evidence{
		Node: j.view.Node, NSID: s.NSID, LocalBoot: j.view.LocalBoot,
		Stamped: slices.ContainsFunc(s.Stamps, own), Spilled: slices.ContainsFunc(s.Spilled, own),
	}
}

// mayTie reports whether the sandbox that shows a lease alive becomes its own.
// A stamp alone ties none, since anyone can forge one.
func (p *planner) mayTie(l Lease, v Verdict) bool {
	h := v.holder
	if !h.Applied || !l.OfSandbox || p.view.Blind != "" || p.ownSandbox(l, h.NSID) {
		return false
	}
	s, _ := p.view.sandbox(h.NSID)
	link, linked := s.linkOf(l)
	if p.located(l) && p.onOwnNodes(l).State != Dead {
		return false
	}
	if !p.couldHaveAll(s, l) {
		return false
	}
	if l.Evidence.NSID != NoNSID && !p.located(l) && !p.inherits(l, h, linked) {
		return false
	}
	if c := p.view.Caller; c.in(h.NSID) && l.Owner.Covers(c.Owner) {
		return true
	}
	return !anonymous(h) || p.mayGuess(l, link, linked)
}

// inherits reports whether another node's lease becomes this one's: that node
// is silent, and the holder is linked to this one. A pod that is being torn down
// can have the address too, so it must bear the stamp, unless the other had only guessed.
// An ADD's own pod is linked to the namespace that the ADD ran in, so a stamp elsewhere is forged.
func (p *planner) inherits(l Lease, h Holder, linked bool) bool {
	if l.Origin == Allocated && l.Evidence.Node.Netns != p.view.Node.Netns {
		return false
	}
	guessed := l.Origin != Allocated && !l.Evidence.Stamped
	return linked && p.view.silent(l.Evidence.Node) && (guessed || !anonymous(h))
}

// couldHaveAll reports whether each of the lease's addresses is in the sandbox,
// or may be hidden there. What a stamp alone claims may be a forger's.
func (p *planner) couldHaveAll(s Sandbox, l Lease) bool {
	rest := l.Only(notAmong(l.Claimed)).Only(func(addr netip.Addr) bool {
		return !slices.ContainsFunc(p.holders[addr], func(h Holder) bool { return h.NSID == s.NSID })
	})
	return len(rest.Addrs) == 0 || p.hidingPlacesIn(s).couldHide(rest)
}

// onAnotherBridge reports whether a port is on a bridge other than the one that the config names.
func (j *Judge) onAnotherBridge(port Port) bool {
	bridge := j.pool.Wiring.Bridge
	return bridge != "" && port.Bridge != "" && port.Bridge != bridge
}

// mayGuess reports whether the one sandbox that shows a lease's addresses can
// be taken for its owner's. It cannot where another network may have the same.
// Where the owner may be out of sight, it must have them on this network's link.
func (p *planner) mayGuess(l Lease, link Link, linked bool) bool {
	if p.pool.LiveCheck == CheckNetwork || p.onAnotherBridge(link.Port) {
		return false
	}
	attached := linked && link.Port.Bridge == cmp.Or(p.pool.Wiring.Bridge, link.Port.Bridge)
	if !attached && (p.hiding.couldHide(l) || len(p.view.Others()) > 0) {
		return false
	}
	var users []NSID
	for _, addr := range l.Addrs {
		for _, h := range only(p.holders[addr], anonymous) {
			users = append(users, h.NSID)
		}
	}
	return slices.Min(users) == slices.Max(users)
}

// linkOf returns the link to this node that has one of the lease's addresses.
func (s Sandbox) linkOf(l Lease) (Link, bool) {
	i := slices.IndexFunc(s.Links, func(link Link) bool { return slices.ContainsFunc(link.Addrs, l.Holds) })
	if i < 0 {
		return Link{}, false
	}
	return s.Links[i], true
}

// mendRecords writes what host-local would need to keep off the lease's addresses.
func (p *planner) mendRecords(l Lease) {
	stale := l.Only(func(addr netip.Addr) bool {
		r, found := p.records[addr]
		if !r.BelongsTo(l.Owner) {
			return p.stillAttached(l, addr)
		}
		return !found || r.Owner.Known() != l.Owner.Known()
	})
	if len(stale.Addrs) == 0 {
		return
	}
	if v := p.Verdict(l); l.plainReservation() || v.State == Alive || v.doubt == hiddenHere {
		p.changes = append(p.changes, Change{Action: WriteRecord, Lease: stale, Reason: "its record was missing or wrong"})
	}
}

// An Unstamped lease is in use in a sandbox that a loss of the data directory would leave with no owner.
type Unstamped struct {
	Lease   Lease
	Entry   Stamp
	Sandbox Sandbox
}

// wantStamp asks for a stamp wherever an owner is tied to a sandbox that shows its address.
func (p *planner) wantStamp(l Lease) {
	s, _ := p.view.sandbox(l.Evidence.NSID)
	if !l.OfSandbox || !p.located(l) || !p.looks() || p.evidenceIn(s, l.Owner).Stamped {
		return
	}
	// A stamp that is missing more likely went with its namespace, whose nsid another has now.
	link, _ := s.linkOf(l)
	if inherited := l.Evidence.Stamped && !p.opensToItsSandbox(l); inherited || p.onAnotherBridge(link.Port) {
		return
	}
	owner := Owner{l.Owner.ContainerID, cmp.Or(l.Owner.IfName, link.Name)}
	shown := slices.ContainsFunc(l.Addrs, func(addr netip.Addr) bool {
		return slices.Contains(p.holders[addr], Holder{NSID: s.NSID, Applied: true})
	})
	if shown && owner.Known() && owner.IfName != "" {
		p.unstamped = append(p.unstamped, Unstamped{l, Stamp{owner, p.network, l.Only(notAmong(l.Claimed)).Addrs}, s})
	}
}

// keepHidingPlace leaves a link unstamped while it may hide an ownerless
// address. A stamp would account for it, and leave that address out.
func (p *planner) keepHidingPlace(l Lease) {
	if l.Owner.Known() || p.Verdict(l).doubt != hiddenHere {
		return
	}
	p.unstamped = slices.DeleteFunc(p.unstamped, func(u Unstamped) bool {
		link, _ := u.Sandbox.linkOf(u.Lease)
		return u.Sandbox.NSID == l.Evidence.NSID && hidingPlaces{link.shows()}.couldHide(l)
	})
}

// RunsOnNode reports whether a view shows that its process runs on a node,
// where the ledger knew of none: a pod with one of the leases is linked to it.
func (j *Judge) RunsOnNode(leases []Lease) bool {
	return j.view.Blind == "" && slices.ContainsFunc(leases, func(l Lease) bool {
		s, _ := j.view.sandbox(l.Evidence.NSID)
		_, linked := s.linkOf(l)
		linked = linked || s.hasLink(l.Owner.IfName)
		return linked && j.located(l)
	})
}
