package ipam

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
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
	Blind  bool // unknown because the view could not have shown the sandbox
	// Presumed is set for an unknown lease that nothing speaks for. No pass
	// releases it, but an ADD takes it over rather than refuse.
	Presumed bool

	holder Holder // where it is alive, if by a stamp or an address
	doubt  doubt
}

// A doubt is why a lease is unknown, where that bears on what may end it.
type doubt uint8

const (
	elsewhere  doubt = iota + 1 // it is another node's
	hiddenHere                  // its own sandbox has a hiding place
	hiddenNear                  // nothing speaks for it but a hiding place on the node
)

// Reasons that more than one rule gives.
const (
	inAHidingPlace    = "a sandbox that shows no address could be its owner"
	forAnotherNetwork = "a sandbox that has its address for another network could be its owner"
)

// startTime is how long a sandbox may take to show the address of its record.
const startTime = time.Minute

// A Judge gives verdicts on one network's leases, from one view.
type Judge struct {
	network string
	pool    Pool
	view    *View

	holders  map[netip.Addr][]Holder
	bridges  map[string]bool // that serve the pool
	hiding   hidingPlaces    // on the whole node
	seesLink bool            // a hiding place would be in the view
}

// NewJudge prepares to judge a network's leases. The view must have been taken
// after they were read. The leases themselves are not needed yet.
func NewJudge(network string, pool Pool, _ []Lease, view *View) *Judge {
	// Any holder keeps a lease alive, whatever liveCheck lets an ADD overlook.
	j := &Judge{network: network, pool: pool, view: view, holders: view.Holders(network, CheckNode)}
	j.bridges = j.ownBridges()
	j.hiding, j.seesLink = j.hidingPlacesOnNode(), j.seesEveryLink()
	return j
}

// Verdict applies the first rule that fits. docs/verdicts.md lists them.
func (j *Judge) Verdict(l Lease) Verdict {
	l = j.withKind(l)
	if v, found := j.alive(l); found {
		return v
	}
	if l.plainReservation() {
		return unknown("it is a plain reservation, with no sandbox")
	}
	if l.Reserved {
		return Verdict{State: Unknown, Reason: "its owner is no runtime's container ID, so it is taken for a reservation", Blind: j.view.Blind != ""}
	}
	if j.kernelGone(l) {
		return dead("it was recorded before the last boot")
	}
	if j.view.wandered() {
		return blind(wandered)
	}
	if l.recordAlone() {
		return j.onRecordAlone(l)
	}
	if !j.madeHere(l) {
		return j.onAnotherNodes(l)
	}
	return j.onOwnNodes(l)
}

// withKind decides the kind of a lease that was stored without one.
func (j *Judge) withKind(l Lease) Lease {
	if l.OfSandbox || l.Reserved {
		return l
	}
	_, cached := j.view.Cached[l.Owner]
	s, _ := j.view.sandbox(l.Evidence.NSID)
	attached := l.Origin == Allocated && j.located(l) && s.hasLink(l.Owner.IfName)
	return Signs{Owner: l.Owner, NamesPod: l.Pod != "", Cached: cached, Interface: attached || l.Origin == Adopted}.Decided(l)
}

func (j *Judge) alive(l Lease) (Verdict, bool) {
	var best Verdict
	for _, addr := range l.Addrs {
		for _, h := range j.holders[addr] {
			reason := j.testimony(l, addr, h)
			if reason == "" {
				continue
			}
			if best.State != Alive || j.rank(l, h) > j.rank(l, best.holder) {
				best = Verdict{State: Alive, Reason: reason, holder: h}
			}
		}
	}
	if best.State != Alive && j.opensToItsSandbox(l) {
		best = Verdict{State: Alive, Reason: l.Evidence.Path + " is still the namespace that it was made for"}
	}
	return best, best.State == Alive
}

// testimony says how the holder of one of its addresses shows a lease alive, if it does.
func (j *Judge) testimony(l Lease, addr netip.Addr, h Holder) string {
	if h.stampedFor(j.network, l.Owner) {
		return fmt.Sprintf("namespace %d bears its stamp", h.NSID)
	}
	if h.Applied && j.couldBeSandboxOf(l, h) {
		return fmt.Sprintf("%s is live in namespace %d", addr, h.NSID)
	}
	return ""
}

func (j *Judge) couldBeSandboxOf(l Lease, h Holder) bool {
	if !anonymous(h) {
		return h.Owner == l.Owner && j.ownSandbox(l, h.NSID) // the network was renamed
	}
	if l.Origin == Imported {
		return true // any sandbox on record was only guessed from the address
	}
	if j.located(l) {
		return j.ownSandbox(l, h.NSID)
	}
	return !j.kernelGone(l)
}

// rank orders the witnesses for a lease: its own sandbox, then an address on
// an interface, then a stamp alone.
func (j *Judge) rank(l Lease, h Holder) int {
	if j.ownSandbox(l, h.NSID) {
		return 2
	}
	if h.Applied {
		return 1
	}
	return 0
}

// opensToItsSandbox passes over a sandbox in which the attachment has a mark,
// and so says itself that it has no address.
func (j *Judge) opensToItsSandbox(l Lease) bool {
	ev := l.Evidence
	if s, _ := j.view.sandbox(j.view.Paths[ev.Path]); slices.Contains(s.Marks, l.Owner) {
		return false
	}
	return ev.Cookie != 0 && ev.Cookie == j.view.Cookies[ev.Path] && ev.Node.Boot == j.view.Node.Boot
}

func (j *Judge) kernelGone(l Lease) bool {
	return j.view.kernelGone(l.Evidence.Node, l.Evidence.LocalBoot)
}

// madeHere reports whether the lease is this node's. With liveCheck off,
// earlier releases recorded the boot alone.
func (j *Judge) madeHere(l Lease) bool {
	return j.view.isHere(l.Evidence.Node, l.Evidence.LocalBoot) || l.Evidence.Node == Node{Boot: j.view.Node.Boot}
}

// located reports whether the lease's nsid means anything in this view.
func (j *Judge) located(l Lease) bool {
	return l.Evidence.NSID != NoNSID && j.view.isHere(l.Evidence.Node, l.Evidence.LocalBoot)
}

func (j *Judge) ownSandbox(l Lease, id NSID) bool { return j.located(l) && l.Evidence.NSID == id }

// onOwnNodes judges a lease of this node's that nothing shows alive.
func (j *Judge) onOwnNodes(l Lease) Verdict {
	id := l.Evidence.NSID
	if j.pool.LiveCheck == CheckOff {
		return unknown("liveCheck is off")
	}
	if j.view.Blind != "" {
		return blind(j.view.Blind)
	}
	if !j.located(l) {
		return unknown("its sandbox could not be identified, so it lasts until DEL or the next boot")
	}
	if why, unread := j.view.Unread[id]; unread {
		return blind(fmt.Sprintf("namespace %d could not be read: %s", id, why))
	}
	if v, doubted := j.onAGuess(l); doubted {
		return v
	}
	s, exists := j.view.sandbox(id)
	seenThere := l.Evidence.Stamped || l.Origin != Allocated
	if seenThere && !j.hidingPlacesIn(s).couldHide(l) {
		return dead(whatEnded(l))
	}
	if !exists {
		return dead(fmt.Sprintf("namespace %d is gone", id))
	}
	if j.anotherContainers(s, l.Owner) {
		return dead(fmt.Sprintf("namespace %d now belongs to another container", id))
	}
	if seenThere {
		return unknown("a VM or a user-space stack in namespace %d may have its address", id).because(hiddenHere)
	}
	return unknown("namespace %d shows neither its address nor a stamp", id)
}

// onAGuess doubts the end of a sandbox that was only taken for a record's because it had the address.
func (j *Judge) onAGuess(l Lease) (v Verdict, doubted bool) {
	if l.Origin != Imported {
		return v, false
	}
	if !l.Evidence.Stamped && j.otherNetworkUses(l) {
		return unknown(forAnotherNetwork), true
	}
	// Only a bridge tells this network's links from another's, so the true owner may be hidden elsewhere.
	w := j.pool.Wiring
	linksLookAlike := w.Plugin != "" && w.Bridge == ""
	s, _ := j.view.sandbox(l.Evidence.NSID)
	hiddenElsewhere := j.hiding.couldHide(l) && !j.hidingPlacesIn(s).couldHide(l)
	return unknown(inAHidingPlace).because(hiddenNear), linksLookAlike && hiddenElsewhere
}

func whatEnded(l Lease) string {
	if l.Evidence.Stamped {
		return "no live namespace bears its stamp"
	}
	return "its address is no longer live"
}

// anotherContainers reports whether the sandbox has inherited its nsid. Two
// containers can share a sandbox, but not an interface in it.
func (j *Judge) anotherContainers(s Sandbox, o Owner) bool {
	attachments := j.view.attachments(s)
	if slices.ContainsFunc(attachments, func(other Owner) bool { return other.ContainerID == o.ContainerID }) {
		return false
	}
	return slices.ContainsFunc(attachments, func(other Owner) bool { return other.IfName == o.IfName })
}

// onAnotherNodes judges a lease whose sandbox this node has no id for.
func (j *Judge) onAnotherNodes(l Lease) Verdict {
	const made = "it was recorded from another network namespace or boot"
	if !j.view.silent(l.Evidence.Node) {
		return blind(made + ", which may still be in use").because(elsewhere)
	}
	if j.pathMayLeadToIt(l) {
		return blind(made + ", and its path still leads to a namespace").because(elsewhere)
	}
	if mayBeThisNode := l.Evidence.Node.Netns == j.view.Node.Netns; mayBeThisNode && j.hiding.couldHide(l) {
		return blind(made + ", and " + inAHidingPlace).because(elsewhere)
	}
	if foundByAPass := l.Origin != Allocated; foundByAPass && len(j.view.Neighbours()) > 0 {
		return blind(made + ", and a sandbox of another node that uses this folder could be its owner").because(elsewhere)
	}
	return j.presumed(made + ", which has been silent since").because(elsewhere)
}

// pathMayLeadToIt reports whether the lease's path opens to a namespace that cannot be told from its own.
func (j *Judge) pathMayLeadToIt(l Lease) bool {
	ev := l.Evidence
	id, leads := j.view.Paths[ev.Path]
	if !leads {
		return false
	}
	if cookie := j.view.Cookies[ev.Path]; cookie != 0 && ev.Cookie != 0 {
		return cookie == ev.Cookie
	}
	_, listed := j.view.sandbox(id)
	_, unread := j.view.Unread[id]
	stampWouldShow := ev.Stamped && listed && !unread
	return !stampWouldShow
}

// onRecordAlone judges a lease that host-local made and that no pass has seen in use.
func (j *Judge) onRecordAlone(l Lease) Verdict {
	if j.view.Blind != "" {
		return blind(j.view.Blind)
	}
	if !j.view.Local {
		return unknown("the data directory is not local, so another machine's sandbox could be its owner")
	}
	if len(j.view.Neighbours()) > 0 {
		return unknown("a sandbox of another node that uses this folder could be its owner")
	}
	beforeBoot := l.Since.Before(j.view.BootTime)
	if j.pool.LiveCheck == CheckOff {
		if beforeBoot {
			return j.presumed("its record is older than this boot, and liveCheck is off")
		}
		return unknown("host-local leased it in this boot, and liveCheck is off")
	}
	// A search by path can miss a sandbox, so it only bears out what the record's age says.
	if !j.seesLink || j.pool.Wiring.traceless() && !beforeBoot {
		return unknown("no sandbox shows it, but this network's sandboxes can be out of sight")
	}
	if !beforeBoot && j.view.Now.Sub(l.Since) < startTime {
		return unknown("host-local leased it in this boot, and no sandbox shows it yet")
	}
	if j.hiding.couldHide(l) {
		return unknown(inAHidingPlace).because(hiddenNear)
	}
	if j.otherNetworkUses(l) {
		return unknown(forAnotherNetwork)
	}
	if beforeBoot && j.view.soleUser() {
		return dead("its record is older than this boot, and no sandbox shows it")
	}
	return j.presumed("it is known from a record alone, and no sandbox shows it")
}

// otherNetworkUses reports whether a sandbox shows one of the lease's addresses
// under another network's stamp. That does not rule out that it has it for this one.
func (j *Judge) otherNetworkUses(l Lease) bool {
	return slices.ContainsFunc(l.Addrs, func(addr netip.Addr) bool {
		return slices.ContainsFunc(j.holders[addr], func(h Holder) bool {
			return h.Applied && h.Owner.Known() && h.Network != j.network && !j.onlyOnOthersLinks(h, addr)
		})
	})
}

// onlyOnOthersLinks reports whether each link that shows the address is known
// to be another network's: by its bridge or, where none is guessed, by its stamp.
func (j *Judge) onlyOnOthersLinks(h Holder, addr netip.Addr) bool {
	s, _ := j.view.sandbox(h.NSID)
	links := only(s.Links, func(l Link) bool { return slices.Contains(l.Addrs, addr) })
	return len(links) > 0 && !slices.ContainsFunc(links, func(l Link) bool {
		stampedForIt := j.pool.LiveCheck == CheckNetwork && l.Name == h.Owner.IfName
		return !stampedForIt && !j.onAnotherBridge(l.Port)
	})
}

func (j *Judge) presumed(reason string) Verdict {
	if j.pool.Reclaim == ReclaimProven {
		return unknown("%s", reason)
	}
	return Verdict{State: Unknown, Reason: "presumed dead: " + reason, Presumed: true}
}

func (v Verdict) because(d doubt) Verdict {
	v.doubt = d
	return v
}

func dead(reason string) Verdict  { return Verdict{State: Dead, Reason: reason} }
func blind(reason string) Verdict { return Verdict{State: Unknown, Reason: reason, Blind: true} }

func unknown(format string, args ...any) Verdict {
	return Verdict{State: Unknown, Reason: fmt.Sprintf(format, args...)}
}

// hidden reports whether only a hiding place keeps the lease from being dead or presumed.
func (v Verdict) hidden() bool { return v.doubt == hiddenHere || v.doubt == hiddenNear }
