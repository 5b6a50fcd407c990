package ipam

import (
	"slices"
	"testing"
)

func nodesIn(r Roster) (nodes []Node) {
	for _, p := range r {
		nodes = append(nodes, p.Node)
	}
	return nodes
}

func TestOtherNodes(t *testing.T) {
	tests := []struct {
		name               string
		given              given
		others, neighbours []Node
		wandered           bool
	}{
		{name: "the first call ever"},
		{name: "a node on its own", given: given{calls(here, here)}},
		{name: "after a reboot", given: given{calls(lastBoot)}},
		{name: "an earlier release served the last boot", given: given{setting(func(s *scene) { s.view.Nodes = Calls{Home: lastBoot}.Roster() })}},
		{name: "the node's container was recreated", given: given{calls(nextDoor, nextDoor)}, others: []Node{nextDoor}},
		{name: "and has been calling since", given: given{calls(nextDoor, here, here)}, others: []Node{nextDoor}},
		{name: "the first node calls again", given: given{calls(nextDoor, here, nextDoor)}, others: []Node{nextDoor}, neighbours: []Node{nextDoor}},
		{name: "a second node has come", given: given{calls(here, nextDoor)}, others: []Node{nextDoor}, neighbours: []Node{nextDoor}},
		{name: "a predecessor and a neighbour", given: given{calls(container, here, nextDoor, here)}, others: []Node{container, nextDoor}, neighbours: []Node{nextDoor}},
		{name: "the other boot id is a stand-in", given: given{calls(container)}, others: []Node{container}},
		{name: "this boot id is a stand-in", given: given{calls(nextDoor), standInBoot}, others: []Node{nextDoor}},
		{name: "under a stand-in, a process with a fresh /proc is this node too", given: given{calls(lastBoot), standInBoot}},
		{name: "another machine shares the folder", given: given{calls(here, lastBoot), onNFS}, others: []Node{lastBoot}, neighbours: []Node{lastBoot}},
		{name: "gc on the node", given: given{calls(nextDoor, here), fromGC}, others: []Node{nextDoor}},
		{name: "gc before any call", given: given{fromGC}},
		{name: "gc is first after a reboot", given: given{calls(lastBoot), fromGC}},
		{name: "gc in the wrong namespace", given: given{calls(nextDoor), fromGC}, others: []Node{nextDoor}, neighbours: []Node{nextDoor}, wandered: true},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			v := tt.given.scene().view
			if got := nodesIn(v.Others()); !slices.Equal(got, tt.others) {
				t.Errorf("the others are %v, want %v", got, tt.others)
			}
			if got := nodesIn(v.Neighbours()); !slices.Equal(got, tt.neighbours) {
				t.Errorf("the neighbours are %v, want %v", got, tt.neighbours)
			}
			if (v.Blind != "") != tt.wandered {
				t.Errorf("the view is blind for %q", v.Blind)
			}
		})
	}
}

func presence(node Node, first, last uint64) Presence {
	return Presence{Node: node, LocalBoot: true, First: first, Last: last, At: anHourAgo}
}

func justNow(p Presence) Presence {
	p.At = rightNow
	return p
}

func TestAmongCountsTurns(t *testing.T) {
	tests := []struct {
		name        string
		before      Roster
		addsSandbox bool
		want        Roster
		newTurn     bool
	}{
		{"the first ADD", nil, true, Roster{justNow(presence(here, 1, 1))}, true},
		{"a DEL or a gc makes no node", nil, false, nil, false},
		{"the next call is in the same turn", Roster{presence(here, 1, 1)}, false, Roster{justNow(presence(here, 1, 1))}, false},
		{"a second node's first ADD", Roster{presence(nextDoor, 1, 1)}, true, Roster{presence(nextDoor, 1, 1), justNow(presence(here, 2, 2))}, true},
		{"a DEL after the other's turn", Roster{presence(here, 1, 1), presence(nextDoor, 2, 2)}, false, Roster{presence(nextDoor, 2, 2), justNow(presence(here, 1, 3))}, true},
		{"the last boot's node drops out", Roster{presence(lastBoot, 1, 1)}, true, Roster{justNow(presence(here, 1, 1))}, true},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			v, before := View{Node: here, LocalBoot: true, Now: rightNow}, slices.Clone(tt.before)
			if newTurn := v.Among(tt.before, tt.addsSandbox); newTurn != tt.newTurn || !slices.Equal(v.Nodes, tt.want) {
				t.Errorf("got %v and a new turn %v", v.Nodes, newTurn)
			}
			if !slices.Equal(tt.before, before) {
				t.Errorf("the ledger's roster was changed to %v", tt.before)
			}
		})
	}
}

func TestTheLongestSilentDropOutOfTheRoster(t *testing.T) {
	var recreated []Node
	for n := range uint64(maxRoster + 5) {
		recreated = append(recreated, Node{here.Boot, 100 + n})
	}
	v := given{calls(recreated...)}.scene().view
	if want := slices.Concat(recreated[6:], []Node{here}); !slices.Equal(nodesIn(v.Nodes), want) {
		t.Errorf("got %v, want %v", nodesIn(v.Nodes), want)
	}
	if !v.silent(recreated[0]) {
		t.Error("a node that dropped out is not silent")
	}
}

func TestRosterOfCalls(t *testing.T) {
	two := Roster{presence(nextDoor, 1, 1), presence(here, 2, 2)}
	tests := []struct {
		name   string
		before Roster
		home   Node
		want   Roster
	}{
		{"no pass has run", nil, Node{}, nil},
		{"the pass knew only the boot", two, Node{Boot: here.Boot}, two},
		{"the roster has that call", two, here, two},
		{"a ledger of an earlier release", nil, here, Roster{{Node: here, First: 1, Last: 1, At: rightNow}}},
		{"a node that was rolled back has called since", two, nextDoor, Roster{two[1], justNow(presence(nextDoor, 1, 3))}},
	}
	for _, tt := range tests {
		if got := (Calls{tt.before, tt.home, rightNow}).Roster(); !slices.Equal(got, tt.want) {
			t.Errorf("%s: got %v, want %v", tt.name, got, tt.want)
		}
	}
}

func TestWhenAPassIsOverdue(t *testing.T) {
	const never, forASandbox, always, unfamiliar = "never", "for a sandbox", "always", "always, as unfamiliar"
	after := func(node Node) Calls { return Calls{Roster{presence(node, 1, 1)}, node, anHourAgo} }
	tests := []struct {
		name  string
		calls Calls
		want  string
	}{
		{"a new ledger", Calls{}, unfamiliar},
		{"an earlier release has served this node", Calls{Home: here, LastPass: anHourAgo}, unfamiliar},
		{"this release has", after(here), never},
		{"so it has, and another node has called since", Calls{Roster{presence(here, 1, 1), presence(nextDoor, 2, 2)}, nextDoor, anHourAgo}, never},
		{"the machine has rebooted", after(lastBoot), always},
		{"only gc has run in this boot", Calls{Home: Node{Boot: here.Boot}, LastPass: anHourAgo}, forASandbox},
		{"only another node has called", after(nextDoor), forASandbox},
	}
	for _, tt := range tests {
		got := map[[3]bool]string{
			{false, false, false}: never, {true, false, false}: forASandbox, {true, true, false}: always, {true, true, true}: unfamiliar,
		}[[3]bool{tt.calls.Overdue(here, true), tt.calls.Overdue(here, false), tt.calls.Unfamiliar(here)}]
		if got != tt.want {
			t.Errorf("%s: got %q", tt.name, got)
		}
	}
}

func TestWhereAPassLeavesHome(t *testing.T) {
	tests := []struct {
		name         string
		given        given
		before, want Node
	}{
		{"a node's call", nil, lastBoot, here},
		{"gc, first after a reboot", given{fromGC}, lastBoot, Node{Boot: here.Boot}},
		{"a blind gc leaves the boot to the next pass", given{fromGC, blindView}, lastBoot, lastBoot},
		{"gc, where an earlier release has served a node", given{fromGC}, nextDoor, nextDoor},
	}
	for _, tt := range tests {
		v := &tt.given.scene().view
		if c := (Calls{Home: tt.before}).With(v).AfterPass(v); c.Home != tt.want || c.LastPass != rightNow || !slices.Equal(c.Nodes, v.Nodes) {
			t.Errorf("%s: got %+v", tt.name, c)
		}
	}
}
