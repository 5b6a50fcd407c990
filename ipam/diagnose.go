package ipam

import (
	"net/netip"
	"slices"
	"time"
)

// A Diagnosis is what is amiss on one network. It changes nothing: an
// operator reads it and decides.
type Diagnosis struct {
	Unseen []Lease // their sandboxes are out of this view's sight
	Leaks  []Lease // dead
	// Suspects are host-local's ordinary leaks, of which there is no proof before
	// the next boot. They count even if the pool forbids presumption.
	Suspects []Lease

	Unstamped []Lease // their sandboxes are known, and have no stamp for them
	Hidden    []Lease // known from a record alone, and their addresses may be behind a hiding place
	// HidingPlaces are the sandboxes that have one on this network. They remain
	// to be found when the leases are lost.
	HidingPlaces []NSID

	Unleased  []netip.Addr // in a sandbox, but in neither the ledger nor a record
	OutOfStep []Change     // by which a pass would make the ledger and the records agree
	Sharers   Roster       // the other nodes that use the folder
}

// quietTime is how long after its last call a node with no leases still counts as sharing.
const quietTime = time.Hour

// Diagnose examines the ledger's leases and host-local's records as they are stored.
func (j *Judge) Diagnose(leases []Lease, records []Record) Diagnosis {
	stored := map[netip.Addr]bool{}
	for _, r := range records {
		stored[r.Addr] = true
	}
	for _, l := range leases {
		for _, addr := range l.Addrs {
			stored[addr] = true
		}
	}
	all := j.Plan(leases, records, Policy{KeepAll: true}).Leases
	d := Diagnosis{
		Unseen:    only(all, func(l Lease) bool { return j.Verdict(l).Blind }),
		Leaks:     only(all, func(l Lease) bool { return j.Verdict(l).State == Dead }),
		Suspects:  only(all, j.suspect),
		Unstamped: only(all, j.lacksStamp),
		Hidden:    only(all, j.mayBeHidden),
		OutOfStep: only(j.Plan(leases, records, Policy{}).Changes, func(c Change) bool { return c.mends() && stored[c.Lease.Addrs[0]] }),
		Sharers:   j.view.sharers(all),
	}
	for _, s := range only(j.view.Sandboxes, j.hidesOnThisNetwork) {
		d.HidingPlaces = append(d.HidingPlaces, s.NSID)
	}
	for _, l := range only(all, func(l Lease) bool { return !j.anotherNetworks(l) }) {
		d.Unleased = append(d.Unleased, only(l.Addrs, func(addr netip.Addr) bool { return !stored[addr] })...)
	}
	return d
}

func (j *Judge) suspect(l Lease) bool {
	presuming := *j
	presuming.pool.Reclaim = ReclaimPresumed
	return l.Origin == Imported && presuming.Verdict(l).Presumed
}

// lacksStamp passes over a pod of host-local's that shows its address: a loss
// would not expose that, unless liveCheck heeds stamps alone.
func (j *Judge) lacksStamp(l Lease) bool {
	if j.withKind(l).Reserved {
		return false
	}
	v := j.Verdict(l)
	if j.pool.LiveCheck == CheckNetwork && v.holder.Applied {
		return anonymous(v.holder)
	}
	s, read := j.view.sandbox(l.Evidence.NSID)
	if !read || !j.located(l) || j.evidenceIn(s, l.Owner).Stamped {
		return false
	}
	if l.Origin == Allocated {
		return v.State != Dead
	}
	return v.hidden()
}

func (j *Judge) mayBeHidden(l Lease) bool {
	return l.recordAlone() && !j.withKind(l).Reserved && j.Verdict(l).State == Unknown && j.hiding.couldHide(l)
}

// hidesOnThisNetwork asks for more than a verdict does: a link that is known
// to be this network's, and that shows no address of either family.
func (j *Judge) hidesOnThisNetwork(s Sandbox) bool {
	s.Links = only(s.Links, func(link Link) bool {
		return j.bridges[link.Port.Bridge] || slices.ContainsFunc(link.Port.Addrs, j.pool.reachedBy)
	})
	return slices.Contains(j.hidingPlacesIn(s), 0)
}

// anotherNetworks reports whether an ownerless address belongs to another
// network, which has the same subnet on a bridge of its own.
func (j *Judge) anotherNetworks(l Lease) bool {
	s, _ := j.view.sandbox(l.Evidence.NSID)
	link, _ := s.linkOf(l)
	return !l.Owner.Known() && j.onAnotherBridge(link.Port)
}

// mends reports whether the change makes the ledger and the records agree.
func (c Change) mends() bool {
	return slices.Contains([]Action{Import, Adopt, WriteRecord}, c.Action) || c.Cause == Superseded
}

// sharers passes over a neighbour that holds nothing and has not called for a while.
func (v *View) sharers(leases []Lease) Roster {
	if !v.Nodes.Has(v.Node) {
		return nil
	}
	return only(v.Neighbours(), func(other Presence) bool {
		holds := slices.ContainsFunc(leases, func(l Lease) bool { return l.Evidence.Node == other.Node })
		return holds || v.Now.Sub(other.At) < quietTime
	})
}

// StartedByHostLocal returns the leases of the running pods that host-local served after a given time.
func (j *Judge) StartedByHostLocal(leases []Lease, after time.Time) []Lease {
	return only(leases, func(l Lease) bool {
		return l.Origin == Imported && !l.Reserved && l.Since.After(after) && j.Verdict(l).State == Alive
	})
}
