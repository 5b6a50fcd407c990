package ipam

import (
	"fmt"
	"strings"
	"testing"
)

func TestPlanTiesLeasesToSandboxes(t *testing.T) {
	var (
		hostLocals = imported(alice, ".2").recorded()
		theirs     = added(alice, ".2", 1).madeBy(nextDoor).recorded()
		restarted  = given{added(alice, ".2", 1).madeBy(Node{"stand-in", here.Netns}).byOldRelease().recorded(), standInBoot}
		onBridge   = func(id NSID, bridge string) namespace { return netns(id).link("eth0", ".2", port(bridge)) }
	)
	const untied = "alice .2 imported"
	testLedgers(t, []planTest{
		{"one sandbox has the address", given{hostLocals, barePod(4, ".2")}, untied + " in 4"},
		{"it has both addresses", given{imported(alice, ".2 ::2").recorded(), barePod(4, ".2 ::2")}, "alice .2 ::2 imported in 4"},
		{"it is stamped already", given{hostLocals, runningPod(4, alice, ".2")}, untied + " in 4 stamped"},
		{"for another network, or another container", given{hostLocals, barePod(4, ".2").stampOf("other", alice, "10.9.0.2").stamp(bob, "10.9.0.3")}, untied + " in 4"},
		{"a stamp alone ties nothing", given{hostLocals, netns(4).stamp(alice, ".2")}, untied},
		{"a reservation is never tied", given{imported(script, ".2").recorded(), barePod(4, ".2")}, "vip .2 imported reserved"},
		{"the view is blind", given{hostLocals, barePod(4, ".2"), blindView}, untied},

		{"two sandboxes have the address", given{hostLocals, barePod(4, ".2"), barePod(5, ".2")}, untied},
		{"and one of them is stamped for it", given{hostLocals, runningPod(4, alice, ".2"), barePod(5, ".2"), barePod(6, ".2")}, untied + " in 4 stamped"},
		{"networks share the subnet", given{hostLocals, checkNetwork, barePod(4, ".2")}, untied},
		{"but its owner calls from there", given{hostLocals, checkNetwork, barePod(4, ".2").checks(alice)}, untied + " in 4 pinned"},
		{"another container calls from there", given{hostLocals, checkNetwork, barePod(4, ".2").checks(bob)}, untied},
		{"its owner calls from elsewhere", given{hostLocals, checkNetwork, barePod(4, ".2"), netns(5).adds(alice)}, untied},
		{"the sandbox is on another network's bridge", given{hostLocals, onBridge(4, "br1")}, untied},
		{"it is on no bridge", given{hostLocals, onBridge(4, "")}, untied + " in 4"},
		{"the config names no bridge", given{hostLocals, mainPlugin(""), onBridge(4, "br1")}, untied + " in 4"},

		{"the sandbox on record is gone", given{imported(alice, ".2").seenIn(1).recorded(), barePod(4, ".2")}, untied + " in 4"},
		{"the sandbox on record may hide the address", given{imported(alice, ".2").seenIn(1).recorded(), vmPod(1), barePod(4, ".2")}, untied + " in 1"},
		{"its own sandbox keeps what is on record", given{added(alice, ".2", 1).pinned(42).recorded(), barePod(1, ".2")}, "alice .2 allocated in 1 stamped pinned"},
		{"another node's pod is in sight", given{restarted, netns(4).with(".2").stamp(alice, ".2")}, "alice .2 allocated in 1 elsewhere stamped"},
		{"a pod here bears the stamp of another namespace's ADD", given{theirs, runningPod(4, alice, ".2")}, "alice .2 allocated in 1 elsewhere stamped"},
		{"the ADD ran here, under another boot id", given{restarted, runningPod(4, alice, ".2")}, "alice .2 allocated in 4 stamped"},
		{"another node had only found the stamp", given{adopted(alice, ".2", 1).madeBy(nextDoor).recorded(), runningPod(4, alice, ".2")}, "alice .2 adopted in 4 stamped"},
		{"host-local's pod has no link to the node", given{hostLocals, netns(4).with(".2")}, untied + " in 4"},
		{"such a pod's sandbox on record is gone", given{imported(alice, ".2").seenIn(1).recorded(), netns(4).with(".2")}, untied + " in 4"},
		{"it may be a VM's address that a stranger has too", given{hostLocals, netns(4).with(".2"), vmPod(5)}, untied},
		{"even on a link to the node", given{hostLocals, onBridge(4, ""), vmPod(5)}, untied},
		{"but not on the network's bridge", given{hostLocals, barePod(4, ".2"), vmPod(5)}, untied + " in 4"},
		{"a pod with no link may be another node's", given{hostLocals, netns(4).with(".2"), calls(nextDoor)}, untied},
		{"a silent node had only guessed", given{imported(alice, ".2").seenIn(1).unstamped().madeBy(nextDoor).recorded(), barePod(4, ".2")}, untied + " in 4"},
		{"it had stamped its guess", given{imported(alice, ".2").seenIn(1).stamped().madeBy(nextDoor).recorded(), barePod(4, ".2")}, untied + " in 1 elsewhere stamped"},
		{"a node that still calls keeps its lease", given{adopted(alice, ".2", 1).madeBy(nextDoor).recorded(), runningPod(4, alice, ".2"), calls(here, nextDoor)}, "alice .2 adopted in 1 elsewhere stamped"},
	})
}

func TestPlanLearnsThePathFromTheCaller(t *testing.T) {
	pod := added(alice, ".2", 1)
	testLedgers(t, []planTest{
		{"its owner calls", given{pod.recorded(), runningPod(1, alice, ".2").checks(alice)}, "alice .2 allocated in 1 stamped pinned"},
		{"another container calls", given{pod.recorded(), runningPod(1, alice, ".2").checks(bob)}, "alice .2 allocated in 1 stamped"},
		{"its owner calls from a new sandbox", given{pod.recorded(), runningPod(1, alice, ".2"), netns(2).adds(alice)}, "alice .2 allocated in 1 stamped"},
		{"the nsid is another node's", given{pod.madeBy(nextDoor).recorded(), netns(1).adds(alice)}, "alice .2 allocated in 1 elsewhere stamped"},
	})
}

func TestPlanFillsInWhereTheBootIDCameFrom(t *testing.T) {
	old := added(alice, ".2", NoNSID).byOldRelease()
	tests := []struct {
		name  string
		given given
		want  bool
	}{
		{"a pass in the same boot", given{old}, true},
		{"whose boot id is a stand-in", given{old, standInBoot}, false},
		{"a pass in another boot", given{old.madeBy(lastBoot).byOldRelease()}, false},
	}
	for _, tt := range tests {
		if got := tt.given.scene().plan(t).Leases[0].Evidence.LocalBoot; got != tt.want {
			t.Errorf("%s: got %v", tt.name, got)
		}
	}
}

func TestPlanCallsThisNodeByItsOwnName(t *testing.T) {
	// A gc with a fresh /proc has seen the pod, under the kernel's boot id.
	s := given{added(alice, ".2", 1).madeBy(lastBoot).recorded(), runningPod(1, alice, ".2"), standInBoot}.scene()
	if ev := s.plan(t).Leases[0].Evidence; ev.Node != here || ev.LocalBoot {
		t.Errorf("got %+v", ev)
	}
}

func TestPlanMendsRecords(t *testing.T) {
	pod := given{added(alice, ".2 ::2", 1), runningPod(1, alice, ".2 ::2")}
	testChanges(t, []planTest{
		{"a script deleted them", pod, "write-record alice .2 ::2"},
		{"it deleted one", given{pod, record(alice, ".2")}, "write-record alice ::2"},
		{"a power cut emptied one", given{pod, record(alice, ".2"), record(nobody, "::2")}, "write-record alice ::2"},
		{"an ownerless lease has an empty one", given{adopted(nobody, ".2", 1).recorded(), barePod(1, ".2")}, ""},
		{"a reservation has lost its own", given{reserved(script, ".2")}, "write-record vip .2"},
		{"a VM may have the address", given{added(alice, ".2", 1), vmPod(1)}, "write-record alice .2"},
		{"nothing shows the lease, so host-local may have had its DEL", given{added(alice, ".2", 1).madeBy(nextDoor)}, ""},
		{"another's record is not overwritten in the dark", given{reserved(script, ".2"), record(bob, ".2"), blindView}, ""},
	})
}

func TestPlanAsksForStamps(t *testing.T) {
	hostLocals := given{record(alice, ".2"), barePod(1, ".2")}
	tests := []planTest{
		{"host-local's pod", hostLocals, "pods alice .2 in 1"},
		{"with one of its addresses hidden", given{record(alice, ".2 ::2"), barePod(1, "::2")}, "pods alice .2 ::2 in 1"},
		{"not while the hidden one has no owner", given{adopted(nobody, ".2", 1).recorded(), record(alice, "::2"), barePod(1, "::2")}, ""},
		{"an ownerless one that is in sight is no reason", given{adopted(nobody, ".3", 1).recorded(), record(alice, "::2"), barePod(1, "::2").link("net1", ".3", cni0)}, "pods alice ::2 in 1"},
		{"another sandbox hides an ownerless one", given{hostLocals, adopted(nobody, ".3", 2).recorded(), vmPod(2)}, "pods alice .2 in 1"},
		{"an old record takes its link's name", given{record(via(alice, ""), ".2"), barePod(1, "10.9.0.2").link("net1", ".2", cni0)}, "pods alice/net1 .2 in 1"},
		{"unless it has no link", given{record(via(alice, ""), ".2"), netns(1).with(".2")}, ""},
		{"a pod that has wiped its stamp", given{added(alice, ".2", 1).pinned(42).recorded(), barePod(1, ".2"), pinLeadsTo(1, 42)}, "pods alice .2 in 1"},
		{"a stranger that has inherited the nsid and the address", given{added(alice, ".2", 1).pinned(42).recorded(), barePod(1, ".2")}, ""},
		{"a pod that is stamped", given{record(alice, ".2"), runningPod(1, alice, ".2")}, ""},
		{"no owner is known", given{barePod(1, ".2")}, ""},
		{"the address is hidden, so the nsid may be another pod's", given{added(alice, ".2", 1).recorded(), vmPod(1)}, ""},
		{"the address is stamped for the network's old name", given{added(alice, ".2", 1).recorded(), barePod(1, ".2").stampOf("old", alice, ".2")}, ""},
		{"a pod carries a reservation", given{reserved(script, ".2").seenIn(1).recorded(), barePod(1, ".2")}, ""},
		{"the nsid is another node's", given{added(alice, ".2", 1).madeBy(nextDoor).recorded(), netns(1).with(".2")}, ""},
		{"liveCheck is off", given{hostLocals, checkOff}, ""},
		{"an ownerless address may be behind another of its links", given{record(alice, ".2"), barePod(1, ".2").link("net1", "", cni0), adopted(nobody, ".3", 1)}, "pods alice .2 in 1"},
	}
	testPlans(t, tests, func(p Plan) string {
		var entries []string
		for _, u := range p.Unstamped {
			entries = append(entries, fmt.Sprintf("%s %s %s in %d", u.Entry.Network, nameOf(u.Entry.Owner), spell(u.Entry.Addrs), u.Sandbox.NSID))
		}
		return strings.Join(entries, "; ")
	})
}

func TestRunsOnNode(t *testing.T) {
	pod := added(alice, ".2", 1)
	tests := []struct {
		name  string
		given given
		want  bool
	}{
		{"a pod with a lease is linked to it", given{pod, barePod(1, ".2")}, true},
		{"by a link that shows no address", given{pod, vmPod(1)}, true},
		{"there are no leases", given{barePod(1, ".2")}, false},
		{"the pod is in sight, and linked elsewhere", given{pod, netns(1).with(".2")}, false},
		{"the lease is another node's", given{pod.madeBy(nextDoor), barePod(1, ".2")}, false},
		{"the view is blind", given{pod, barePod(1, ".2"), blindView}, false},
	}
	for _, tt := range tests {
		if s := tt.given.scene(); s.judge().RunsOnNode(s.leases) != tt.want {
			t.Errorf("%s: got %v", tt.name, !tt.want)
		}
	}
}
