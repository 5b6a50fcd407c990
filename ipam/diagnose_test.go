package ipam

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func addrsOf(leases []Lease) (list []netip.Addr) {
	for _, l := range leases {
		list = append(list, l.Addrs...)
	}
	return list
}

// findingsOf spells a diagnosis: "leaks .2; unleased .3".
func findingsOf(d Diagnosis) string {
	var findings []string
	for _, f := range [][2]string{
		{"unseen", spell(addrsOf(d.Unseen))},
		{"leaks", spell(addrsOf(d.Leaks))},
		{"suspects", spell(addrsOf(d.Suspects))},
		{"unstamped", spell(addrsOf(d.Unstamped))},
		{"hidden", spell(addrsOf(d.Hidden))},
		{"hiding in", strings.Trim(fmt.Sprint(d.HidingPlaces), "[]")},
		{"unleased", spell(d.Unleased)},
		{"to do", changesOf(d.OutOfStep)},
		{"shared with", strings.Trim(fmt.Sprint(nodesIn(d.Sharers)), "[]")},
	} {
		if f[1] != "" {
			findings = append(findings, f[0]+" "+f[1])
		}
	}
	return strings.Join(findings, "; ")
}

func TestDiagnose(t *testing.T) {
	var (
		pod        = added(alice, ".2", 1).recorded()
		hostLocals = imported(alice, ".2").recorded()
		theirs     = added(alice, ".2", 1).madeBy(nextDoor).recorded()
		justCalled = setting(func(s *scene) { s.view.Now = anHourAgo.Add(time.Hour - time.Second) })
	)
	tests := []struct {
		name  string
		given given
		want  string
	}{
		{"all is well", given{pod, runningPod(1, alice, ".2"), reserved(script, ".3").recorded()}, ""},
		{"a stamped VM pod is too", given{pod, vmPod(1).stamp(alice, ".2")}, ""},
		{"the view is blind", given{pod, blindView}, "unseen .2"},
		{"a sandbox went with no DEL", given{pod}, "leaks .2"},
		{"its nsid went to another namespace", given{pod, netns(1)}, "leaks .2"},
		{"host-local leaked a record", given{hostLocals}, "suspects .2"},
		{"whatever the config allows", given{hostLocals, proofOnly}, "suspects .2"},
		{"an old node's lease is not host-local's leak", given{theirs, calls(nextDoor)}, ""},

		{"the ADD could not write its stamp", given{added(alice, ".2", 1).unstamped().recorded(), barePod(1, ".2")}, "unstamped .2"},
		{"a VM pod has wiped its stamp", given{pod, vmPod(1)}, "unstamped .2; hiding in 1"},
		{"an unstamped ADD's nsid is gone", given{added(alice, ".2", 1).unstamped().recorded()}, "leaks .2"},
		{"another node's nsid means nothing here", given{theirs, netns(1)}, ""},
		{"a reservation needs no stamp", given{reserved(script, ".2").seenIn(1).recorded(), netns(1)}, ""},
		{"host-local's pod shows its address", given{hostLocals, barePod(1, ".2"), vmPod(2)}, "hiding in 2"},
		{"which liveCheck does not heed", given{hostLocals, barePod(1, ".2"), checkNetwork}, "unstamped .2"},
		{"though it heeds a stamp", given{pod, runningPod(1, alice, ".2"), checkNetwork}, ""},
		{"host-local's pod has hidden it since", given{imported(alice, ".2").seenIn(1).recorded(), vmPod(1)}, "unstamped .2; hiding in 1"},
		{"host-local's VM pod", given{hostLocals, vmPod(1)}, "hidden .2; hiding in 1"},
		{"host-local's reservation is in no VM", given{imported(script, ".2").recorded(), vmPod(1)}, "hiding in 1"},
		{"a routed link of this network hides", given{netns(1).link("eth0", "", port("", "10.0.0.1/32"))}, "hiding in 1"},
		{"a link that may be any network's is not reported", given{netns(1).link("eth0", "", port(""))}, ""},
		{"nor is one that shows the other family", given{barePod(1, "::2")}, ""},

		{"the data directory is lost", given{runningPod(1, alice, ".2"), barePod(2, ".3")}, "unleased .2 .3"},
		{"another bridge has the same subnet", given{netns(1).link("eth0", ".2", port("br1"))}, ""},
		{"but a stamp says whose the address is", given{netns(1).link("eth0", ".2", port("br1")).stamp(alice, ".2")}, "unleased .2"},
		{"the config names no bridge", given{mainPlugin(""), barePod(1, ".2")}, "unleased .2"},
		{"the pod is on none", given{netns(1).with(".2")}, "unleased .2"},

		{"a record is missing", given{added(alice, ".2", 1), runningPod(1, alice, ".2")}, "to do write-record alice .2"},
		{"a lease is", given{record(alice, ".2"), barePod(1, ".2")}, "to do import alice .2"},
		{"host-local has had a DEL", given{imported(script, ".2")}, "to do release vip .2 (superseded)"},

		{"a neighbour has just called", given{calls(here, nextDoor), justCalled}, "shared with {boot-2 6}"},
		{"it has been quiet for an hour", given{calls(here, nextDoor), pod, runningPod(1, alice, ".2")}, ""},
		{"but holds a lease", given{calls(here, nextDoor), theirs}, "unseen .2; shared with {boot-2 6}"},
		{"doctor runs in the wrong namespace", given{calls(nextDoor), fromGC, justCalled}, ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			s := tt.given.scene()
			if got := findingsOf(s.judge().Diagnose(s.leases, s.records)); got != tt.want {
				t.Errorf("\n got %q\nwant %q", got, tt.want)
			}
		})
	}
}

func TestStartedByHostLocal(t *testing.T) {
	switched := anHourAgo.Add(-time.Minute)
	tests := []struct {
		name  string
		given given
		want  string
	}{
		{"a pod since the switch", given{imported(alice, ".2"), barePod(1, ".2")}, ".2"},
		{"a pod from before it", given{imported(alice, ".2").since(bootedAt), barePod(1, ".2")}, ""},
		{"a pod of ours", given{added(alice, ".2", 1), runningPod(1, alice, ".2")}, ""},
		{"a reservation that a pod carries", given{imported(script, ".2"), barePod(1, ".2")}, ""},
		{"a record with no pod", given{imported(alice, ".2")}, ""},
	}
	for _, tt := range tests {
		s := tt.given.scene()
		if got := spell(addrsOf(s.judge().StartedByHostLocal(s.leases, switched))); got != tt.want {
			t.Errorf("%s: got %q", tt.name, got)
		}
	}
}
