package ipam

import (
	"slices"
	"testing"
	"time"
)

// took is the decision of an ADD that has taken addresses, and stamped them if it has a sandbox.
func (s *scene) took(t *testing.T, before given) Decision {
	earlier := before.scene()
	earlier.pool = s.pool
	d := earlier.add().Decide(earlier.ledger())
	if d.Step == Look {
		d = d.Next.Decide(earlier.looked(t))
	}
	if d.Step != Take {
		t.Fatalf("got %s", decisionOf(d))
	}
	d.Lease.Evidence.Stamped = d.Lease.OfSandbox
	return d
}

func TestConfirm(t *testing.T) {
	var (
		fresh    = given{newPod}
		stamped  = vmPod(newNSID).stamp(alice, ".2").adds(alice)
		running  = runningPod(newNSID, alice, ".2").adds(alice)
		repeated = given{running, added(alice, ".2", newNSID).recorded()}
		shut     = setting(func(s *scene) { s.view.Caller = &Caller{Owner: alice, NSID: newNSID, Shut: true} })
	)
	tests := []struct {
		name         string
		before, scan given
		want         Step
		why          string
	}{
		{"nobody else has the address", fresh, given{stamped, runningPod(1, bob, ".3")}, Answer, ""},
		{"the node has it", fresh, given{stamped, onTheNode(".2")}, Yield, "10.0.0.2 is in use by one of the node's own interfaces"},
		{"host-local's pod has it", fresh, given{stamped, barePod(9, ".2")}, Yield, "10.0.0.2 is in use by an interface in namespace 9"},
		{"a stamped pod has it", fresh, given{stamped, runningPod(9, script, ".2")}, Yield, `10.0.0.2 is in use by "vip/eth0" of network pods`},
		{"only the second address is in use", fresh, given{dualStack, stamped, barePod(9, "::2")}, Yield, "fd00::2 is in use by an interface in namespace 9"},
		{"another interface of its own sandbox has it", fresh, given{vmPod(newNSID).with(".2").adds(alice)}, Yield, "10.0.0.2 is in use by an interface in namespace 8"},
		{"networks may share the subnet", fresh, given{checkNetwork, stamped, onTheNode(".2"), barePod(1, ".2").stampOf("other", bob, ".2")}, Answer, ""},

		{"a racer with a lower nsid has stamped it", fresh, given{stamped, netns(7).stamp(script, ".2")}, Yield, `10.0.0.2 is in use by "vip/eth0" of network pods`},
		{"one with a higher nsid will withdraw", fresh, given{stamped, netns(9).stamp(bob, ".2")}, Wait, ""},
		{"but a pod behind it will not", fresh, given{stamped, netns(9).stamp(bob, ".2"), barePod(10, ".2")}, Yield, "10.0.0.2 is in use by an interface in namespace 10"},
		{"in one sandbox, the earlier network's name stays", fresh, given{stamped.stampOf("storage", alice, ".2")}, Wait, ""},
		{"and the later one yields", fresh, given{stamped.stampOf("other", script, ".2")}, Yield, `10.0.0.2 is in use by "vip/eth0" of network other`},
		{"in one sandbox and one network, neither counts on the other", fresh, given{stamped.stamp(script, ".2")}, Yield, `10.0.0.2 is in use by "vip/eth0" of network pods`},
		{"a racer cannot see a reservation, so that yields", nil, given{netns(9).stamp(script, ".2")}, Yield, `10.0.0.2 is in use by "vip/eth0" of network pods`},

		{"a repeated ADD finds its own address", repeated, given{running}, Answer, ""},
		{"a forged stamp does not move a running pod", repeated, given{running, netns(1).stamp(bob, ".2")}, Answer, ""},
		{"a second interface with the address does", repeated, given{running, barePod(1, ".2")}, Yield, "10.0.0.2 is in use by an interface in namespace 1"},
		{"a pod that put the address on by itself has no such right", fresh, given{running, netns(1).stamp(script, ".2")}, Yield, `10.0.0.2 is in use by "vip/eth0" of network pods`},
		{"a sandbox that cannot be entered is taken to use its own", repeated, given{running, shut}, Answer, ""},
		{"but not one that it was never given", fresh, given{barePod(newNSID, ".2"), shut}, Yield, "10.0.0.2 is in use by an interface in namespace 8"},
		{"nor one that it does not show", repeated, given{stamped, shut, netns(1).stamp(script, ".2")}, Yield, `10.0.0.2 is in use by "vip/eth0" of network pods`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			s := tt.scan.scene()
			d := s.took(t, tt.before).Confirm(&s.view)
			if d.Step != tt.want || d.Why != tt.why {
				t.Errorf("got step %d: %s\nwant step %d: %s", d.Step, d.Why, tt.want, tt.why)
			}
			if d.Step == Yield && d.Next.Decide(given{}.scene().ledger()).Step != Look {
				t.Error("it picks again without looking")
			}
		})
	}
}

func TestTheWinnerOfATieWaitsAndThenGivesUp(t *testing.T) {
	stamped := vmPod(newNSID).stamp(alice, ".2").adds(alice)
	tied, alone := given{stamped, netns(9).stamp(bob, ".2")}.scene(), given{stamped}.scene()
	var pauses []time.Duration
	d := tied.took(t, given{newPod}).Confirm(&tied.view)
	for ; d.Step == Wait && len(pauses) < 10; d = d.Confirm(&tied.view) {
		if pauses = append(pauses, d.Pause); d.Confirm(&alone.view).Step != Answer {
			t.Errorf("no answer once the loser has withdrawn, after %v", pauses)
		}
	}
	want := []time.Duration{2 * time.Millisecond, 6 * time.Millisecond, 16 * time.Millisecond, 40 * time.Millisecond}
	if d.Step != Yield || !slices.Equal(pauses, want) {
		t.Errorf("got step %d after %v", d.Step, pauses)
	}
}

func TestGiveBack(t *testing.T) {
	// The ADD had .4 before, and has taken ::2 besides.
	d := given{dualStack}.scene().took(t, given{vmPod(newNSID).stamp(alice, ".4").adds(alice), added(alice, ".4", newNSID).recorded()})
	later := rightNow.Add(time.Second)
	tests := []struct {
		name                    string
		held                    stored
		stamped, release, stamp string
	}{
		{"the lease is as it was taken", stored{d.Lease}, ".4 ::2", "::2", ".4"},
		{"the commit failed", added(alice, ".4", newNSID).since(rightNow), ".4", "", ".4"},
		{"a DEL has ended it", stored{}, "", "", ""},
		{"a pass has adopted it after a loss", adopted(alice, ".4 ::2", newNSID).since(later), ".4", "::2", ".4"},
		{"and its stamp, which may be a retry's, still has it", adopted(alice, ".4 ::2", newNSID).since(later), ".4 ::2", "", ".4 ::2"},
		{"a retry for this sandbox has taken it", added(alice, ".4 ::3", newNSID).since(later), ".4 ::3", "", ".4 ::3"},
		{"a retry for a new sandbox has", added(alice, ".4 ::2", 9).since(later), ".4 ::2", "", ".4"},
		{"a pass has imported its record after a loss", imported(alice, ".4 ::2").since(rightNow), ".4", "::2", ".4"},
		{"or a record that a retry wrote", imported(alice, ".4 ::2").since(later), ".4", "", ".4"},
	}
	for _, tt := range tests {
		if release, stamp := d.GiveBack(tt.held.Lease, ips(tt.stamped), nil); spell(release.Addrs) != tt.release || spell(stamp) != tt.stamp {
			t.Errorf("%s: it releases %v and leaves %v in the stamp", tt.name, release.Addrs, stamp)
		}
	}
}

func TestGiveBackLeavesWhatHostLocalHasGivenToARetry(t *testing.T) {
	d := given{}.scene().took(t, given{newPod})
	later := rightNow.Add(time.Second)
	for _, tt := range []struct {
		record  files
		release string
	}{
		{record(alice, ".2").at(later), ""},
		{record(alice, ".2").at(rightNow), ".2"},
		{record(alice, ".3").at(later), ".2"},
		{record(bob, ".2").at(later), ".2"},
	} {
		if release, _ := d.GiveBack(d.Lease, nil, given{tt.record}.scene().records); spell(release.Addrs) != tt.release {
			t.Errorf("with %v it releases %v", tt.record, release.Addrs)
		}
	}
}
