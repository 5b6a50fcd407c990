package ipam

import (
	"strings"
	"testing"
	"time"
)

// An outcome is a verdict's state, with the unknown ones told apart.
type outcome string

const (
	isAlive    outcome = "alive"
	isDead     outcome = "dead"
	isUnknown  outcome = "unknown"
	isUnseen   outcome = "unknown and blind"
	isPresumed outcome = "unknown and presumed"
)

func outcomeOf(v Verdict) outcome {
	o := outcome(v.State)
	if v.Blind {
		o += " and blind"
	}
	if v.Presumed {
		o += " and presumed"
	}
	return o
}

type verdictTest struct {
	name   string
	lease  stored
	given  given
	want   outcome
	reason string // a part of it
}

func testVerdicts(t *testing.T, tests []verdictTest) {
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			v := given{tt.lease, tt.given}.scene().judge().Verdict(tt.lease.Lease)
			if outcomeOf(v) != tt.want || !strings.Contains(v.Reason, tt.reason) {
				t.Errorf("got %s: %s\nwant %s: %s", outcomeOf(v), v.Reason, tt.want, tt.reason)
			}
		})
	}
}

func TestVerdictOnOwnNodesLease(t *testing.T) {
	pod := added(alice, ".2", 1)
	testVerdicts(t, []verdictTest{
		{"the pod runs", pod, given{runningPod(1, alice, ".2")}, isAlive, "namespace 1 bears its stamp"},
		{"its address is not applied yet", pod, given{netns(1).stamp(alice, ".2")}, isAlive, "bears its stamp"},
		{"its address went into a VM", pod, given{vmPod(1).stamp(alice, ".2")}, isAlive, "bears its stamp"},
		{"the pod has garbled its stamp", pod, given{barePod(1, ".2")}, isAlive, "10.0.0.2 is live in namespace 1"},
		{"only its second address shows", added(alice, ".2 ::2", 1), given{barePod(1, "::2")}, isAlive, "fd00::2 is live"},
		{"the network was renamed", pod, given{barePod(1, ".2").stampOf("old", alice, ".2")}, isAlive, "is live in namespace 1"},
		{"the node has its address too", pod, given{onTheNode(".2"), runningPod(1, alice, ".2")}, isAlive, "bears its stamp"},
		{"the stamp is wiped, the address hidden, the path good", pod.pinned(42), given{vmPod(1), pinLeadsTo(1, 42)}, isAlive, pin + " is still"},
		{"a stamp is a better reason than a path", pod.pinned(42), given{runningPod(1, alice, ".2"), pinLeadsTo(1, 42)}, isAlive, "bears its stamp"},

		{"the sandbox went with no DEL", pod, nil, isDead, "no live namespace bears its stamp"},
		{"a VM elsewhere does not keep it", pod, given{vmPod(2)}, isDead, "bears its stamp"},
		{"its nsid went to an empty namespace", pod, given{netns(1)}, isDead, "bears its stamp"},
		{"its nsid and address went to another pod", pod, given{runningPod(1, bob, ".2")}, isDead, "bears its stamp"},
		{"or to another network's", pod, given{barePod(1, ".2").stampOf("other", bob, ".2")}, isDead, "bears its stamp"},
		{"its stamp now has other addresses", pod, given{runningPod(1, alice, ".3")}, isDead, "bears its stamp"},
		{"its container has the address in another network", pod, given{barePod(2, ".2").stampOf("other", alice, ".2")}, isDead, "bears its stamp"},
		{"another network's stamp alone", pod, given{netns(1).stampOf("other", alice, ".2")}, isDead, "bears its stamp"},
		{"some other sandbox has its address", pod, given{barePod(2, ".2")}, isDead, "bears its stamp"},
		{"the node has its address", pod, given{onTheNode(".2")}, isDead, "bears its stamp"},
		{"its path leads to a new namespace", pod.pinned(42), given{netns(1), pinLeadsTo(1, 43)}, isDead, "bears its stamp"},
		{"a kernel with no cookies cannot tell its path", pod.pinned(0), given{netns(1), pinLeadsTo(1, 0)}, isDead, "bears its stamp"},
		{"its DEL left a mark in place of the entry", pod.pinned(42), given{vmPod(1).mark(alice), pinLeadsTo(1, 42)}, isDead, "bears its stamp"},

		{"the stamp is wiped and the address hidden", pod, given{vmPod(1)}, isUnknown, "a VM or a user-space stack in namespace 1"},
		{"its sandbox cannot be read", pod, given{netns(1).unreadable()}, isUnseen, "namespace 1 could not be read: permission denied"},
		{"another sandbox cannot be read", pod, given{netns(2).unreadable()}, isDead, "bears its stamp"},
		{"the view is blind", pod, given{blindView}, isUnseen, "CAP_NET_ADMIN"},
		{"gc runs in the wrong namespace", pod.madeBy(nextDoor), given{calls(nextDoor), fromGC}, isUnseen, "runs in another network namespace"},
		{"liveCheck is off", pod, given{checkOff}, isUnknown, "liveCheck is off"},
		{"an earlier release recorded only the boot", added(alice, ".2", NoNSID).madeBy(Node{Boot: here.Boot}), given{checkOff}, isUnknown, "liveCheck is off"},
		{"the sandbox had gone when its ADD ran", added(alice, ".2", NoNSID), nil, isUnknown, "could not be identified"},
		{"one that was never identified shows its address", added(alice, ".2", NoNSID), given{barePod(4, ".2")}, isAlive, "live in namespace 4"},
	})
}

func TestVerdictOnUnstampedLease(t *testing.T) {
	pod, found := added(alice, ".2", 1).unstamped(), adopted(nobody, ".2", 1)
	ptpVM := func(id NSID) namespace { return netns(id).link("eth0", "", Port{Veth: true}) }
	testVerdicts(t, []verdictTest{
		{"the pod runs", pod, given{barePod(1, ".2")}, isAlive, "is live"},
		{"its address is not applied yet", pod, given{netns(1)}, isUnknown, "neither its address nor a stamp"},
		{"its address may be in a VM", pod, given{vmPod(1)}, isUnknown, "neither its address nor a stamp"},
		{"its nsid is gone", pod, nil, isDead, "namespace 1 is gone"},
		{"its nsid bears another container's stamp", pod, given{runningPod(1, bob, ".3")}, isDead, "belongs to another container"},
		{"its nsid is that of this ADD", pod, given{netns(1).adds(bob)}, isDead, "belongs to another container"},
		{"another container shares its sandbox", pod, given{vmPod(1).stamp(via(bob, "net1"), ".3")}, isUnknown, "neither"},
		{"its container is stamped there for another network", pod, given{netns(1).stampOf("other", via(alice, "net1"), "10.9.0.3").mark(bob)}, isUnknown, "neither"},

		{"an adopted pod runs", found, given{barePod(1, ".2")}, isAlive, "is live"},
		{"gVisor has taken its address since", found, given{vmPod(1)}, isUnknown, "a VM or a user-space stack"},
		{"its link is gone", found, given{netns(1)}, isDead, "its address is no longer live"},
		{"its sandbox is gone, and another has the address", found, given{barePod(2, ".2")}, isDead, "no longer live"},
		{"host-local's pod was seen, and is gone", imported(alice, ".2").seenIn(1), given{vmPod(2)}, isDead, "no longer live"},
		{"another network has taken it for one of its own", imported(alice, ".2").seenIn(1), given{barePod(1, ".2").stampOf("other", bob, ".2")}, isUnknown, "for another network"},
		{"its own stamp would be there beside that", imported(alice, ".2").seenIn(1).stamped(), given{barePod(1, ".2").stampOf("other", bob, ".2")}, isDead, "bears its stamp"},
		{"an ownerless address is left to that network", found, given{barePod(1, ".2").stampOf("other", bob, ".2")}, isDead, "no longer live"},
		{"on ptp that may have been another network's pod", imported(alice, ".2").seenIn(1), given{mainPlugin("ptp"), ptpVM(2)}, isUnknown, "shows no address"},
		{"but nothing could hide the true one", imported(alice, ".2").seenIn(1), given{mainPlugin("ptp")}, isDead, "no longer live"},
		{"its own sandbox could", imported(alice, ".2").seenIn(1), given{mainPlugin("ptp"), ptpVM(1)}, isUnknown, "a VM or a user-space stack"},
		{"no main plugin is known", imported(alice, ".2").seenIn(1), given{mainPlugin(""), vmPod(2)}, isDead, "no longer live"},
		{"an ADD's sandbox is no guess", added(alice, ".2", 1), given{mainPlugin("ptp"), ptpVM(2)}, isDead, "bears its stamp"},
		{"it was seen in the wrong one of two sandboxes", imported(alice, ".2").seenIn(1), given{barePod(2, ".2")}, isAlive, "live in namespace 2"},
	})
}

func TestVerdictOnAnotherNodesLease(t *testing.T) {
	var (
		rebooted = added(alice, ".2", 1).madeBy(lastBoot)
		theirs   = added(alice, ".2", 1).madeBy(nextDoor)
		silent   = calls(nextDoor)
		inTurns  = calls(nextDoor, here, nextDoor)
	)
	testVerdicts(t, []verdictTest{
		{"the machine has rebooted", rebooted, nil, isDead, "before the last boot"},
		{"a blind view can tell that", rebooted, given{blindView}, isDead, "before the last boot"},
		{"so can liveCheck off", rebooted, given{checkOff}, isDead, "before the last boot"},
		{"a new pod has its address", rebooted, given{barePod(1, ".2")}, isDead, "before the last boot"},
		{"a new namespace has its path and its cookie", rebooted.pinned(42), given{netns(1), pinLeadsTo(1, 42)}, isDead, "before the last boot"},
		{"the folder may be another machine's too", rebooted, given{onNFS}, isPresumed, "silent since"},
		{"and that machine is calling", rebooted, given{onNFS, calls(here, lastBoot)}, isUnseen, "may still be in use"},
		{"this boot id is a stand-in", rebooted.madeBy(Node{"boot-1", 6}), given{standInBoot}, isPresumed, "silent since"},
		{"an earlier release did not say where its boot id came from", rebooted.byOldRelease(), nil, isPresumed, "silent since"},
		{"gc has a fresh /proc in a system container", added(alice, ".2", 1).madeBy(container), given{calls(container), fromGC, checkOff}, isUnseen, "runs in another network namespace"},

		{"the node was recreated", theirs, given{silent}, isPresumed, "presumed dead: "},
		{"a silent process had only found its stamp", adopted(alice, ".2", 1).madeBy(container), nil, isPresumed, "silent since"},
		{"which may be on a neighbour", adopted(alice, ".2", 1).madeBy(container), given{inTurns}, isUnseen, "another node that uses this folder"},
		{"a silent node's own pod is on none", theirs.madeBy(container), given{inTurns}, isPresumed, "silent since"},
		{"with liveCheck off too", theirs, given{silent, checkOff}, isPresumed, "silent since"},
		{"the old node left no trace of its calls", theirs, nil, isPresumed, "silent since"},
		{"its nsid means another namespace here", theirs, given{silent, runningPod(1, bob, ".3")}, isPresumed, "silent since"},
		{"a VM here is not another namespace's", theirs, given{silent, vmPod(4)}, isPresumed, "silent since"},
		{"but may be this one's, under an earlier stand-in", theirs.madeBy(lastBoot).byOldRelease(), given{vmPod(4)}, isUnseen, "could be its owner"},
		{"the config asks for proof", theirs, given{silent, proofOnly}, isUnknown, "silent since"},
		{"two nodes call in turns", theirs, given{inTurns}, isUnseen, "may still be in use"},
		{"gc cannot tell silence where no node has called", theirs, given{fromGC}, isUnseen, "may still be in use"},
		{"its pod outlived the node, stamped", theirs, given{silent, netns(4).stamp(alice, ".2")}, isAlive, "namespace 4 bears its stamp"},
		{"its pod outlived the node, unstamped", theirs.unstamped(), given{silent, netns(4).with(".2")}, isAlive, "live in namespace 4"},

		{"its path opens to the same namespace", theirs.pinned(42), given{silent, netns(4), pinLeadsTo(4, 42)}, isAlive, "is still the namespace"},
		{"that too, under another stand-in boot id", theirs.madeBy(container).pinned(42), given{netns(4), pinLeadsTo(4, 42)}, isUnseen, "path still leads"},
		{"its path opens to a new namespace", theirs.unstamped().pinned(42), given{silent, netns(4), pinLeadsTo(4, 43)}, isPresumed, "silent since"},
		{"its path leads nowhere", theirs.pinned(42), given{silent}, isPresumed, "silent since"},
		{"its path cannot be opened", theirs.pinned(42), given{silent, pinLeadsTo(NoNSID, 0)}, isUnseen, "path still leads"},
		{"its path has a namespace that cannot be read", theirs.pinned(0), given{silent, netns(4).unreadable(), pinLeadsTo(4, 43)}, isUnseen, "path still leads"},
		{"with no cookie, a missing stamp tells a new namespace", theirs.pinned(0), given{silent, netns(4), pinLeadsTo(4, 43)}, isPresumed, "silent since"},
		{"with no cookie and no stamp, nothing does", theirs.unstamped().pinned(0), given{silent, netns(4), pinLeadsTo(4, 43)}, isUnseen, "path still leads"},
	})
}

func TestVerdictOnRecordAlone(t *testing.T) {
	recent, old := imported(alice, ".2"), imported(alice, ".2").since(beforeBoot)
	testVerdicts(t, []verdictTest{
		{"host-local's pod runs", old, given{barePod(9, ".2")}, isAlive, "live in namespace 9"},
		{"the record is from before the boot", old, given{barePod(1, ".3")}, isDead, "older than this boot"},
		{"so is an empty one", imported(nobody, ".2").since(beforeBoot), nil, isDead, "older than this boot"},
		{"the boot was seconds ago", recent.since(rightNow.Add(-20 * time.Second)), given{setting(func(s *scene) { s.view.BootTime = rightNow.Add(-10 * time.Second) })}, isDead, "older than this boot"},
		{"its address is stamped for another", old, given{runningPod(1, bob, ".2")}, isDead, "older than this boot"},
		{"its address is the node's", old, given{onTheNode(".2")}, isDead, "older than this boot"},
		{"the clock was stepped under a VM pod", old, given{vmPod(1)}, isUnknown, "a sandbox that shows no address"},
		{"an earlier node may have made it", old, given{calls(nextDoor)}, isPresumed, "record alone"},
		{"a neighbour may have", old, given{calls(here, nextDoor)}, isUnknown, "another node"},
		{"another machine may have", old, given{onNFS}, isUnknown, "not local"},
		{"the view is blind", old, given{blindView}, isUnseen, "CAP_NET_ADMIN"},
		{"SR-IOV pods are out of sight", old, given{mainPlugin("sriov")}, isUnknown, "out of sight"},
		{"a search finds no macvlan pod for it", old, given{mainPlugin("macvlan"), seesPins}, isDead, "older than this boot"},
		{"nor for one of this boot", recent, given{mainPlugin("macvlan"), seesPins}, isPresumed, "record alone"},
		{"the search has missed a macvlan pod", old, given{mainPlugin("macvlan"), seesPins, missesAPod}, isUnknown, "shows no address"},
		{"a search finds no ipvlan pod for it", old, given{mainPlugin("ipvlan"), seesPins}, isDead, "older than this boot"},
		{"but could miss one of this boot", recent, given{mainPlugin("ipvlan"), seesPins}, isUnknown, "out of sight"},
		{"a pod has its address for another network", old, given{barePod(1, ".2").stampOf("other", bob, ".2")}, isUnknown, "for another network"},
		{"on an interface that does not lead to the node", old, given{netns(1).with(".2").stampOf("other", bob, ".2")}, isUnknown, "for another network"},
		{"but on another bridge", old, given{netns(1).link("eth0", ".2", Port{Veth: true, Bridge: "cni1"}).link("net1", ".3", cni0).stampOf("other", bob, ".2")}, isDead, "older than this boot"},
		{"the networks share the subnet by design", old, given{checkNetwork, barePod(1, ".2").stampOf("other", bob, ".2")}, isDead, "older than this boot"},
		{"and the pod has it on a second link", old, given{checkNetwork, barePod(1, ".2").link("net1", ".2", cni0).stampOf("other", bob, ".2")}, isUnknown, "for another network"},
		{"another network's stamp only names it", old, given{netns(1).stampOf("other", bob, ".2")}, isDead, "older than this boot"},
		{"liveCheck is off, and it is from before the boot", old, given{checkOff}, isPresumed, "liveCheck is off"},
		{"liveCheck is off, and it is of this boot", recent, given{checkOff}, isUnknown, "liveCheck is off"},

		{"host-local leaked it in this boot", recent, nil, isPresumed, "record alone"},
		{"a minute ago", recent.since(rightNow.Add(-time.Minute)), nil, isPresumed, "record alone"},
		{"its pod may still be starting", recent.since(rightNow.Add(-59 * time.Second)), nil, isUnknown, "no sandbox shows it yet"},
		{"the clock was stepped back", recent.since(rightNow.Add(time.Hour)), nil, isUnknown, "no sandbox shows it yet"},
		{"it may be a VM pod's", recent, given{vmPod(1)}, isUnknown, "a sandbox that shows no address"},
		{"the config asks for proof", recent, given{proofOnly}, isUnknown, "record alone"},
	})
}

func TestVerdictOnReservation(t *testing.T) {
	testVerdicts(t, []verdictTest{
		{"a script made it", reserved(script, ".2"), nil, isUnknown, "plain reservation"},
		{"under a runtime's ID", reserved(alice, ".2"), nil, isUnknown, "plain reservation"},
		{"no view could show more", reserved(script, ".2"), given{blindView}, isUnknown, "plain reservation"},
		{"its throwaway namespace is gone", reserved(script, ".2").seenIn(1), nil, isUnknown, "plain reservation"},
		{"the machine has rebooted", reserved(script, ".2").madeBy(lastBoot), nil, isUnknown, "plain reservation"},
		{"a pod carries its address", reserved(script, ".2"), given{barePod(1, ".2")}, isAlive, "is live"},
		{"host-local made it before the boot", imported(script, ".2").since(beforeBoot), nil, isUnknown, "taken for a reservation"},
		{"a blind view might miss its sandbox", imported(script, ".2"), given{blindView}, isUnseen, "taken for a reservation"},
	})
}

func TestVerdictOnLeaseWithoutKind(t *testing.T) {
	agents := added(script, ".2", 1).byOldRelease()
	testVerdicts(t, []verdictTest{
		{"a runtime's ID", added(alice, ".2", 1).byOldRelease(), nil, isDead, "bears its stamp"},
		{"an agent's name", agents, nil, isUnknown, "plain reservation"},
		{"it names a pod", agents.ofPod("shop/web"), nil, isDead, "bears its stamp"},
		{"libcni has cached it", agents, given{inCache(script, "")}, isDead, "bears its stamp"},
		{"it was adopted", adopted(script, ".2", 1).byOldRelease(), nil, isDead, "bears its stamp"},
		{"its sandbox has its interface", agents, given{vmPod(1)}, isUnknown, "a VM or a user-space stack"},
		{"its sandbox has only another interface", agents, given{netns(1).link("net1", "", cni0)}, isUnknown, "plain reservation"},
		{"another node's nsid says nothing of an interface", agents.madeBy(nextDoor), given{vmPod(1)}, isUnknown, "plain reservation"},
		{"a pod once carried a reservation's address", imported(script, ".2").seenIn(1).withoutKind(), given{barePod(1, ".3")}, isUnknown, "taken for a reservation"},
	})
}

func (l stored) withoutKind() stored {
	l.OfSandbox, l.Reserved = false, false
	return l
}

func TestTheBestWitnessIsNamed(t *testing.T) {
	pod := added(alice, ".2", 2)
	testVerdicts(t, []verdictTest{
		{"its own sandbox, before an earlier copy", pod, given{runningPod(1, alice, ".2"), vmPod(2).stamp(alice, ".2")}, isAlive, "namespace 2"},
		{"its own sandbox, before a later copy", pod, given{vmPod(2).stamp(alice, ".2"), runningPod(3, alice, ".2")}, isAlive, "namespace 2"},
		{"an interface, before a stamp alone", imported(alice, ".2"), given{netns(1).stamp(alice, ".2"), barePod(2, ".2")}, isAlive, "namespace 2"},
		{"the first of equals", imported(alice, ".2"), given{barePod(1, ".2"), barePod(2, ".2")}, isAlive, "namespace 1"},
	})
}
