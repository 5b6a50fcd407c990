package ipam

import (
	"slices"
	"time"
)

// A Presence is the calls that one node has made on a network.
type Presence struct {
	Node      Node
	LocalBoot bool // [View.LocalBoot] held for it
	// First and Last number the turns in which it made its first and its
	// latest call. A turn ends when another node calls.
	First, Last uint64
	At          time.Time // of the latest call that was committed
}

// A Roster is the nodes that have used a network's folder, the latest caller last.
type Roster []Presence

// maxRoster bounds the roster. A node that drops out counts as silent.
const maxRoster = 32

func (r Roster) called(node Node, localBoot bool, at time.Time) (after Roster, newTurn bool) {
	p, known := r.find(node)
	if latest := r.latest(); latest.Node != node {
		p.Last, newTurn = latest.Last+1, true
	}
	if !known {
		p.First = p.Last
	}
	p.Node, p.LocalBoot, p.At = node, localBoot, at
	after = append(only(r, func(other Presence) bool { return other.Node != node }), p)
	return after[max(0, len(after)-maxRoster):], newTurn
}

// Has reports whether the node has made a call.
func (r Roster) Has(node Node) bool {
	_, known := r.find(node)
	return known
}

// find returns a presence with no turns for a node that has made no call.
func (r Roster) find(node Node) (Presence, bool) {
	if i := slices.IndexFunc(r, func(p Presence) bool { return p.Node == node }); i >= 0 {
		return r[i], true
	}
	return Presence{}, false
}

func (r Roster) latest() Presence {
	if len(r) == 0 {
		return Presence{}
	}
	return r[len(r)-1]
}

// kernelGone reports whether the kernel that a node ran on has ended. Another
// boot id proves that only if neither is a stand-in, and if no two kernels can
// have the data directory at once.
func (v *View) kernelGone(node Node, localBoot bool) bool {
	return localBoot && v.LocalBoot && node.Boot != v.Node.Boot
}

// isHere reports whether whatever still runs on a node is in this view. Under a
// stand-in boot id, that holds for a process with a fresh /proc too: if it had
// this namespace's number and this local folder, it ran here or in an earlier boot.
func (v *View) isHere(node Node, localBoot bool) bool {
	standIn := v.Local && !v.LocalBoot
	alias := standIn && localBoot && node.Netns == v.Node.Netns
	return alias || node == v.Node
}

// Others returns the other nodes that may still run. One that had this
// namespace's number and this local folder is this one, or ran in an earlier boot.
func (v *View) Others() Roster {
	return only(v.Nodes, func(p Presence) bool {
		hereOrGone := p.Node == v.Node || v.Local && p.Node.Netns == v.Node.Netns
		return !hereOrGone && !v.kernelGone(p.Node, p.LocalBoot)
	})
}

// soleUser reports whether no other node's sandbox can have a record in the folder.
func (v *View) soleUser() bool { return v.Local && len(v.Others()) == 0 }

// Neighbours returns the other nodes that have called since this one first did.
// They are no predecessors of it: they share the folder.
func (v *View) Neighbours() Roster {
	return only(v.Others(), func(p Presence) bool { return !v.silent(p.Node) })
}

// silent reports whether a node has made no call since this one made its first.
// To a process that is no node, none is.
func (v *View) silent(node Node) bool {
	theirs, _ := v.Nodes.find(node)
	mine, _ := v.Nodes.find(v.Node)
	return theirs.Last < mine.First
}

const wandered = "this process runs in another network namespace than the node's plugin calls"

// wandered reports whether the view is that of a process which is no node,
// such as a gc in the wrong network namespace. Where the ledger knows of no
// node that may still run, there is nothing to tell that by.
func (v *View) wandered() bool { return !v.Nodes.Has(v.Node) && len(v.Others()) > 0 }

// Among places the view among the nodes that a ledger knows, and counts its
// call if it is a node's. Only an ADD for a sandbox makes a new node. It
// reports whether the call began a turn: until that is stored, the others take
// this node for silent.
func (v *View) Among(nodes Roster, addsSandbox bool) (newTurn bool) {
	if v.Nodes = nodes; addsSandbox || nodes.Has(v.Node) {
		running := Roster(only(nodes, func(p Presence) bool { return !v.kernelGone(p.Node, p.LocalBoot) }))
		v.Nodes, newTurn = running.called(v.Node, v.LocalBoot, v.Now)
	}
	if v.wandered() {
		v.Blind = wandered
	}
	return newTurn
}

// Calls is what a ledger knows of who has called.
type Calls struct {
	Nodes Roster
	// Home is the node that called last, or just the boot of the last pass
	// while no node is known. Earlier releases keep no roster, and move this alone.
	Home     Node
	LastPass time.Time // zero until the first
}

// Roster returns Nodes with the one call that an earlier release leaves a trace of.
func (c Calls) Roster() Roster {
	if c.Home.Netns == 0 || c.Home == c.Nodes.latest().Node {
		return c.Nodes
	}
	p, _ := c.Nodes.find(c.Home)
	nodes, _ := c.Nodes.called(c.Home, p.LocalBoot, c.LastPass)
	return nodes
}

// Overdue reports whether the ledger has yet to be reconciled from a node: it
// is new, or the node is, or the boot, or this release.
func (c Calls) Overdue(node Node, addsSandbox bool) bool {
	arrived := !c.Nodes.Has(node) && (addsSandbox || c.Home.Boot != node.Boot)
	return arrived || c.Unfamiliar(node)
}

// Unfamiliar reports whether the ledger is new, or only an earlier release has served the node.
func (c Calls) Unfamiliar(node Node) bool {
	return !c.Nodes.Has(node) && (c.LastPass.IsZero() || c.Home == node)
}

// With notes the call of a view that has been placed [View.Among] the roster, if it is a node's.
func (c Calls) With(v *View) Calls {
	if v.Nodes.Has(v.Node) {
		c.Nodes, c.Home = v.Nodes, v.Node
	}
	return c
}

// AfterPass notes a pass.
func (c Calls) AfterPass(v *View) Calls {
	if v.Blind == "" && c.Home.Boot != v.Node.Boot {
		c.Home = Node{Boot: v.Node.Boot}
	}
	c.LastPass = v.Now
	return c
}
