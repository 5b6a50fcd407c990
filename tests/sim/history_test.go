package sim_test

import (
	"math/bits"
	"slices"

	"pgregory.net/rapid"

	"github.com/host-ledger/host-ledger/ipam"
)

// A history is a fleet's setup and what then happens to it. Any history can be
// run: an event that finds nothing to act on does nothing.
type history struct {
	Setup  setup
	Events []event
}

// A setup has two nodes and two networks. The nodes share the data directory.
type setup struct {
	Plugin      string
	Size        int // of each pool
	DualStack   bool
	LiveCheck   ipam.LiveCheck
	Reclaim     ipam.Reclaim
	OneSubnet   bool // for both networks
	TwoMachines bool // the data directory is on a network filesystem
	StandIns    bool // the nodes bind a file over the boot id
	SharedPins  bool // the nodes see each other's /run/netns

	SecondNode, SecondNetwork, HostLocal bool // whether they take part
	policies
}

// An action is a kind of event.
type action string

const (
	startPod     action = "start a pod"
	startNamed   action = "start a container under a name that a person chose"
	reserve      action = "reserve with no namespace"
	reserveBrief action = "reserve with a throwaway namespace"
	attach       action = "attach a second interface"
	repeatAdd    action = "repeat an ADD"
	restart      action = "restart a container under its old ID"
	intrude      action = "ADD another container to a taken interface"
	stop         action = "DEL and destroy"
	detach       action = "DEL and keep the sandbox"
	vanish       action = "destroy with no DEL"
	check        action = "CHECK"
	collect      action = "gc"
	collectBlind action = "gc with a fresh /proc and no paths"
	collectStray action = "gc from another network namespace"
	cniGC        action = "CNI GC"
	hide         action = "move addresses into a VM"
	plug         action = "plug a sandbox into another bridge"
	forge        action = "forge a stamp"
	resume       action = "resume a call"
	kill         action = "kill a call"
	abandon      action = "give up on a call, which runs on"
	wipe         action = "lose the data directory"
	loseLedger   action = "lose the ledger"
	loseRecords  action = "lose the records"
	backUp       action = "copy the data directory"
	restore      action = "put the copy back"
	reboot       action = "reboot"
	recreate     action = "recreate the node's container"
	stepClock    action = "step the clock"
	wait         action = "let two minutes pass"
)

// An event is an action with its details. Each action reads those that it needs.
type event struct {
	Action    action
	Node      int
	Network   int
	Target    int  // which attachment or call, counted back from the latest
	Variant   int  // its meaning is the action's
	Request   int  // which address to ask for, if not zero
	HostLocal bool // the call goes to host-local
	Steps     int  // after which the call stops until it is resumed, if not zero
}

// actions lists each as often as it should happen. The simplest come first, since shrinking moves that way.
var actions = slices.Concat(
	slices.Repeat([]action{startPod}, 14),
	slices.Repeat([]action{collect, vanish, stop, resume}, 4),
	slices.Repeat([]action{hide, wait, attach, restart, wipe, restore, forge}, 2),
	[]action{
		startNamed, reserve, reserveBrief, repeatAdd, intrude, detach, check, collectBlind, collectStray, cniGC,
		plug, kill, abandon, loseLedger, loseRecords, backUp, backUp, reboot, recreate, stepClock,
	},
)

var bit = rapid.Bool()

// uniform draws a number below n, bit by bit, since rapid's own favour the small ones.
func uniform(t *rapid.T, n int) int {
	drawn := 0
	for range bits.Len(uint(n - 1)) {
		if drawn *= 2; bit.Draw(t, "") {
			drawn++
		}
	}
	return drawn % n
}

func oneIn(t *rapid.T, n int) bool { return uniform(t, n) == n-1 }

func oneOf[T any](t *rapid.T, choices ...T) T { return choices[uniform(t, len(choices))] }

var setups = rapid.Custom(func(t *rapid.T) setup {
	s := setup{
		Plugin:    oneOf(t, "bridge", "bridge", "ptp", "macvlan"),
		Size:      oneOf(t, 2, 1, 3, 4),
		DualStack: oneIn(t, 4),
		LiveCheck: oneOf(t, append(slices.Repeat([]ipam.LiveCheck{ipam.CheckNode}, 6), ipam.CheckNetwork, ipam.CheckOff)...),
		Reclaim:   oneOf(t, ipam.ReclaimPresumed, ipam.ReclaimPresumed, ipam.ReclaimPresumed, ipam.ReclaimProven),
		OneSubnet: oneIn(t, 2), TwoMachines: oneIn(t, 8), StandIns: oneIn(t, 4), SharedPins: oneIn(t, 4),
		SecondNode: oneIn(t, 4), SecondNetwork: oneIn(t, 4), HostLocal: oneIn(t, 2),
	}
	if oneIn(t, 4) {
		s.policies = policies{
			Sticky: oneIn(t, 2), ReuseDelay: oneIn(t, 2), RequestOnly: oneIn(t, 4), Dedicated: oneIn(t, 4),
			NoGateway: oneIn(t, 4), Probe: oneIn(t, 2), Neighbour: oneIn(t, 2),
		}
	}
	return s
})

var events = rapid.Custom(func(t *rapid.T) event {
	e := event{
		Action: oneOf(t, actions...), Node: uniform(t, 2), Network: uniform(t, 2),
		Target: uniform(t, 4), Variant: uniform(t, 8), HostLocal: oneIn(t, 4),
	}
	if oneIn(t, 8) {
		e.Request = 1 + uniform(t, 4)
	}
	if oneIn(t, 4) {
		e.Steps = 1 + uniform(t, 8)
	}
	return e
})

// histories have about 25 events. A slice of rapid's has about five.
var histories = rapid.Custom(func(t *rapid.T) history {
	parts := rapid.SliceOfN(rapid.SliceOf(events), 5, 5)
	return history{setups.Draw(t, "setup"), slices.Concat(parts.Draw(t, "events")...)}
})
