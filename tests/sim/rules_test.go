package sim_test

import (
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// claims returns the addresses that an attachment holds, or has taken and is about to be given.
func (w *world) claims(a *attachment) []netip.Addr {
	addrs := a.holds
	for _, p := range w.processes {
		if p.about == a && !p.abandoned {
			addrs = slices.Concat(addrs, w.taken[p])
		}
	}
	return addrs
}

func overlap(a, b []netip.Addr) bool {
	return slices.ContainsFunc(a, func(addr netip.Addr) bool { return slices.Contains(b, addr) })
}

// inSight returns the attachments whose addresses the kernel shows to a call, whatever became of the folder.
func (w *world) inSight(c *call) (shown []*attachment) {
	for _, a := range w.attachments {
		if !isConnected(a) || a.node != c.at.node {
			continue
		}
		applied := w.LiveCheck == ipam.CheckNode && slices.Equal(a.sandbox.addrsOn(a.owner.IfName), a.holds)
		if applied || w.showsStamp(a, c) {
			shown = append(shown, a)
		}
	}
	return shown
}

func (w *world) showsStamp(a *attachment, c *call) bool {
	counts := w.LiveCheck == ipam.CheckNode || a.network == c.net
	return a.stamped && counts && a.node == c.at.node && !a.sandbox.tampered
}

// checkAnswer is the first rule: no duplicate.
func (w *world) checkAnswer(t *turn) {
	a, addrs := t.about, t.granted()
	for _, b := range w.attachments {
		if b == a || !overlap(b.holds, addrs) || overlap(a.holds, addrs) {
			continue
		}
		racers := t.stamps() && !a.reservation && !t.sandbox.tampered && w.showsStamp(b, t.call) // one of the two must have seen the other
		if seen := racers || slices.Contains(t.inSight, b); seen && !b.forfeit {
			w.failf("duplicate: %s got %v, which %s shows", a, addrs, b)
		}
		if b.network != a.network {
			continue // only the kernel tells of another network's
		}
		if !b.forfeit && !b.lost && !a.forfeit && !a.lost && !b.tampered() {
			w.failf("duplicate: %s got %v, which %s holds", a, addrs, b)
		}
		a.forfeit, b.forfeit, w.excused[lostUnseen] = true, true, w.excused[lostUnseen] || b.lost
	}
	if slices.Contains(t.Fresh, t.net.neighbour) {
		w.failf("duplicate: %s got %s, which a neighbour has", a, t.net.neighbour)
	}
	contested := slices.ContainsFunc(w.attachments, func(b *attachment) bool {
		return b != a && (overlap(b.holds, a.holds) || b.intruder && b.sandbox == a.sandbox && overlap(b.given, a.holds))
	})
	if isStamped(a) && !a.forfeit && !contested && !slices.Equal(a.holds, addrs) {
		w.failf("%s was moved from %v to %v", a, a.holds, addrs)
	}
	a.stamped = t.stamps() && !a.reservation
}

// checkRelease is the second rule: no live lease is ended.
func (w *world) checkRelease(c *call, change ipam.Change, after []ipam.Lease, inSight []*attachment) {
	for _, a := range w.attachments {
		if a.network != c.net || a.forfeit || c.folder != c.net.folder {
			continue
		}
		// An attachment may take over its own address, and a stale lease of another owner was never its own.
		own := a == c.about && change.Cause == ipam.Presumed
		stale := a.lost && !ipam.Record{Owner: change.Lease.Owner}.BelongsTo(a.owner)
		// With its owner lost, it may have been taken for another network's, whose lease now keeps the address.
		passedOn := w.OneSubnet && !change.Lease.Owner.Known() && a.misnamed()
		handedOver := change.Cause == ipam.Superseded && change.Lease.Owner.Known() && !change.Lease.Owner.Covers(a.owner)
		if own || stale || passedOn || handedOver {
			continue
		}
		ended := change.Lease.Only(func(addr netip.Addr) bool {
			_, leasedAgain := find(after, func(l ipam.Lease) bool { return l.Holds(addr) })
			return !leasedAgain
		})
		if !overlap(w.claims(a), ended.Addrs) {
			continue
		}
		in, excused := w.classOf(a, c, change)
		// An owner has one lease, so of two namesakes only the kernel protects the other.
		adoptable := slices.Contains(inSight, a) && in != ownStamp && !a.sharesID
		if adoptable || !excused {
			w.failf("the live lease of %s was ended (%s): %s", a, change.Cause, change.Reason)
		}
		a.forfeit, w.excused[in] = true, true
	}
}

// checkStep holds after every step: what has been stamped stays stamped.
func (w *world) checkStep() {
	for _, a := range w.attachments {
		if !a.stamped || !isConnected(a) || a.forfeit || a.sandbox.tampered {
			continue
		}
		if i := a.sandbox.entry(a.network.name, a.owner); i < 0 || !overlap(a.sandbox.stamp[i].Addrs, a.holds) {
			w.failf("%s has no stamp for %v", a, a.holds)
		}
	}
}

// checkDecision holds an ADD to the last two rules: it is never worse than
// host-local, and it is not refused for a lease that nobody holds.
func (w *world) checkDecision(t *turn, r *report) {
	if t.Step != ipam.Take && t.Step != ipam.Refuse {
		return
	}
	if served := w.askOracle(t); served && t.Step == ipam.Refuse {
		w.failf("host-local would have served %s: %v", t.about, t.Refusal)
	} else if served && len(t.Ended) > 0 {
		w.failf("%s presumed where host-local would have served it", t.about)
	}
	if t.Step != ipam.Refuse || t.Refusal.Cause == ipam.Duplicate {
		return
	}
	for _, addr := range t.net.addrs[t.Refusal.Set] {
		if t.Refusal.Cause == ipam.Full || addr == t.Refusal.Addr {
			w.checkNoLeak(t, r, addr)
		}
	}
}

func (w *world) checkNoLeak(t *turn, r *report, addr netip.Addr) {
	l, leased := t.tx.leaseAt(addr)
	inUse := slices.Concat(r.truth.shown, t.heard)
	if slices.Contains(inUse, addr) || overlap(inUse, l.Addrs) || !t.about.allows(addr) {
		return
	}
	if !leased {
		w.failf("%s was refused while %s is free", t.about, addr)
		return
	}
	v := r.judge.Verdict(l)
	young := l.Origin == ipam.Imported && r.truth.now.Sub(l.Since) < time.Minute
	neverSeen := l.Origin == ipam.Allocated && !l.Evidence.Stamped && slices.Contains(r.truth.nsids, l.Evidence.NSID)
	leaked := r.truth.noDoubt && t.tx.calls.Nodes.Has(t.at.id()) && !young && !neverSeen && !slices.Contains(r.truth.mayBeHeld, addr)
	mayPresume := t.sandbox != nil || r.onNode
	if leaked && mayPresume || v.State == ipam.Dead || v.Presumed && mayPresume {
		w.failf("%s was refused while nobody holds %s, which is %s: %s", t.about, addr, v.State, v.Reason)
	}
}

// truth is what was so when a pass took its view.
type truth struct {
	now       time.Time
	shown     []netip.Addr // on an interface or in a stamp
	mayBeHeld []netip.Addr // once given to an owner whose end cannot be told
	nsids     []ipam.NSID  // in use
	noDoubt   bool         // there is nowhere that an address could be out of sight
}

func (w *world) truth(c *call) truth {
	t := truth{now: w.now, noDoubt: w.LiveCheck == ipam.CheckNode && w.Reclaim == ipam.ReclaimPresumed && !w.SecondNode && !w.TwoMachines}
	var stampedFor []ipam.Owner
	for _, s := range w.sandboxes {
		t.nsids = append(t.nsids, c.at.nsid(s))
		for _, e := range s.stamp {
			t.shown, stampedFor = append(t.shown, e.Addrs...), append(stampedFor, e.Owner)
		}
		for _, l := range s.links {
			t.shown = append(t.shown, l.addrs...)
			stamped := slices.ContainsFunc(s.stamp, func(e ipam.Stamp) bool { return e.Owner.IfName == l.name })
			t.noDoubt = t.noDoubt && (stamped || l.network == nil || len(l.addrs) == len(c.net.addrs))
		}
	}
	for _, a := range w.attachments {
		if a.named() || !a.sandbox.gone || a.sandbox.tampered || w.hasNamesake(a) || slices.Contains(stampedFor, a.owner) {
			t.mayBeHeld = append(t.mayBeHeld, a.given...)
		}
	}
	return t
}

// checkClaims requires that no claim outlives its stamp.
func (w *world) checkClaims(c *call, r *report) {
	for _, l := range r.Leases {
		stale := slices.ContainsFunc(l.Claimed, func(addr netip.Addr) bool { return !slices.Contains(r.truth.shown, addr) })
		if stale && r.truth.noDoubt && l.Evidence.Node == c.at.id() && !r.blind {
			w.failf("%s still claims %v", l.Owner, l.Claimed)
		}
	}
}

// checkPlan requires that a second pass would find nothing to do.
func (w *world) checkPlan(c *call, r *report, policy ipam.Policy) {
	if again := r.judge.Plan(r.Leases, c.folder.all(), policy); len(again.Changes) > 0 {
		w.failf("a second pass would %s %v: %s", again.Changes[0].Action, again.Changes[0].Lease.Addrs, again.Changes[0].Reason)
	}
}
