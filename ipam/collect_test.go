package ipam

import (
	"testing"
	"time"
)

func TestPlanReleasesOnProof(t *testing.T) {
	testChanges(t, []planTest{
		{"the sandbox is gone", given{added(alice, ".2 ::2", 1).recorded()}, "release alice .2 ::2 (dead), remove-record alice .2 ::2"},
		{"and so is its record", given{added(alice, ".2", 1)}, "release alice .2 (dead)"},
		{"a presumed record stays", given{imported(alice, ".2").recorded()}, ""},
		{"so does a silent node's lease", given{added(alice, ".2", 1).madeBy(nextDoor).recorded()}, ""},
	})
}

func TestPlanSettlesDisputes(t *testing.T) {
	// host-local has served a DEL of alice's and an ADD of bob's.
	disputed := given{added(alice, ".2", 1), record(bob, ".2")}
	testChanges(t, []planTest{
		{"the new pod runs", given{disputed, barePod(2, ".2")}, "release alice .2 (superseded), import bob .2, observe bob .2"},
		{"the old sandbox lingers with its stamp", given{disputed, netns(1).stamp(alice, ".2")}, "release alice .2 (superseded), import bob .2"},
		{"the new pod is stamped", given{disputed, runningPod(2, bob, ".2")}, "release alice .2 (superseded), adopt bob .2"},
		{"the old pod runs after all", given{disputed, runningPod(1, alice, ".2")}, "write-record alice .2"},
		{"in a VM", given{disputed, vmPod(1).stamp(alice, ".2")}, "write-record alice .2"},
		{"unless the record is newer, and the link may be too", given{added(alice, ".2", 1), record(bob, ".2").at(rightNow), vmPod(1).stamp(alice, ".2")},
			"release alice .2 (superseded), import bob .2"},
		{"on a virtual function", given{disputed, netns(1).with(".2").stamp(alice, ".2")}, "write-record alice .2"},
		{"a blind view settles nothing", given{disputed, blindView}, ""},
		{"only the disputed address changes hands", given{reserved(script, ".2 ::2"), record(script, ".2"), record(bob, "::2")},
			"release vip ::2 (superseded), import bob ::2"},
		{"both do", given{reserved(script, ".2 ::2"), record(bob, ".2 ::2")},
			"release vip .2 (superseded), release vip ::2 (superseded), import bob .2 ::2"},
		{"an old record with no interface is no dispute", given{reserved(script, ".2"), record(via(script, ""), ".2")}, ""},
	})
}

func TestPlanDropsAYieldedPick(t *testing.T) {
	// The ledger was copied between alice's pick of .2 and her finding that bob has it.
	stale, moved, rival := added(alice, ".2", 1).pinned(9), given{runningPod(1, alice, ".3"), pinLeadsTo(1, 9)}, runningPod(2, bob, ".2")
	testLedgers(t, []planTest{
		{"each gets its own", given{stale.recorded(), moved, rival}, "bob .2 adopted in 2 stamped; alice .3 adopted in 1 stamped"},
		{"no other pod has it", given{stale.recorded(), moved}, "alice .2 .3 allocated in 1 stamped pinned"},
		{"the other stamp is hers too", given{stale.recorded(), moved, runningPod(2, alice, ".2")}, "alice .2 .3 allocated in 1 stamped pinned"},
		{"her stamp still names it", given{stale.recorded(), vmPod(1).stamp(alice, ".2"), rival}, "alice .2 allocated in 1 stamped pinned"},
		{"her stamp is gone", given{stale.recorded(), vmPod(1), rival}, "alice .2 allocated in 1 stamped pinned"},
		{"a pass wrote her stamp, and may have left it out", given{adopted(alice, ".2 .3", 1).recorded(), moved, rival}, "alice .2 .3 adopted in 1 stamped"},
		{"a reservation outlives its namespace, whose nsid a forger may have", given{reserved(script, ".2").seenIn(1).recorded(), netns(1).stamp(script, "10.9.0.3"), rival},
			"vip .2 allocated reserved in 1"},
		{"the nsid is another node's", given{stale.madeBy(nextDoor).recorded(), moved, rival}, "alice .2 allocated in 1 elsewhere stamped pinned"},
	})
}

func TestPlanDropsClaims(t *testing.T) {
	forger := adopted(alice, ".2 .3 .4", 1).claiming(".3 .4").recorded()
	const untouched = "alice .2 .3 .4 adopted in 1 stamped claiming .3 .4"
	testLedgers(t, []planTest{
		{"the stamp still claims them", given{forger, barePod(1, ".2").stamp(alice, ".2 .3 .4")}, untouched},
		{"it claims others now", given{forger, barePod(1, ".2").stamp(alice, ".2 .4 .5")}, "alice .2 .4 .5 adopted in 1 stamped claiming .4 .5"},
		{"one has been applied, and the stamp wiped", given{forger, barePod(1, ".2 .3")}, "alice .2 .3 adopted in 1 stamped claiming .3"},
		{"another pod's stamp keeps no claim", given{forger, runningPod(1, alice, ".2"), netns(2).stampOf("other", bob, ".3")}, "alice .2 adopted in 1 stamped"},
		{"what was not merely claimed stays", given{forger, vmPod(1).stamp(alice, ".3")}, "alice .2 .3 adopted in 1 stamped claiming .3"},
		{"the sandbox is gone", given{forger}, ""},
		{"the sandbox cannot be read", given{forger, netns(1).unreadable()}, untouched},
		{"the view is blind", given{forger, blindView}, untouched},
		{"liveCheck is off", given{forger, checkOff}, untouched},
		{"another node found the stamp", given{adopted(alice, ".2", 1).claiming(".2").madeBy(nextDoor).recorded()}, "alice .2 adopted in 1 elsewhere stamped claiming .2"},
	})
}

func TestPlanForCNIGC(t *testing.T) {
	listing := func(valid ...Owner) setting { return under(Policy{Unlisted: true, Valid: valid}) }
	unidentified := added(alice, ".2", NoNSID).recorded()
	const released = "release alice .2 (cni-gc), remove-record alice .2"
	testChanges(t, []planTest{
		{"an unknown lease is not listed", given{unidentified, listing(bob)}, released},
		{"it is listed", given{unidentified, listing(bob, via(alice, "net1"), alice)}, ""},
		{"only its container's other interface is", given{unidentified, listing(via(alice, "net1"))}, released},
		{"an old record is listed by its container", given{imported(via(alice, ""), ".2").recorded(), listing(alice)}, ""},
		{"a leaked record is not listed", given{imported(alice, ".2").recorded(), listing()}, released},
		{"a reservation is not listed", given{reserved(script, ".2").recorded(), listing()}, "release vip .2 (cni-gc), remove-record vip .2"},
		{"another runtime's pod runs", given{added(alice, ".2", 1).recorded(), runningPod(1, alice, ".2"), listing()}, ""},
		{"or may, in a VM", given{added(alice, ".2", 1).recorded(), vmPod(1), listing()}, ""},
		{"or on another node", given{added(alice, ".2", 1).madeBy(nextDoor).recorded(), listing()}, ""},
		{"the view is blind", given{added(alice, ".2", 1).recorded(), blindView, listing()}, ""},
		{"a dead lease goes though it is listed", given{added(alice, ".2", 1).recorded(), listing(alice)}, "release alice .2 (dead), remove-record alice .2"},
	})
}

func TestPlanEndsAnImportWithItsRecord(t *testing.T) {
	testChanges(t, []planTest{
		{"host-local has had the DEL", given{imported(alice, ".2")}, "release alice .2 (superseded)"},
		{"one of two records is gone", given{imported(script, ".2 ::2"), record(script, ".2")}, "release vip ::2 (superseded)"},
		{"a script may have deleted a VM pod's", given{imported(alice, ".2"), vmPod(1)}, ""},
		{"or that of a pod which has the address for two networks", given{imported(alice, ".2"), barePod(1, ".2").stampOf("other", alice, ".2")}, ""},
		{"a reservation is in no VM", given{imported(script, ".2"), vmPod(1)}, "release vip .2 (superseded)"},
		{"the view is blind", given{imported(script, ".2"), blindView}, ""},
		{"an ADD's lease outlasts its record", given{added(alice, ".2", NoNSID)}, ""},
	})
}

func TestPlanGoesByANewerRecordOfASilentNodesLease(t *testing.T) {
	theirs, renewed := added(alice, ".2", 1).madeBy(nextDoor), record(alice, ".2").at(rightNow)
	const untouched = "alice .2 allocated in 1 elsewhere stamped"
	testLedgers(t, []planTest{
		{"host-local has served its owner again", given{theirs, renewed}, "alice .2 imported"},
		{"the record is the lease's own", given{theirs, record(alice, ".2").at(anHourAgo.Add(commitTime))}, untouched},
		{"the record is empty", given{theirs, record(nobody, ".2").at(rightNow)}, untouched},
		{"the node is not silent", given{theirs, renewed, calls(here, nextDoor)}, untouched},
	})
}

func TestPlanExpiresUnknownLeases(t *testing.T) {
	var (
		olderThan    = func(age time.Duration) setting { return under(Policy{UnknownOlderThan: age}) }
		unidentified = added(alice, ".2", NoNSID).recorded()
		theirs       = added(alice, ".2", 1).madeBy(nextDoor).since(beforeBoot).recorded()
		inTurns      = calls(nextDoor, here, nextDoor)
	)
	const expired = "release alice .2 (expired), remove-record alice .2"
	testChanges(t, []planTest{
		{"it is as old as the limit", given{unidentified, olderThan(time.Hour)}, expired},
		{"it is a second younger", given{unidentified, olderThan(time.Hour + time.Second)}, ""},
		{"no limit is set", given{unidentified}, ""},
		{"the pod runs", given{added(alice, ".2", 1).recorded(), runningPod(1, alice, ".2"), olderThan(time.Second)}, ""},
		{"the view is blind", given{unidentified, blindView, olderThan(time.Second)}, ""},
		{"a plain reservation never expires", given{reserved(script, ".2").recorded(), olderThan(time.Second)}, ""},
		{"what is only taken for one does", given{imported(script, ".2").recorded(), olderThan(time.Second)}, "release vip .2 (expired), remove-record vip .2"},
		{"a neighbour has been silent for as long", given{theirs, inTurns, olderThan(time.Hour)}, expired},
		{"a neighbour has called within the limit", given{theirs, inTurns, olderThan(time.Hour + time.Second)}, ""},
		{"gc is no node, and knows of none", given{theirs, fromGC, olderThan(time.Second)}, ""},
		{"gc runs in the wrong namespace", given{theirs, calls(nextDoor), fromGC, olderThan(time.Second)}, ""},
	})
}

// podman restarts a container under its ID, and host-local may give it the same address.
func TestPlanTellsADeadLeasesRecordFromANewOne(t *testing.T) {
	var (
		gone      = added(alice, ".2", 1)
		rebooted  = gone.madeBy(lastBoot).since(beforeBoot)
		later     = record(alice, ".2").at(anHourAgo.Add(time.Minute))
		restarted = barePod(2, ".2")
	)
	const ownRecord, newRecord = "release alice .2 (dead), remove-record alice .2", "release alice .2 (dead), import alice .2"
	testChanges(t, []planTest{
		{"it runs again", given{gone, later, restarted}, newRecord + ", observe alice .2"},
		{"it may run again in a VM", given{gone, later, vmPod(2)}, newRecord},
		{"it was started again after a boot", given{rebooted, later}, newRecord},
		{"the folder was copied", given{gone, later}, ownRecord},
		{"the folder was copied before the boot", given{rebooted, record(alice, ".2").at(beforeBoot.Add(time.Minute))}, ownRecord},
		{"its own record is a moment newer", given{gone, record(alice, ".2").at(anHourAgo.Add(100 * time.Millisecond)), vmPod(2)}, ownRecord},
		{"the clock was stepped back in between", given{gone, record(alice, ".2").at(anHourAgo.Add(-time.Minute)), vmPod(2)}, newRecord},
		{"an empty record is nobody's", given{gone, record(nobody, ".2").at(rightNow), vmPod(2)}, ownRecord},
		{"a reservation is not restarted", given{reserved(alice, ".2"), later, vmPod(2), under(Policy{Unlisted: true})}, "release alice .2 (cni-gc), remove-record alice .2"},
	})
}
