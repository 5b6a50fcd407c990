package ipam

import (
	"fmt"
	"net/netip"
	"slices"
)

// State is what the evidence says of a lease's holder.
type State string

// The states. Only Dead is ever released unasked.
const (
	Alive   State = "alive"
	Dead    State = "dead"
	Unknown State = "unknown"
)

// A Verdict is a state with its reason in words.
type Verdict struct {
	State  State
	Reason string
	Blind  bool   // unknown because the view could not have shown the sandbox
	holder Holder // where it is alive
}

// A Judge gives verdicts on one network's leases, from one view.
type Judge struct {
	network string
	pool    Pool
	view    *View
	holders map[netip.Addr][]Holder
	hollow  bool // some unexplained sandbox shows no address
}

// NewJudge prepares to judge a network whose ledger holds leases. The view
// must have been taken after they were read.
func NewJudge(network string, pool Pool, leases []Lease, view *View) *Judge {
	// Any holder keeps a lease alive, whatever liveCheck lets an ADD overlook.
	j := &Judge{network: network, pool: pool, view: view, holders: view.Holders(network, CheckNode)}
	explained := map[NSID]bool{}
	for _, l := range leases {
		if l.Evidence.Node == view.Node {
			explained[l.Evidence.NSID] = true
		}
	}
	if view.Caller != nil && view.Caller.Adding {
		explained[view.Caller.NSID] = true
	}
	j.hollow = slices.ContainsFunc(view.Sandboxes, func(s Sandbox) bool {
		return s.Hollow && len(s.Stamps) == 0 && !explained[s.NSID]
	})
	return j
}

// Verdict applies the first rule that fits. docs/verdicts.md lists them.
func (j *Judge) Verdict(l Lease) Verdict {
	if v, ok := j.alive(l); ok {
		return v
	}
	ev := l.Evidence
	switch {
	case l.Reserved:
		return unknown("it is a plain reservation, with no sandbox")
	case l.neverSeen():
		return j.onRecordAlone(l)
	case j.ofAnotherBoot(l):
		return dead("it was recorded before the last boot")
	case j.pool.LiveCheck == CheckOff:
		return unknown("liveCheck is off")
	case j.view.Blind != "":
		return blind(j.view.Blind)
	case ev.Node.Netns == 0:
		return unknown("it was recorded while liveCheck was off")
	case ev.Node != j.view.Node:
		return j.fromAnotherNode(l)
	}
	return j.onNSID(l)
}

func (j *Judge) alive(l Lease) (Verdict, bool) {
	var best Verdict
	for _, addr := range l.Addrs {
		for _, h := range j.holders[addr] {
			switch {
			case best.State == Alive && !j.outranks(h, best.holder, l):
			case j.stampedFor(h, l.Owner):
				best = Verdict{State: Alive, Reason: fmt.Sprintf("namespace %d bears its stamp", h.NSID), holder: h}
			case j.couldBeSandboxOf(l, h):
				best = Verdict{State: Alive, Reason: fmt.Sprintf("%s is live in namespace %d", addr, h.NSID), holder: h}
			}
		}
	}
	return best, best.State == Alive
}

// outranks orders the witnesses for a lease: the recorded sandbox, then an
// address on an interface, then a stamp alone.
func (j *Judge) outranks(h, best Holder, l Lease) bool {
	if j.located(l) && best.NSID == l.Evidence.NSID {
		return false
	}
	return j.located(l) && h.NSID == l.Evidence.NSID || h.Applied && !best.Applied
}

func (j *Judge) stampedFor(h Holder, o Owner) bool {
	return h.Network == j.network && o.Covers(h.Owner)
}

// couldBeSandboxOf reports whether an address on h's interface speaks for the lease.
func (j *Judge) couldBeSandboxOf(l Lease, h Holder) bool {
	switch {
	case h.NSID == NoNSID || !h.Applied:
		return false
	case h.Owner.Known():
		return h.Owner == l.Owner && j.located(l) && h.NSID == l.Evidence.NSID // the network was renamed
	case l.Origin == Imported:
		return true // any sandbox on record was only guessed from the address
	case j.located(l):
		return h.NSID == l.Evidence.NSID
	}
	return !j.ofAnotherBoot(l)
}

func (j *Judge) ofAnotherBoot(l Lease) bool {
	then, now := l.Evidence.Node.Boot, j.view.Node.Boot
	return then != now && then != "" && now != ""
}

// located reports whether the lease's nsid means anything in this view.
func (j *Judge) located(l Lease) bool {
	return l.Evidence.NSID != NoNSID && l.Evidence.Node == j.view.Node
}

func (j *Judge) fromAnotherNode(l Lease) Verdict {
	id, leads := j.view.Paths[l.Evidence.Path]
	if _, read := j.view.sandbox(id); leads && read && l.Evidence.Stamped {
		leads = false // the name now belongs to a namespace without its stamp
	}
	if c := j.view.Caller; c != nil && c.Adding && !leads {
		return dead("the node's network namespace was recreated, and its sandbox is gone")
	}
	return blind("it was recorded from another network namespace")
}

func (j *Judge) onNSID(l Lease) Verdict {
	id := l.Evidence.NSID
	if why, unread := j.view.Unread[id]; unread {
		return blind(fmt.Sprintf("namespace %d could not be read: %s", id, why))
	}
	sandbox, exists := j.view.sandbox(id)
	switch {
	case id == NoNSID:
		return unknown("its sandbox could not be identified, so it lasts until DEL or the next boot")
	case l.Evidence.Stamped:
		return dead("no live namespace bears its stamp")
	case l.Origin == Adopted:
		return dead("its address is no longer live")
	case !exists:
		return dead(fmt.Sprintf("namespace %d is gone", id))
	case j.takenOver(sandbox, l.Owner):
		return dead(fmt.Sprintf("namespace %d now belongs to another container", id))
	}
	return unknown(fmt.Sprintf("namespace %d shows neither its address nor a stamp", id))
}

// takenOver reports whether another container has the owner's interface in
// the sandbox. An ADD that is about to stamp it counts.
func (j *Judge) takenOver(s Sandbox, o Owner) bool {
	rival := func(other Owner) bool {
		return other.ContainerID != o.ContainerID && (o.IfName == "" || other.IfName == o.IfName)
	}
	if c := j.view.Caller; c != nil && c.Adding && c.NSID == s.NSID && rival(c.Owner) {
		return true
	}
	return slices.ContainsFunc(s.Stamps, func(st Stamp) bool { return rival(st.Owner) })
}

func (j *Judge) onRecordAlone(l Lease) Verdict {
	switch {
	case j.ofAnotherBoot(l) && (l.Owner.OfRuntime() || !l.Owner.Known()):
		return dead("it was imported before the last boot")
	case j.view.Blind != "":
		return blind(j.view.Blind)
	case !l.Since.Before(j.view.BootTime) && !j.ofAnotherBoot(l):
		return unknown("host-local leased it in this boot, and no sandbox shows it")
	case !l.Owner.Known():
		return dead("its record names nobody and is older than this boot")
	case !l.Owner.OfRuntime():
		return unknown("its owner is no runtime's container ID, so it may be a reservation")
	case j.hollow:
		return unknown("a sandbox that shows no address could be its owner")
	}
	return dead("its record is older than this boot, and no sandbox shows it")
}

func dead(reason string) Verdict    { return Verdict{State: Dead, Reason: reason} }
func unknown(reason string) Verdict { return Verdict{State: Unknown, Reason: reason} }
func blind(reason string) Verdict   { return Verdict{State: Unknown, Reason: reason, Blind: true} }
