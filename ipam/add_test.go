package ipam

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// Every ADD here is alice's, for the sandbox with this nsid and inode.
const (
	newNSID  NSID   = 8
	newInode uint64 = 88
)

// newPod is that sandbox as the bridge plugin hands it over.
var newPod = vmPod(newNSID).adds(alice)

// wanting makes the ADD request addresses.
func wanting(addrs string) setting { return func(s *scene) { s.wanted = ips(addrs) } }

// roundRobinAt says where each set's round-robin stopped.
func roundRobinAt(addrs string) setting { return func(s *scene) { s.cursors = ips(addrs) } }

// oddFiles have the names of records, and are none.
func oddFiles(addrs string) setting { return func(s *scene) { s.odd = ips(addrs) } }

// othersHold gives each address to a running pod.
func othersHold(addrs string) (pods given) {
	for i, a := range ips(addrs) {
		o, id := Owner{fmt.Sprintf("%064x", i), "eth0"}, NSID(20+i)
		pods = append(pods, added(o, a.String(), id).recorded(), runningPod(id, o, a.String()))
	}
	return pods
}

// add is the ADD as it begins. With no caller in the scene, it is for a reservation.
func (s *scene) add() Add {
	a := Add{Network: "pods", Pool: s.pool, Lease: reserved(alice, "").since(time.Time{}).Lease, Wanted: s.wanted}
	if c := s.view.Caller; c != nil {
		a.Lease = added(alice, "", c.NSID).since(time.Time{}).unstamped().inode(newInode).Lease
		own, _ := s.view.sandbox(c.NSID)
		for _, st := range own.Stamps {
			if st.Owner == alice && st.Network == a.Network {
				a.Stamped = st.Addrs
			}
		}
	}
	a.Lease.Pod = s.pod
	return a
}

// ledger is what the ADD finds under the lock.
func (s *scene) ledger() Ledger {
	l := Ledger{Now: rightNow, Cursors: s.cursors, Latest: s.latest, Past: s.past()}
	l.OnNode = func(a netip.Addr) NodeUse { return s.onNode[a] }
	l.Leased = func(a netip.Addr) bool {
		return slices.ContainsFunc(s.leases, func(l Lease) bool { return l.Holds(a) })
	}
	l.Recorded = func(a netip.Addr) bool {
		return slices.Contains(s.odd, a) || slices.ContainsFunc(s.records, func(r Record) bool { return r.Addr == a })
	}
	for _, lease := range s.leases {
		if lease.Owner == alice {
			l.Held = lease
		}
	}
	return l
}

// looked runs the pass, and returns the ledger that it leaves.
func (s *scene) looked(t *testing.T) Ledger {
	s.leases, s.records = carryOut(s.plan(t).Changes, s.leases, s.records)
	l := s.ledger()
	l.Judge, l.Leases = s.judge(), s.leases
	return l
}

// settle goes round the loop while nothing changes, until the ADD takes or
// refuses. It looks at least once, and returns the time spent waiting.
func (s *scene) settle(t *testing.T, a Add) (d Decision, waited time.Duration) {
	a = a.Decide(s.ledger()).Next
	for d = a.Decide(s.looked(t)); d.Step == Wait; d = d.Next.Decide(s.looked(t)) {
		if waited += d.Pause; d.Pause <= 0 || d.Next.Decide(s.ledger()).Step != Look {
			t.Fatalf("it waits %v, or does not look again afterwards", d.Pause)
		}
	}
	return d, waited
}

func granted(d Decision) (list []netip.Addr) {
	for _, g := range d.Grants {
		list = append(list, g.Addr)
	}
	return list
}

// decisionOf spells a decision: "take .2 ::2, keeping ::2, after release bob .2 (presumed)".
func decisionOf(d Decision) string {
	switch d.Step {
	case Look:
		return "look"
	case Refuse:
		return "refuse: " + string(d.Refusal.Cause)
	case Take:
		text := "take " + spell(granted(d))
		if kept := only(granted(d), notAmong(d.Fresh)); len(kept) > 0 {
			text += ", keeping " + spell(kept)
		}
		if len(d.Ended) > 0 {
			text += ", after " + changesOf(d.Ended)
		}
		return text
	}
	return fmt.Sprint("step ", d.Step)
}

type addTest struct {
	name  string
	given given
	want  string
}

func TestAddLooksOnlyWhenItMust(t *testing.T) {
	own := added(alice, ".4", newNSID).recorded()
	tests := []addTest{
		{"an empty pool", given{newPod}, "take .2"},
		{"round-robin goes on", given{newPod, dualStack, roundRobinAt(".3 ::5")}, "take .4 ::6"},
		{"leased addresses are passed over", given{newPod, othersHold(".2 .3")}, "take .4"},
		{"an address is requested", given{newPod, wanting(".5")}, "take .5"},
		{"a script reserves one", nil, "take .2"},

		{"the ADD is repeated", given{own, vmPod(newNSID).stamp(alice, ".4").adds(alice)}, "look"},
		{"the pool is full", given{newPod, othersHold(".2 .3 .4 .5 .6")}, "look"},
		{"the requested address is leased", given{newPod, wanting(".2"), othersHold(".2")}, "look"},
		{"the pick has a record that the ledger lacks", given{newPod, record(bob, ".2")}, "look"},
		{"the attachment has a lease for another sandbox", given{newPod, added(alice, ".4", 1).recorded()}, "look"},
		{"its stamp has an address that the ledger lacks", given{vmPod(newNSID).stamp(alice, ".4").adds(alice)}, "look"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			s := tt.given.scene()
			l := s.ledger()
			if got := decisionOf(s.add().Decide(l)); got != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
			if l.Behind = true; s.add().Decide(l).Step != Look {
				t.Error("it trusts a ledger that is behind")
			}
		})
	}
}

func testAdds(t *testing.T, tests []addTest) {
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			s := tt.given.scene()
			if d, _ := s.settle(t, s.add()); decisionOf(d) != tt.want {
				t.Errorf("\n got %q\nwant %q", decisionOf(d), tt.want)
			}
		})
	}
}

func TestAddAfterLooking(t *testing.T) {
	stampedWith := func(addrs string) namespace { return vmPod(newNSID).stamp(alice, addrs).adds(alice) }
	testAdds(t, []addTest{
		{"a full pool has a dead lease", given{newPod, othersHold(".2 .3 .5 .6"), added(bob, ".4", 1).recorded()}, "take .4"},
		{"the node has the next address", given{newPod, onTheNode(".2")}, "take .3"},
		{"another network's pod has it", given{newPod, barePod(1, ".2").stampOf("other", bob, ".2")}, "take .3"},
		{"which is allowed to", given{newPod, checkNetwork, barePod(1, ".2").stampOf("other", bob, ".2")}, "take .2"},
		{"an odd file has its record's name", given{newPod, oddFiles(".2")}, "take .3"},
		{"a lease has lost its record", given{newPod, added(bob, ".2", NoNSID)}, "take .3"},

		{"the container restarted in a new sandbox", given{newPod, added(alice, ".4", 1).recorded()}, "take .4"},
		{"its old sandbox still runs", given{newPod, added(alice, ".4", 1).recorded(), runningPod(1, alice, ".4")}, "refuse: duplicate"},
		{"and it requests that address", given{newPod, wanting(".4"), added(alice, ".4", 1).recorded(), runningPod(1, alice, ".4")}, "refuse: unavailable"},
		{"a script reserves twice", given{reserved(alice, ".4").recorded()}, "refuse: duplicate"},

		{"the ADD is repeated after a loss", given{stampedWith(".4")}, "take .4, keeping .4"},
		{"on a pod that uses its address", given{runningPod(newNSID, alice, ".4").adds(alice), netns(1).stamp(bob, ".4")}, "take .4, keeping .4"},
		{"which another pod has as well", given{runningPod(newNSID, alice, ".4").adds(alice), barePod(1, ".4").stampOf("other", bob, ".4")}, "refuse: unavailable"},
		{"a killed ADD had stamped another pod's address", given{stampedWith(".4"), runningPod(1, bob, ".4")}, "take .2"},
		{"a racer has stamped the address that may be in the VM", given{stampedWith(".4"), netns(1).stampOf("other", bob, ".4")}, "refuse: unavailable"},
		{"its stamped address has been excluded since", given{stampedWith(".4"), excluding(".4", ".4")}, "take .2"},
	})
}

func TestAddPresumesAsALastResort(t *testing.T) {
	var (
		leaked    = func(o Owner, addrs string, age time.Duration) fact { return record(o, addrs).at(rightNow.Add(-age)) }
		twoLeaked = given{newPod, leaked(bob, ".2", time.Minute), leaked(carol, ".3", time.Hour)}
		oldNodes  = added(alice, ".4", 1).madeBy(nextDoor).recorded()
		allOfIPv4 = othersHold(".3 .4 .5 .6")
	)
	testAdds(t, []addTest{
		{"a free address comes first", twoLeaked, "take .4"},
		{"a script on the node presumes too", given{allOfIPv4, leaked(bob, ".2", time.Hour), calls(here), fromGC}, "take .2, after release bob .2 (presumed)"},
		{"but not one that may run anywhere", given{allOfIPv4, leaked(bob, ".2", time.Hour), fromGC}, "refuse: full"},
		{"not even under the lease's own ID", given{leaked(alice, ".2", time.Hour), fromGC}, "refuse: duplicate"},
		{"a full pool gives up its oldest", given{twoLeaked, othersHold(".4 .5 .6")}, "take .3, after release carol .3 (presumed)"},
		{"wherever that lies", given{newPod, leaked(bob, ".2", time.Hour), leaked(carol, ".3", time.Minute), othersHold(".4 .5 .6")}, "take .2, after release bob .2 (presumed)"},
		{"behind live pods too", given{newPod, othersHold(".2 .3 .4 .5"), leaked(bob, ".6", time.Minute)}, "take .6, after release bob .6 (presumed)"},
		{"a requested address is taken over", given{twoLeaked, wanting(".2")}, "take .2, after release bob .2 (presumed)"},
		{"a request is not met with another address", given{twoLeaked, wanting(".4"), othersHold(".4")}, "refuse: unavailable"},
		{"the attachment's own lease is, in a pool with room", given{newPod, oldNodes}, "take .4, after release alice .4 (presumed)"},
		{"unless its node is still calling", given{newPod, oldNodes, calls(here, nextDoor)}, "refuse: duplicate"},

		{"only the full set's address is taken", given{newPod, dualStack, leaked(bob, ".2 ::2", time.Hour), allOfIPv4}, "take .2 ::3, after release bob .2 (presumed)"},
		{"both sets are full", given{newPod, dualStack, leaked(bob, ".2 ::2", time.Hour), othersHold(".3 .4 .5 .6 ::3 ::4 ::5 ::6")},
			"take .2 ::2, after release bob .2 (presumed), release bob ::2 (presumed)"},
		{"nothing ends if the second set refuses", given{newPod, dualStack, leaked(bob, ".2", time.Hour), othersHold(".3 .4 .5 .6 ::2 ::3 ::4 ::5 ::6")}, "refuse: full"},
		{"one of a lease's two addresses is enough", given{newPod, leaked(bob, ".2 .3", time.Hour), othersHold(".4 .5 .6")}, "take .2, after release bob .2 (presumed)"},
		{"a lease in another set is no help", given{newPod, dualStack, leaked(carol, "::2", time.Hour), leaked(bob, ".2", time.Minute), allOfIPv4}, "take .2 ::3, after release bob .2 (presumed)"},
		{"nor is an excluded one", given{twoLeaked, excluding(".3", ".6")}, "take .2, after release bob .2 (presumed)"},
		{"nor one that the node has", given{twoLeaked, onTheNode(".3"), othersHold(".4 .5 .6")}, "take .2, after release bob .2 (presumed)"},

		{"the config asks for proof", given{twoLeaked, othersHold(".4 .5 .6"), proofOnly}, "refuse: full"},
		{"a VM may have the address", given{twoLeaked, othersHold(".4 .5 .6"), vmPod(1)}, "refuse: full"},
		{"a reservation is never taken", given{newPod, leaked(script, ".2", time.Hour), allOfIPv4}, "refuse: full"},
	})
}

func TestAddStoresItsLease(t *testing.T) {
	stampedWith := func(addrs string) namespace { return vmPod(newNSID).stamp(alice, addrs).adds(alice) }
	tests := []addTest{
		{"a new pod", given{newPod, dualStack}, "alice .2 ::2 allocated in 8"},
		{"a reservation", nil, "alice .2 allocated reserved"},
		{"an address of an old range may still be on the interface", given{added(alice, "10.9.0.2", newNSID).recorded(), stampedWith("10.9.0.2")}, "alice .2 10.9.0.2 allocated in 8"},
		{"a claim that is granted is a claim no more", given{stampedWith(".4 10.9.0.2")}, "alice .4 10.9.0.2 allocated in 8 claiming 10.9.0.2"},
		{"nothing is kept of a lease that is taken over", given{newPod, added(alice, "10.9.0.2", 1).madeBy(nextDoor).recorded()}, "alice .2 allocated in 8"},
		{"a reservation stays one when its ADD is repeated", given{reserved(alice, ".4").seenIn(newNSID).recorded(), stampedWith(".4")}, "alice .4 allocated reserved in 8"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			s := tt.given.scene()
			d, _ := s.settle(t, s.add())
			if got := ledgerOf([]Lease{d.Lease}); got != tt.want || d.Lease.Since != rightNow {
				t.Errorf("got %q since %v, want %q", got, d.Lease.Since, tt.want)
			}
		})
	}
}

func TestSameSandbox(t *testing.T) {
	var (
		pod        = Add{Lease: added(alice, "", newNSID).inode(newInode).Lease}
		stampedPod = Add{Lease: pod.Lease, Stamped: ips(".4")}
		noNSID     = Add{Lease: added(alice, "", NoNSID).inode(newInode).Lease}
		noSandbox  = Add{Lease: added(alice, "", NoNSID).Lease}
	)
	tests := []struct {
		name string
		add  Add
		held stored
		want bool
	}{
		{"the ADD is repeated", pod, added(alice, ".4", newNSID).inode(newInode), true},
		{"a pass found the sandbox by its nsid", pod, adopted(alice, ".4", newNSID), true},
		{"liveCheck off knows it by its inode", noNSID, added(alice, ".4", NoNSID).inode(newInode), true},
		{"a new sandbox", pod, added(alice, ".4", 1).inode(11), false},
		{"a new sandbox, with liveCheck off", noNSID, added(alice, ".4", NoNSID).inode(11), false},
		{"neither ADD could open a sandbox", noSandbox, added(alice, ".4", NoNSID), false},
		{"another node's nsid", pod, added(alice, ".4", newNSID).inode(11).madeBy(nextDoor), false},
		{"another boot's inode", pod, added(alice, ".4", newNSID).inode(newInode).madeBy(lastBoot), false},
		{"an old record that names no interface", pod, imported(via(alice, ""), ".4").seenIn(newNSID), false},
		{"a record of what the stamp has", stampedPod, imported(alice, ".4"), true},
		{"a record of more than that", stampedPod, imported(alice, ".4 ::4"), false},
		{"a reservation whose namespace bears its stamp", stampedPod, reserved(alice, ".4").seenIn(newNSID), true},
		{"a reservation whose nsid and inode were reused", pod, reserved(alice, ".4").seenIn(newNSID).inode(newInode), false},
	}
	for _, tt := range tests {
		if got := tt.add.sameSandbox(tt.held.Lease); got != tt.want {
			t.Errorf("%s: got %v", tt.name, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	const (
		atOnce      = 0
		forTheDying = 100 * time.Millisecond
		forARacer   = time.Second
		forAMark    = 2 * time.Second
	)
	var (
		wantsTwo = given{newPod, wanting(".2")}
		vip      = reserved(script, ".2").recorded()
	)
	tests := []struct {
		name   string
		given  given
		waits  time.Duration
		detail string
	}{
		{"a pool full of pods", given{newPod, othersHold(".2 .3 .4 .5 .6")}, forTheDying, "leases: 5 alive, 0 unknown"},
		{"a pool full of reservations", given{newPod, reserved(script, ".2 .3 .4 .5 .6").recorded()}, atOnce, "leases: 0 alive, 1 unknown"},
		{"a pool that others share", given{newPod, vip, othersHold(".3 .4"), onTheNode(".1 .5 .6 10.9.0.1")}, forTheDying,
			"leases: 2 alive, 1 unknown; in use by the node or another network: 2"},
		{"only the full set is counted", given{newPod, dualStack, othersHold(".2 ::2 ::3 ::4 ::5 ::6")}, forTheDying, "leases: 5 alive, 0 unknown"},
		{"a burst's unmarked link may be hiding a leaked record", given{newPod, record(bob, ".2"), othersHold(".3 .4 .5 .6"), vmPod(1)}, forAMark, "leases: 4 alive, 1 unknown"},
		{"or has inherited a dead lease's nsid", given{wantsTwo, added(bob, ".2", 1).recorded(), vmPod(1)}, forAMark,
			`held by "bob", unknown: a VM or a user-space stack in namespace 1 may have its address`},

		{"a pod has the requested address", given{wantsTwo, added(bob, ".2", 1).ofPod("shop/web").recorded(), runningPod(1, bob, ".2")}, forTheDying,
			`held by "bob" of pod "shop/web", alive: namespace 1 bears its stamp`},
		{"a script has", given{wantsTwo, vip, othersHold(".3")}, atOnce, `held by "vip", unknown: it is a plain reservation, with no sandbox`},
		{"it is excluded as well", given{wantsTwo, vip, excluding(".2", ".2")}, atOnce, "ipam.exclude covers it"},
		{"the node has", given{wantsTwo, onTheNode(".2")}, atOnce, "in use by one of the node's own interfaces"},
		{"another network has", given{wantsTwo, netns(1).stampOf("other", bob, ".2")}, forTheDying, `in use by "bob" of network other`},
		{"an odd file has its name", given{wantsTwo, oddFiles(".2")}, atOnce, "a file that is no record has its name"},
		{"a racer has stamped a repeated ADD's address", given{vmPod(newNSID).stamp(alice, ".2").adds(alice), added(alice, ".2", newNSID).recorded(), netns(1).stampOf("other", bob, ".2")}, forARacer,
			`held by "alice", alive: namespace 8 bears its stamp`},
		{"the attachment's old sandbox runs", given{newPod, othersHold(".2"), added(alice, ".4", 1).recorded(), runningPod(1, alice, ".4")}, forTheDying,
			`held by "alice", alive: namespace 1 bears its stamp`},
		{"with an address that has been excluded since", given{newPod, excluding(".4", ".4"), added(alice, ".4", 1).recorded(), runningPod(1, alice, ".4")}, forTheDying,
			`held by "alice", alive: namespace 1 bears its stamp`},
	}
	short := strings.NewReplacer(alice.String(), "alice", bob.String(), "bob", script.String(), "vip")
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			s := tt.given.scene()
			d, waited := s.settle(t, s.add())
			if d.Step != Refuse {
				t.Fatalf("got %s", decisionOf(d))
			}
			if got := short.Replace(d.Refusal.Detail); got != tt.detail || waited != tt.waits {
				t.Errorf("\n got after %v: %s\nwant after %v: %s", waited, got, tt.waits, tt.detail)
			}
		})
	}
}

// host-local moves the cursors of the sets before the one that refuses.
func TestARefusalCarriesTheEarlierGrants(t *testing.T) {
	s := given{newPod, dualStack, othersHold("::2 ::3 ::4 ::5 ::6")}.scene()
	if d, _ := s.settle(t, s.add()); d.Refusal.Set != 1 || !reflect.DeepEqual(granted(d), ips(".2")) {
		t.Errorf("set %d refuses after %v", d.Refusal.Set, granted(d))
	}
}

// The pass releases the dead lease before the ADD decides again.
func TestARestartedContainerDoesNotMoveRoundRobin(t *testing.T) {
	s := given{newPod, added(alice, ".4", 1).recorded()}.scene()
	if d, _ := s.settle(t, s.add()); !d.Grants[0].Again {
		t.Errorf("got %+v", d.Grants)
	}
}
