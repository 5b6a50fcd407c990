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

// WithHome adds the one call that a release without a roster leaves a trace of:
// that of the last node to run a pass.
func (r Roster) WithHome(home Node, at time.Time) Roster {
	if home.Netns == 0 || home == r.latest().Node {
		return r
	}
	p, _ := r.find(home)
	r, _ = r.called(home, p.LocalBoot, at)
	return r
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

// Others returns the other nodes whose kernel may still run.
func (v *View) Others() Roster {
	return only(v.Nodes, func(p Presence) bool { return p.Node != v.Node && !v.kernelGone(p.Node, p.LocalBoot) })
}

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
