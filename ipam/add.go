package ipam

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// An Add is an ADD under way. Its caller goes round a loop, and does what each
// decision asks:
//
//	under the lock:  Add.Decide        →  Look | Take | Wait | Refuse | Probe
//	after the scan:  Decision.Confirm  →  Answer | Wait | Yield
//	after a probe:   Decision.Hear     →  Answer | Yield | Probe
type Add struct {
	Network string
	Pool    Pool
	Lease   Lease        // as it will be stored, but for its addresses and its time
	Wanted  []netip.Addr // by request
	Stamped []netip.Addr // what its stamp bore before this call; the pod may be using it

	earlier  []netip.Addr // what the attachment held when this call began
	mustLook bool         // since the ledger was found not to tell all
	waits    int          // so far
	heard    hearing
}

// A Ledger is what an ADD finds under the lock.
type Ledger struct {
	Now      time.Time
	Held     Lease        // by the attachment; it has no addresses if there is none
	Cursors  []netip.Addr // by set, where round-robin stopped
	Behind   bool         // there are signs of something that the ledger has not seen
	Leased   func(netip.Addr) bool
	Recorded func(netip.Addr) bool // some file has the name of its record
	OnNode   func(netip.Addr) NodeUse
	Latest   []netip.Addr // as the last Take that had any left them
	Past     Past

	// Judge and Leases are those of the pass that has run under this lock, if one has.
	Judge  *Judge
	Leases []Lease
}

// A Step is what a decision asks for.
type Step uint8

// The steps.
const (
	Look   Step = iota + 1 // run the pass, and decide again under the same lock
	Take                   // stamp, commit, write the records, scan, and confirm
	Wait                   // pause with no lock, and ask again
	Refuse                 // fail
	Answer                 // succeed
	Yield                  // give back what was taken, and decide again
	Probe                  // ask the wire with no lock, and decide again
)

// A Decision is a step, with what is needed to make it.
type Decision struct {
	Step    Step
	Next    Add           // decides next, after a Look, a Wait, a Yield or a Probe
	Pause   time.Duration // of a Wait
	Refusal *Refusal
	Why     string       // of a Yield or a Take, for the history
	Ask     []netip.Addr // for the wire, after a Probe or an Answer

	Grants []Grant      // with a refusal, those of the sets before it
	Lease  Lease        // to stamp and store
	Ended  []Change     // the presumed leases that make room for it
	Fresh  []netip.Addr // what it did not have before, and gives back if it fails
	Latest []netip.Addr // to store, if any: where round-robin stopped in each range, newest first

	scans    int
	sampling bool // Ask is a sample, to tell a proxy by
}

// Decide picks the addresses. Unless a pass has just run, it asks for one
// rather than refuse, or go on with a ledger that may be behind.
func (a Add) Decide(l Ledger) Decision {
	if len(l.Held.Addrs) > 0 {
		a.earlier = l.Held.Addrs
	}
	if d, due := a.checkForProxy(l); due {
		return d
	}
	if l.Judge != nil {
		return a.decideAfterLook(l)
	}
	// Only a pass can say whether an earlier sandbox of the attachment, or of its pod, still lives.
	seenBefore := len(l.Held.Addrs) > 0 || len(a.Stamped) > 0 || len(l.Past.Namesakes) > 0
	if seenBefore || a.mustLook || l.Behind {
		return Decision{Step: Look, Next: a}
	}
	grants, refusal := a.Pool.Pick(a.request(l), func(addr netip.Addr) bool {
		return l.Leased(addr) || a.nodeKeeps(l, addr) || a.heard.answered(addr)
	})
	strayRecord := slices.ContainsFunc(grants, func(g Grant) bool { return l.Recorded(g.Addr) })
	if refusal != nil || strayRecord {
		return Decision{Step: Look, Next: a}
	}
	return a.take(l, grants, nil)
}

func (a Add) decideAfterLook(l Ledger) Decision {
	if d, due := a.awaitNamesake(l); due {
		return d
	}
	view := l.Judge.view
	rivals := a.rivals(view)
	// An ADD that was killed before its scan can leave another's address in the stamp.
	a.Stamped = only(a.Stamped, func(addr netip.Addr) bool {
		return view.Caller.has(addr) || !slices.ContainsFunc(rivals[addr], applied)
	})

	var ended []Change
	if a.heldElsewhere(l.Held) {
		v := l.Judge.Verdict(l.Held)
		if !v.Presumed || !a.mayPresume(view) || a.heard.answeredFor(l.Held) {
			return a.refuse(l, nil, a.Pool.refuseRepeat(l.Held, a.Wanted), rivals)
		}
		ended = append(ended, takeOver(l.Held, v))
	}
	ours := l.Held.Addrs
	for {
		grants, refusal := a.Pool.Pick(a.request(l), func(addr netip.Addr) bool {
			inFolder := l.Leased(addr) || l.Recorded(addr)
			anothers := inFolder && !slices.Contains(ours, addr)
			return anothers || a.hasRival(l, rivals, addr) || a.heard.answered(addr)
		})
		if refusal == nil {
			return a.take(l, grants, ended)
		}
		last, found := a.lastResort(l, refusal, func(addr netip.Addr) bool { return !slices.Contains(ours, addr) && !a.hasRival(l, rivals, addr) })
		if !found {
			return a.refuse(l, grants, refusal, rivals)
		}
		ended, ours = append(ended, last), slices.Concat(ours, last.Lease.Addrs)
	}
}

// mayPresume reports whether the ADD is known to run where the pods are: it has
// a sandbox, or the ledger knows its node.
func (a Add) mayPresume(v *View) bool { return a.Lease.Evidence.Inode != 0 || v.Nodes.Has(v.Node) }

// lastResort takes one address that lifts the refusal from the oldest presumed lease that has one.
func (a Add) lastResort(l Ledger, r *Refusal, usable func(netip.Addr) bool) (oldest Change, found bool) {
	if !a.mayPresume(l.Judge.view) {
		return Change{}, false
	}
	for _, lease := range l.Leases {
		addrs := only(lease.Addrs, func(addr netip.Addr) bool { return a.inTheWay(r, addr) && usable(addr) })
		if len(addrs) == 0 || a.heard.answeredFor(lease) {
			continue
		}
		older := !found || lease.Since.Before(oldest.Lease.Since)
		if v := l.Judge.Verdict(lease); v.Presumed && older {
			oldest, found = takeOver(lease.Only(among(addrs[:1])), v), true
		}
	}
	return oldest, found
}

func takeOver(l Lease, v Verdict) Change {
	return Change{Action: Release, Lease: l, Cause: Presumed, Reason: v.Reason}
}

// inTheWay reports whether a refusal would be lifted if addr were free.
func (a Add) inTheWay(r *Refusal, addr netip.Addr) bool {
	if r.Cause == Duplicate {
		return addr == r.Addr
	}
	if r.Cause == Full {
		return a.Pool.setOf(addr) == r.Set && a.Pool.draws(addr, a.Lease.podNamespace())
	}
	return addr == r.Addr && a.mayRequest(addr)
}

func (a Add) mayRequest(addr netip.Addr) bool {
	if slices.Contains(a.Stamped, addr) {
		return a.Pool.Offers(addr)
	}
	return a.Pool.grants(addr, a.Lease.podNamespace())
}

// request insists on the addresses that were stamped before: to move a pod off
// one would free an address that it still uses.
func (a Add) request(l Ledger) Request {
	inUse := a.Stamped
	if !a.heldElsewhere(l.Held) {
		inUse = slices.Concat(inUse, l.Held.Addrs)
	}
	return Request{
		Wanted: slices.Concat(a.Wanted, only(a.Stamped, a.mayRequest)), Earlier: slices.Concat(a.earlier, a.Stamped),
		Cursors: l.Cursors, Latest: l.Latest, PodNamespace: a.Lease.podNamespace(), InUse: inUse, Past: l.Past,
	}
}

// heldElsewhere reports whether the attachment has a lease that is not for this sandbox.
func (a Add) heldElsewhere(held Lease) bool { return len(held.Addrs) > 0 && !a.sameSandbox(held) }

// sameSandbox reports whether a lease was for this sandbox, or for a dead one
// whose number this one has inherited. A reservation outlives its namespace,
// so nothing inherits that. A record names no sandbox, so there the stamp tells.
func (a Add) sameSandbox(held Lease) bool {
	was, is := held.Evidence, a.Lease.Evidence
	if held.Owner != a.Lease.Owner || was.Node.Boot != is.Node.Boot || is.Inode == 0 {
		return false
	}
	if held.Reserved {
		return held.plainReservation() && slices.ContainsFunc(a.Stamped, held.Holds)
	}
	if held.recordAlone() {
		return !slices.ContainsFunc(held.Addrs, notAmong(a.Stamped))
	}
	sameNSID := was.Node == is.Node && was.NSID == is.NSID && is.NSID != NoNSID
	return sameNSID || was.Inode == is.Inode
}

// take keeps in the lease what the attachment held besides the grants, since
// that may still be on its interface.
func (a Add) take(l Ledger, grants []Grant, ended []Change) Decision {
	held := l.Held
	if a.heldElsewhere(held) {
		held = Lease{} // it is among those that end
	}
	granted := make([]netip.Addr, len(grants))
	for i, g := range grants {
		granted[i] = g.Addr
	}
	lease, rest := a.Lease, held.Only(notAmong(granted))
	lease.Addrs, lease.Claimed, lease.Since = slices.Concat(granted, rest.Addrs), rest.Claimed, l.Now
	if held.Reserved {
		lease.Reserved, lease.OfSandbox = true, false
	}
	fresh := only(granted, notAmong(slices.Concat(held.Addrs, a.Stamped)))
	return a.probed(l, Decision{Step: Take, Next: a, Grants: grants, Lease: lease, Ended: ended, Fresh: fresh, Latest: a.Pool.movedTo(l.Latest, grants)})
}

// waits are the pauses of an ADD that may not have to refuse after all.
var waits = [...]time.Duration{30 * time.Millisecond, 70 * time.Millisecond, 200 * time.Millisecond, 700 * time.Millisecond, time.Second}

// How many of the waits each hope is worth.
const (
	dyingWaits    = 2 // a namespace takes some milliseconds to die
	racerWaits    = 4 // a racer for a repeated ADD's address will withdraw
	unmarkedWaits = 5 // a hiding place may be the link of an ADD that has yet to mark its sandbox
)

// refuse explains a refusal and makes it final, unless waiting might help.
func (a Add) refuse(l Ledger, grants []Grant, r *Refusal, rivals map[netip.Addr][]Holder) Decision {
	inTheWay := func(addr netip.Addr) bool { return a.inTheWay(r, addr) }
	leases := only(l.Leases, func(lease Lease) bool { return slices.ContainsFunc(lease.Addrs, inTheWay) })
	var others []Holder
	for _, addr := range sortedAddrs(rivals) {
		if inTheWay(addr) && !l.Leased(addr) {
			others = append(others, rivals[addr][0])
		}
	}
	if a.waits < a.patience(l.Judge, leases, others) {
		return a.wait()
	}
	if r.Cause == Full {
		r.Detail = clauses(explainFull(l.Judge, leases, len(others)), a.Pool.explainRanges(r.Set, a.Lease.podNamespace()))
	} else if !a.heard.answered(r.Addr) || len(leases) > 0 {
		r.Detail = a.explainHolder(l.Judge, r.Addr, leases, others)
	}
	r.Detail = clauses(r.Detail, a.explainAnswers(r))
	return Decision{Step: Refuse, Refusal: r, Grants: grants}
}

func (a Add) wait() Decision {
	pause := waits[a.waits]
	a.waits, a.mustLook = a.waits+1, true
	return Decision{Step: Wait, Next: a, Pause: pause}
}

// patience returns how often to wait for what is in the way.
func (a Add) patience(j *Judge, leases []Lease, others []Holder) int {
	if slices.ContainsFunc(leases, func(l Lease) bool { return j.Verdict(l).hidden() }) {
		return unmarkedWaits
	}
	leasedToSandbox := slices.ContainsFunc(leases, func(l Lease) bool { return l.Evidence.NSID != NoNSID })
	usedBySandbox := slices.ContainsFunc(others, func(h Holder) bool { return h.NSID != NoNSID })
	if !leasedToSandbox && !usedBySandbox {
		return 0
	}
	if len(a.Stamped) > 0 {
		return racerWaits
	}
	return dyingWaits
}

// clauses joins those that are not empty.
func clauses(all ...string) string {
	return strings.Join(only(all, func(clause string) bool { return clause != "" }), "; ")
}

func explainFull(j *Judge, leases []Lease, others int) string {
	states := map[State]int{}
	for _, l := range leases {
		states[j.Verdict(l).State]++
	}
	detail := fmt.Sprintf("leases: %d alive, %d unknown", states[Alive], states[Unknown])
	if others > 0 {
		detail += fmt.Sprintf("; in use by the node or another network: %d", others)
	}
	return detail
}

func (a Add) explainHolder(j *Judge, addr netip.Addr, leases []Lease, others []Holder) string {
	if a.Pool.Exclude.Contains(addr) && len(leases) == 0 {
		return "ipam.exclude covers it"
	}
	if a.Pool.Offers(addr) && !a.mayRequest(addr) && len(leases) == 0 {
		return a.Pool.explainRanges(a.Pool.setOf(addr), a.Lease.podNamespace())
	}
	if len(others) > 0 {
		return "in use by " + others[0].describe()
	}
	if len(leases) == 0 {
		return "a file that is no record has its name"
	}
	l, v := leases[0], j.Verdict(leases[0])
	holder := fmt.Sprintf("%q", l.Owner)
	if l.Pod != "" {
		holder += fmt.Sprintf(" of pod %q", l.Pod)
	}
	return fmt.Sprintf("held by %s, %s: %s", holder, v.State, v.Reason)
}
