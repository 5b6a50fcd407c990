package sim_test

import (
	"net/netip"
	"slices"

	"github.com/host-ledger/host-ledger/ipam"
)

// A class is a kind of history that cannot be told from a safe one, so that a
// live address may be lost in it. docs/verdicts.md lists the same four.
type class string

const (
	lostUnseen class = "the folder was lost while the holder was out of sight"
	silentNode class = "the holder's node has been silent"
	oldRecord  class = "a record looks old, and its pod cannot be seen"
	ownStamp   class = "the pod has rewritten its own stamp"
)

// past is what has happened to an attachment that bears on its class.
type past struct {
	given    []netip.Addr // ever
	madeBy   ipam.Node
	intruder bool
	sharesID bool // with another sandbox: an earlier one, a later one or a forger's
	deleted  bool
	stamped  bool // its ADD or a pass has had the chance to stamp it
	lost     bool // the folder does not have it, and no pass has seen it since
	forfeit  bool // its address has been lost, in one of the classes or by host-local
}

func (a *attachment) tampered() bool { return !a.reservation && a.sandbox.tampered }

// misnamed reports whether the attachment's sandbox has its address stamped for another.
func (a *attachment) misnamed() bool {
	return !a.reservation && slices.ContainsFunc(a.sandbox.stamp, func(e ipam.Stamp) bool { return e.Owner != a.owner && overlap(e.Addrs, a.holds) })
}

// classOf returns the class in which a call may end a live attachment's lease.
func (w *world) classOf(a *attachment, c *call, change ipam.Change) (class, bool) {
	if a.tampered() {
		return ownStamp, true
	}
	if a.lost {
		return lostUnseen, true
	}
	if a.reservation {
		return "", false
	}
	if a.madeBy != c.at.id() && c.tx.silent(a.madeBy, c.at.id(), change.Cause) {
		return silentNode, true
	}
	if w.LiveCheck == ipam.CheckOff {
		return oldRecord, change.Lease.Origin == ipam.Imported && w.clockStepped && change.Cause != ipam.Reclaimed
	}
	return oldRecord, change.Lease.Origin == ipam.Imported && a.sandbox.link(a.owner.IfName) == nil
}

// silent reports whether a node has committed no sandbox's ADD to this ledger,
// or, for a presumption, none since the presuming node's first.
func (l *ledger) silent(node, to ipam.Node, cause ipam.Cause) bool {
	callers := l.callers
	if cause == ipam.Presumed {
		first := slices.Index(callers, to)
		if first < 0 {
			return true
		}
		callers = callers[first:]
	}
	return !slices.Contains(callers, node)
}

// noteTake follows an ADD's pick. One in a folder that has been replaced is made again.
func (w *world) noteTake(t *turn) {
	a := t.about
	if a.given = append(a.given, t.granted()...); t.folder == t.net.folder {
		w.taken[t.process], a.madeBy = t.granted(), t.at.id()
	}
	// The holder may end before the ADD has answered, and is a witness against it until then.
	a.lost = a.lost || slices.ContainsFunc(w.attachments, func(b *attachment) bool {
		return b.lost && b.node != a.node && overlap(b.holds, t.granted())
	})
}

// noteLoss marks the attachments that the folder no longer vouches for.
func (w *world) noteLoss() {
	w.losses++
	for _, a := range w.attachments {
		f := a.network.folder
		held := f.ledger.leaseOf(a.owner)
		for _, addr := range w.claims(a) {
			leased := held.Holds(addr) && held.Origin != ipam.Imported
			outdated := leased && w.LiveCheck == ipam.CheckOff && held.Evidence.Node != a.madeBy // by a repeated ADD
			a.lost = a.lost || a.sharesID || outdated || !leased && f.records[addr].Owner != a.owner
		}
	}
	w.retireOracles()
}

func hasFound(leases []ipam.Lease) bool {
	return slices.ContainsFunc(leases, func(l ipam.Lease) bool { return !l.Owner.Known() || l.Origin == ipam.Adopted })
}

// noteGuesses marks the pods of silent nodes whose records a pass has tied to this one.
func (w *world) noteGuesses(c *call) {
	for _, a := range w.attachments {
		held := c.tx.leaseOf(a.owner)
		guessed := a.network == c.net && held.Origin == ipam.Imported && held.Evidence.Node == c.at.id()
		if guessed && a.node != c.at.node && overlap(w.claims(a), held.Addrs) && c.tx.silent(a.madeBy, c.at.id(), ipam.Reclaimed) {
			a.forfeit, w.excused[silentNode] = true, true
		}
	}
}

// notePass follows a pass that is committed. What it has seen is no longer lost, and should be stamped.
func (w *world) notePass(c *call, r *report) {
	mayStay := w.SecondNode || w.Reclaim == ipam.ReclaimProven
	if mayStay && hasFound(r.Leases) {
		c.net.oracle = nil // it met an address between its DEL and its end, and only this node can prove that
	}
	w.noteGuesses(c)
	if c.folder != c.net.folder || w.LiveCheck != ipam.CheckNode {
		return
	}
	for _, a := range r.inSight {
		held := c.tx.leaseOf(a.owner)
		if a.network != c.net || len(a.holds) == 0 || a.node != c.at.node || r.blind {
			continue
		}
		if !slices.ContainsFunc(a.holds, func(addr netip.Addr) bool { return !c.tx.keeps(addr, a.owner, c.at.cookie) }) {
			a.lost = a.lost && r.losses != w.losses
		}
		tied := held.OfSandbox && held.Holds(a.holds[0]) && !w.OneSubnet && !a.sharesID
		stillShown := slices.Equal(a.sandbox.addrsOn(a.owner.IfName), a.holds)
		misnamed := a.misnamed() || c.sandbox == a.sandbox && c.owner != a.owner // or was, until this call restamped
		a.stamped = a.stamped || tied && stillShown && !misnamed && c.at.pinsOf != nil
	}
}
