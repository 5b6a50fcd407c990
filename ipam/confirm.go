package ipam

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// An ADD stamps its pick before it scans the node, so of two racers at least
// one sees the other, even if they have no lock in common.

// tieWaits are the pauses in which the winner of a tie waits for the loser to
// withdraw. One that does not has answered already, and keeps the address.
var tieWaits = [...]time.Duration{2 * time.Millisecond, 6 * time.Millisecond, 16 * time.Millisecond, 40 * time.Millisecond}

// Confirm holds what was taken against a scan that began after it was stamped.
// After a Wait, it is the returned decision that confirms the next scan.
func (d Decision) Confirm(scan *View) Decision {
	rivals := d.Next.rivals(scan)
	d.Step = Answer
	for _, g := range d.Grants {
		for _, h := range rivals[g.Addr] {
			if d.scans == len(tieWaits) || d.yieldsTo(h) {
				d.Step, d.Why, d.Next.mustLook = Yield, fmt.Sprintf("%s is in use by %s", g.Addr, h.describe()), true
				return d
			}
			d.Step, d.Pause = Wait, tieWaits[d.scans]
		}
	}
	d.scans++
	return d
}

// yieldsTo breaks a tie between two stamps: the lower nsid stays.
func (d Decision) yieldsTo(rival Holder) bool {
	ev := d.Lease.Evidence
	if rival.Applied || !ev.Stamped {
		return true
	}
	return cmp.Or(cmp.Compare(ev.NSID, rival.NSID), cmp.Compare(d.Next.Network, rival.Network)) >= 0
}

// rivals returns what the view shows in use by others. A pod that was given an
// address and has it on its interface is not moved by somebody's stamp: a racer
// that wrote it will yield, and a forger must not win.
func (a Add) rivals(view *View) map[netip.Addr][]Holder {
	rivals := view.Holders(a.Network, a.Pool.LiveCheck)
	me, given := view.Caller, slices.Concat(a.Stamped, a.earlier)
	if me != nil && me.Shut {
		own, _ := view.sandbox(me.NSID)
		me = &Caller{Owner: me.Owner, NSID: me.NSID, Addrs: only(given, among(own.Addrs))}
	}
	for addr, holders := range rivals {
		holders = slices.DeleteFunc(holders, func(h Holder) bool {
			// Where networks are isolated, a pod may have the address on its link to another.
			h.Applied = h.Applied && a.Pool.LiveCheck != CheckNetwork
			return me.Is(h, a.Network, addr)
		})
		if me.has(addr) && slices.Contains(given, addr) {
			holders = only(holders, applied)
		}
		if rivals[addr] = holders; len(holders) == 0 {
			delete(rivals, addr)
		}
	}
	return rivals
}

// has reports whether there is a caller, and addr is on its interface.
func (c *Caller) has(addr netip.Addr) bool { return c != nil && slices.Contains(c.Addrs, addr) }

func (h Holder) describe() string {
	if h.NSID == NoNSID {
		return "one of the node's own interfaces"
	}
	if h.Owner.Known() {
		return fmt.Sprintf("%q of network %s", h.Owner, h.Network)
	}
	return fmt.Sprintf("an interface in namespace %d", h.NSID)
}

// Kept returns what the attachment had before a Take, and keeps if that is undone.
func (d Decision) Kept() []netip.Addr { return only(d.Lease.Addrs, notAmong(d.Fresh)) }

// GiveBack undoes a Take that is not answered. Given the lease, the stamp and
// the records of its addresses as they are by now, it returns the part to release and
// the addresses to leave in the stamp. What a retry may have answered meanwhile stays.
func (d Decision) GiveBack(held Lease, stamped []netip.Addr, records []Record) (release Lease, stamp []netip.Addr) {
	taken := held.Only(among(d.Fresh)).Only(func(addr netip.Addr) bool {
		byHostLocal := func(r Record) bool { return r.Addr == addr && r.Owner == held.Owner && r.newerThan(held) }
		return !slices.ContainsFunc(records, byHostLocal)
	})
	own := held.Since.Equal(d.Lease.Since) // a record has its lease's time
	if held.Origin == Imported && !own {
		return Lease{}, stamped
	}
	if lost := held.Origin != Allocated; lost {
		return taken.Only(notAmong(stamped)), stamped
	}
	if own {
		return taken, d.Kept()
	}
	if d.Next.sameSandbox(held) {
		return Lease{}, held.Addrs
	}
	return Lease{}, d.Kept()
}
