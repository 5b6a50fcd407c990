package sim_test

import (
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// The oracle is host-local, serving the same calls on a folder of its own. It
// says which ADDs must be served. It retires once it could be serving with a
// duplicate, or once more pods run than it would have started.

func (w *world) retireOracles() {
	for _, net := range w.networks {
		net.oracle = nil
	}
}

// askOracle reports whether host-local would have served an ADD. Its pods have
// other addresses than ours, so it has no opinion on a request for one.
func (w *world) askOracle(t *turn) bool {
	a := t.about
	if t.Step == ipam.Take && !t.asked {
		t.asked, t.deserved = true, a.network.serve(a)
		unseen := func(r ipam.Record) bool { return r.Owner == a.owner && !t.tx.leased(r.Addr) }
		if !t.deserved && slices.ContainsFunc(t.folder.all(), unseen) {
			a.network.oracle = nil // one owner has two addresses
		}
	}
	if a.network.oracle == nil || a.wanted.IsValid() {
		return false
	}
	if t.asked {
		return t.deserved
	}
	trial := a.network.oracle.clone()
	return trial.add(a, w.now) != nil
}

// serve tells the oracle of an ADD that has been served, and reports whether it would have served it too.
func (net *network) serve(a *attachment) bool {
	if net.oracle == nil || net.oracle.names(a.owner) {
		return false
	}
	unasked := *a
	unasked.wanted = netip.Addr{}
	if net.oracle.add(&unasked, time.Time{}) == nil {
		net.oracle = nil
	}
	return net.oracle != nil
}

// noteHostLocalAdd follows a turn of host-local's. Its duplicates are not ours to prevent.
func (w *world) noteHostLocalAdd(p *process, addrs []netip.Addr) {
	a := p.about
	if addrs == nil {
		return
	}
	a.network.serve(a)
	a.madeBy, a.given = p.at.id(), append(a.given, addrs...)
	a.forfeit = a.forfeit || slices.Contains(addrs, a.network.neighbour)
	for _, b := range w.attachments {
		stillUp := b.sandbox != nil && !b.sandbox.gone && overlap(b.sandbox.addrsOn(b.owner.IfName), addrs)
		if used := stillUp || overlap(w.claims(b), addrs); used && b != a {
			a.forfeit, b.forfeit = true, true
		}
	}
}

// noteDel follows a DEL that has come to its end. One that goes to host-local
// or finds no path leaves our stamp, which then lasts as long as the sandbox.
func (w *world) noteDel(a *attachment, hostLocal bool) {
	net := a.network
	a.deleted, a.stamped = true, false
	stamped := a.sandbox != nil && !a.sandbox.gone && a.sandbox.entry(net.name, a.owner) >= 0
	if missed := hostLocal && net.folder.ledger.leaseOf(a.owner).Owner.Known(); missed || stamped {
		net.oracle = nil
	}
	if net.oracle != nil && !w.hasNamesake(a) {
		net.oracle.del(a.owner)
	}
}

// noteKill follows a kill. One in the midst of a DEL can leave up an address that host-local would give again.
func (w *world) noteKill(a *attachment) {
	if a != nil && len(a.holds) == 0 && a.sandbox != nil && !a.sandbox.gone && len(a.sandbox.addrsOn(a.owner.IfName)) > 0 {
		a.network.oracle = nil
	}
}
