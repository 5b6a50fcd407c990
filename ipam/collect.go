package ipam

import (
	"fmt"
	"net/netip"
	"slices"
)

// These steps of a plan end leases.

// settleDisputes gives an address to the owner that its record names, where
// that is not the lease's: host-local has had one's DEL and the other's ADD.
// The lease prevails only while its attachment is there to see.
func (p *planner) settleDisputes(l Lease) {
	if !l.Owner.Known() || p.view.Blind != "" {
		return
	}
	for _, addr := range l.Addrs {
		if r := p.records[addr]; !r.BelongsTo(l.Owner) && !p.stillAttached(l, addr) {
			p.release(l.Only(among([]netip.Addr{addr})), Superseded, fmt.Sprintf("its record now names %s", r.Owner))
		}
	}
}

// stillAttached reports whether a stamp for the address has its interface
// beside it. A DEL that goes to host-local leaves the stamp, but not that. An
// interface that does not show the address may be a new one, so it counts only against an older record.
func (p *planner) stillAttached(l Lease, addr netip.Addr) bool {
	return slices.ContainsFunc(p.holders[addr], func(h Holder) bool {
		s, _ := p.view.sandbox(h.NSID)
		attached := h.Applied || s.hasLink(h.Owner.IfName) && !p.records[addr].newerThan(l)
		return h.stampedFor(p.network, l.Owner) && attached
	})
}

// dropYielded ends the pick that an ADD has given up to another pod, which a stale
// ledger can still hold. The proof is the lease's own stamp, which names other addresses.
func (p *planner) dropYielded(l Lease) {
	s, _ := p.view.sandbox(l.Evidence.NSID)
	if l.Origin != Allocated || !l.OfSandbox || !p.located(l) || !p.evidenceIn(s, l.Owner).Stamped {
		return
	}
	p.release(l.Only(func(addr netip.Addr) bool {
		kept := slices.ContainsFunc(p.holders[addr], func(h Holder) bool { return h.NSID == s.NSID })
		return !kept && slices.ContainsFunc(p.holders[addr], func(h Holder) bool { return h.Network == p.network && h.Owner != l.Owner })
	}), Superseded, "its sandbox is stamped with other addresses")
}

// dropClaims ends what a stamp alone had claimed, once it claims it no more.
func (p *planner) dropClaims(l Lease) {
	_, unread := p.view.Unread[l.Evidence.NSID]
	wouldShow := p.located(l) || l.recordAlone() && p.view.soleUser()
	if unread || !wouldShow || !p.looks() {
		return
	}
	p.release(l.Only(func(addr netip.Addr) bool {
		shown := slices.ContainsFunc(p.holders[addr], func(h Holder) bool { return p.testimony(l, addr, h) != "" })
		return slices.Contains(l.Claimed, addr) && !shown
	}), Reclaimed, "no live namespace bears its stamp")
}

// looks reports whether the view shows this node's sandboxes.
func (p *planner) looks() bool { return p.view.Blind == "" && p.pool.LiveCheck != CheckOff }

// collect ends a lease that is dead, or that is unknown and that somebody has given up.
func (p *planner) collect(l Lease) {
	v := p.Verdict(l)
	if v.State == Dead {
		p.release(l, Reclaimed, v.Reason)
		return
	}
	if v.State == Unknown {
		p.collectUnknown(p.withKind(l), v)
	}
}

func (p *planner) collectUnknown(l Lease, v Verdict) {
	if p.expired(l, v) {
		p.release(l, Expired, fmt.Sprintf("it is older than %s, and %s", p.policy.UnknownOlderThan, v.Reason))
		return
	}
	if v.Presumed && v.doubt == elsewhere {
		p.renew(l)
	}
	// Neither a runtime's list nor a missing file outweighs a sandbox that may have the address.
	if v.Blind || v.doubt == elsewhere || v.doubt == hiddenHere {
		return
	}
	if p.unlisted(l) {
		p.release(l, Unlisted, "the runtime does not list it, and "+v.Reason)
		return
	}
	// Some runtimes replay a pod's saved config, so host-local may have had its DEL.
	mayBeHidden := l.OfSandbox && (p.hiding.couldHide(l) || p.otherNetworkUses(l))
	if l.Origin == Imported && !mayBeHidden {
		p.release(l.Only(func(addr netip.Addr) bool { return !p.hasRecord(addr) }), Superseded, "its record is gone, and "+v.Reason)
	}
}

// renew goes by the record where host-local has given a silent node's lease to
// its owner again. That sandbox may be on this node.
func (p *planner) renew(l Lease) {
	for _, addr := range l.Addrs {
		if r := p.records[addr]; r.Owner.Covers(l.Owner) && r.newerThan(l) {
			r.Owner = l.Owner
			p.put(Import, p.imported(r), "its record is newer than its lease")
			return
		}
	}
}

// unlisted reports whether a CNI GC leaves out a lease that it would know of.
// In a folder that others use too, a record alone may be another node's.
func (p *planner) unlisted(l Lease) bool {
	if !p.policy.Unlisted || slices.ContainsFunc(p.valid[l.Owner.ContainerID], l.Owner.Covers) {
		return false
	}
	return p.view.soleUser() || !l.recordAlone()
}

// expired reports whether an unknown lease is older than the operator allows.
// Another node's is so only once that node has been silent for as long.
func (p *planner) expired(l Lease, v Verdict) bool {
	limit := p.policy.UnknownOlderThan
	if limit <= 0 || l.plainReservation() || p.view.Now.Sub(l.Since) < limit {
		return false
	}
	if v.doubt != elsewhere {
		return !v.Blind
	}
	maker, _ := p.view.Nodes.find(l.Evidence.Node)
	return p.view.Nodes.Has(p.view.Node) && p.view.Now.Sub(maker.At) >= limit
}

func (p *planner) hasRecord(addr netip.Addr) bool {
	_, found := p.records[addr]
	return found
}

// recordEndsWith reports whether the record of addr is the lease's own. It is
// not if host-local has since given the address to the same owner again, as
// when podman restarts a container: that one stays, and is imported.
func (p *planner) recordEndsWith(l Lease, addr netip.Addr) bool {
	r, found := p.records[addr]
	if !found || !r.BelongsTo(l.Owner) {
		return false
	}
	if !r.Owner.Known() || l.Reserved || r.Written.Sub(l.Since).Abs() <= commitTime {
		return true
	}
	// A copy or a repair changes a file's time too, so there must be a second sign.
	bootBetween := l.Since.Before(p.view.BootTime) && r.Written.After(p.view.BootTime)
	return !bootBetween && !slices.ContainsFunc(p.holders[addr], anonymous) && !p.hiding.couldHide(l)
}
