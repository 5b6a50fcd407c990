package ipam

import "testing"

func TestPlanAdoptsStamps(t *testing.T) {
	const alices = "alice .2 adopted in 1 stamped"
	testLedgers(t, []planTest{
		{"the data directory is lost", given{runningPod(1, alice, ".2").named(alice, "shop/web")}, alices + " for shop/web"},
		{"the entry had spilled", given{runningPod(1, alice, ".2").spilled()}, alices + " spilled"},
		{"a VM pod has only its stamp", given{vmPod(1).stamp(alice, ".2")}, alices + " claiming .2"},
		{"or its record too", given{vmPod(1).stamp(alice, ".2"), record(alice, ".2")}, alices},
		{"an empty record bears out nothing", given{vmPod(1).stamp(alice, ".2"), record(nobody, ".2")}, alices + " claiming .2"},
		{"the addresses come in the order of the sets", given{dualStack, runningPod(1, alice, "::2 .2")}, "alice .2 ::2 adopted in 1 stamped"},
		{"a pod has two interfaces", given{runningPod(1, alice, ".2").stamp(via(alice, "net1"), ".3")}, alices + "; alice/net1 .3 adopted in 1 stamped claiming .3"},
		{"an old copy lacks a set that was added since", given{dualStack, added(alice, ".2", 1).recorded(), runningPod(1, alice, ".2 ::2")}, "alice .2 ::2 allocated in 1 stamped"},
		{"a named container has its address and its record", given{runningPod(1, script, ".2"), record(script, ".2")}, "vip .2 adopted in 1 stamped"},

		{"another network's stamp", given{barePod(1, ".2").stampOf("other", alice, ".2")}, ""},
		{"a network of the same name in another data directory", given{runningPod(1, alice, "10.9.0.2")}, ""},
		{"an old range, with its record", given{runningPod(1, alice, "10.9.0.2"), record(alice, "10.9.0.2")}, "alice 10.9.0.2 adopted in 1 stamped"},
		{"an old range, whose pod is calling", given{runningPod(1, alice, "10.9.0.2").checks(alice)}, "alice 10.9.0.2 adopted in 1 stamped pinned"},
		{"an old range, while another pod calls", given{runningPod(1, alice, "10.9.0.2"), netns(2).adds(bob)}, ""},
		{"the ranges are not known", given{noRanges, runningPod(1, alice, ".2")}, alices},
	})
}

func TestPlanDistrustsStamps(t *testing.T) {
	forger := netns(1).stamp(bob, ".2")
	testLedgers(t, []planTest{
		{"the address is leased", given{forger, reserved(script, ".2").recorded()}, "vip .2 allocated reserved"},
		{"its record names another", given{forger, record(alice, ".2")}, "alice .2 imported"},
		{"it is the node's", given{forger, onTheNode(".2")}, ""},
		{"it is on host-local's pod", given{forger, barePod(2, ".2")}, "nobody .2 adopted in 2"},
		{"it is on another network's pod", given{forger, barePod(2, ".2").stampOf("other", alice, ".2")}, ""},
		{"which shares the subnet by design", given{checkNetwork, forger, barePod(2, ".2").stampOf("other", alice, ".2")}, "bob .2 adopted in 1 stamped claiming .2"},
		{"it is on one of this network's, whatever liveCheck says", given{checkNetwork, netns(1).stamp(bob, ".2").checks(bob), runningPod(2, alice, ".2").stamp(alice, ".3")},
			"alice .2 .3 adopted in 2 stamped claiming .3"},
		{"the true stamp has the address beside it", given{forger, runningPod(2, alice, ".2")}, "alice .2 adopted in 2 stamped"},
		{"the true stamp has a record", given{forger, vmPod(2).stamp(alice, ".2"), record(alice, ".2")}, "alice .2 adopted in 2 stamped"},
		{"the true stamp is the caller's", given{forger, vmPod(2).stamp(alice, ".2").checks(alice)}, "alice .2 adopted in 2 stamped pinned claiming .2"},
		{"a copy of the caller's stamp is not", given{netns(1).stamp(alice, ".2"), vmPod(2).stamp(alice, ".2").checks(alice)}, "alice .2 adopted in 2 stamped pinned claiming .2"},
		{"nor is another entry in its sandbox", given{vmPod(2).stamp(bob, ".2").stamp(alice, ".2").checks(alice)}, "alice .2 adopted in 2 stamped pinned claiming .2"},
		{"an interface outweighs a copy with the same record", given{netns(1).stamp(alice, ".2"), runningPod(2, alice, ".2"), record(alice, ".2")}, "alice .2 adopted in 2 stamped"},
		{"both outweigh a record alone", given{netns(1).stamp(alice, ".2"), runningPod(2, alice, ".3"), record(alice, ".2 .3")}, "alice .3 .2 adopted in 2 stamped"},
		{"a record outweighs an interface", given{runningPod(1, alice, ".3"), vmPod(2).stamp(alice, ".2"), record(alice, ".2")}, "alice .2 .3 adopted in 2 stamped claiming .3"},
		{"of two equal stamps the first wins", given{forger, netns(2).stamp(alice, ".2")}, "bob .2 adopted in 1 stamped claiming .2"},

		{"a stamp does not make a reservation mortal", given{netns(1).stamp(script, ".2"), record(script, ".2")}, "vip .2 imported reserved"},
		{"nor does one that names its owner with another address", given{netns(1).stamp(script, ".3"), record(script, ".2")}, "vip .3 .2 imported reserved claiming .3"},
		{"a marked record stays a plain reservation", given{netns(1).stamp(script, ".3"), record(script, ".2").marked()}, "vip .3 .2 allocated reserved claiming .3"},
		{"unless that address is in use there", given{runningPod(1, script, ".3"), record(script, ".2")}, "vip .3 .2 imported"},
		{"not even beside the address, if it is marked", given{runningPod(1, alice, ".2"), record(alice, ".2").marked()}, "alice .2 allocated reserved"},
		{"a stamp elsewhere adds nothing to an ADD's lease", given{added(alice, ".2", 1).recorded(), runningPod(1, alice, ".2"), netns(2).stamp(alice, ".3")}, "alice .2 allocated in 1 stamped"},
		{"nor to one that its owner named", given{adopted(alice, ".2", 1).unstamped().recorded(), barePod(1, ".2"), netns(2).stamp(alice, ".3")}, "alice .2 adopted in 1"},
		{"nor to another node's", given{adopted(alice, ".2", 1).madeBy(nextDoor).recorded(), netns(1).stamp(alice, ".3")}, "alice .2 adopted in 1 elsewhere stamped"},
		{"two stamps that name one owner both count", given{netns(1).stamp(alice, ".2"), netns(2).stamp(alice, ".3")}, "alice .2 .3 adopted in 1 stamped claiming .2 .3"},
	})
}

func TestPlanImportsRecords(t *testing.T) {
	testLedgers(t, []planTest{
		{"host-local's pod runs", given{record(alice, ".2"), barePod(1, ".2")}, "alice .2 imported in 1"},
		{"one owner's records make one lease", given{dualStack, record(alice, "::2 .2"), record(bob, ".3")}, "alice .2 ::2 imported; bob .3 imported"},
		{"a record joins its owner's lease", given{reserved(script, ".2").recorded(), record(script, ".3")}, "vip .2 .3 allocated reserved"},
		{"empty records stay apart", given{record(nobody, ".2 .3")}, "nobody .2 imported; nobody .3 imported"},
		{"an empty record's pod runs", given{record(nobody, ".2").at(beforeBoot), barePod(1, ".2")}, "nobody .2 adopted in 1"},
		{"a script reserved it", given{record(script, ".2").at(beforeBoot)}, "vip .2 imported reserved"},
		{"libcni's cache knows better", given{record(script, ".2"), inCache(script, "shop/web")}, "vip .2 imported for shop/web"},
		{"a mark outranks the ID", given{record(alice, ".2").at(beforeBoot).marked()}, "alice .2 allocated reserved"},
		{"a record outside the ranges", given{record(alice, "10.9.0.2")}, "alice 10.9.0.2 imported"},
	})
	testChanges(t, []planTest{
		{"a dual-stack pod is imported once", given{dualStack, record(alice, ".2 ::2")}, "import alice .2 ::2"},
	})
}

func TestPlanAdoptsAddresses(t *testing.T) {
	testLedgers(t, []planTest{
		{"host-local's pod has lost its record", given{barePod(1, ".2")}, "nobody .2 adopted in 1"},
		{"the address is the node's", given{onTheNode(".2")}, ""},
		{"it is the gateway, a stranger's, or excluded", given{barePod(1, ".1 10.9.0.2 .5"), excluding(".5", ".5")}, ""},
		{"the view is blind", given{barePod(1, ".2"), blindView}, ""},
		{"networks share the subnet", given{checkNetwork, barePod(1, ".2")}, ""},
		{"and its owner calls", given{checkNetwork, barePod(1, ".2").checks(alice)}, "alice .2 adopted in 1 pinned"},
	})
}

func TestPlanNamesOwnerlessLeases(t *testing.T) {
	found := adopted(nobody, ".2", 1)
	testLedgers(t, []planTest{
		{"its record is restored", given{found, record(alice, ".2"), barePod(1, ".2")}, "alice .2 imported in 1"},
		{"its owner sends a CHECK", given{found, barePod(1, ".2").checks(alice)}, "alice .2 adopted in 1 pinned"},
		{"with both of its addresses", given{dualStack, barePod(1, ".2 ::2").checks(alice)}, "alice .2 ::2 adopted in 1 pinned"},
		{"another interface of the sandbox calls", given{found, barePod(1, ".2").checks(via(alice, "net1"))}, "nobody .2 adopted in 1"},
		{"another sandbox with that address calls", given{found, barePod(1, ".2"), barePod(2, ".2").checks(alice)}, "nobody .2 adopted in 1"},
		{"the caller's lease is for another sandbox", given{found, barePod(1, ".2").checks(alice), added(alice, ".3", 2).recorded(), runningPod(2, alice, ".3")},
			"nobody .2 adopted in 1; alice .3 allocated in 2 stamped"},
	})
	testChanges(t, []planTest{
		{"naming releases nothing", given{found, record(alice, ".2"), barePod(1, ".2")}, "import alice .2, observe alice .2"},
	})
}
