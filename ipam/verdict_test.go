package ipam

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	here      = Node{"boot-2", 7}
	bootedAt  = time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	yesterday = bootedAt.Add(-time.Hour)
	today     = bootedAt.Add(time.Hour)
	alice     = Owner{strings.Repeat("a", 64), "eth0"}
	bob       = Owner{strings.Repeat("b", 64), "eth0"}
	script    = Owner{"vip", "eth0"}
	testPool  = Pool{Sets: []RangeSet{{rangeOf("10.0.0.0/29", "10.0.0.1", "10.0.0.6")}}}
)

func stampOf(o Owner, list string) []Stamp { return []Stamp{{o, "pods", addrs(list)}} }

func leaseOf(o Owner, origin Origin, ev Evidence) Lease {
	ev.LocalBoot = true
	return Signs{Owner: o}.Decided(Lease{Owner: o, Addrs: addrs("10.0.0.2"), Origin: origin, Since: today, Evidence: ev})
}

func recordOnly(o Owner, written time.Time) Lease {
	l := leaseOf(o, Imported, Evidence{Node: Node{Boot: here.Boot}, NSID: NoNSID})
	l.Since = written
	return l
}

func (v View) onNode() *View {
	v.Node, v.BootTime, v.Now = here, bootedAt, today.Add(time.Hour)
	v.Local, v.LocalBoot = true, true
	v.Among(v.Nodes, true)
	return &v
}

func TestVerdict(t *testing.T) {
	var (
		stamped     = leaseOf(alice, Allocated, Evidence{Node: here, NSID: 1, Stamped: true})
		unstamped   = leaseOf(alice, Allocated, Evidence{Node: here, NSID: 1})
		lastBoot    = leaseOf(alice, Allocated, Evidence{Node: Node{"boot-1", 7}, NSID: 1, Stamped: true})
		otherNode   = leaseOf(alice, Allocated, Evidence{Node: Node{"boot-2", 6}, NSID: 1, Path: "/run/netns/a", Stamped: true})
		vanished    = leaseOf(alice, Allocated, Evidence{Node: here, NSID: NoNSID})
		adopted     = leaseOf(Owner{}, Adopted, Evidence{Node: here, NSID: 1})
		reservation = Lease{Owner: alice, Addrs: addrs("10.0.0.2"), Reserved: true, Evidence: Evidence{NSID: NoNSID}}
		adding      = &Caller{Owner: bob, NSID: 1, Adding: true}
		empty       = []Sandbox{{NSID: 1}}
	)
	tests := []struct {
		name  string
		lease Lease
		view  View
		want  State
		blind bool
	}{
		{"stamp alone", stamped, View{Sandboxes: []Sandbox{{NSID: 1, Stamps: stampOf(alice, "10.0.0.2")}}}, Alive, false},
		{"garbled stamp", stamped, View{Sandboxes: []Sandbox{{NSID: 1, Addrs: addrs("10.0.0.2")}}}, Alive, false},
		{"stamp for other addresses", stamped, View{Sandboxes: []Sandbox{{NSID: 1, Stamps: stampOf(alice, "10.0.0.3")}}}, Dead, false},
		{"nsid and address reused", stamped, View{Sandboxes: []Sandbox{{NSID: 1, Addrs: addrs("10.0.0.2"), Stamps: stampOf(bob, "10.0.0.2")}}}, Dead, false},
		{"network renamed", stamped, View{Sandboxes: []Sandbox{{NSID: 1, Addrs: addrs("10.0.0.2"), Stamps: []Stamp{{alice, "old", addrs("10.0.0.2")}}}}}, Alive, false},
		{"stamp gone", stamped, View{Sandboxes: empty}, Dead, false},
		{"sandbox unread", stamped, View{Unread: map[NSID]string{1: "denied"}}, Unknown, true},
		{"another sandbox unread", stamped, View{Unread: map[NSID]string{2: "denied"}}, Dead, false},
		{"blind view", stamped, View{Blind: "elsewhere"}, Unknown, true},
		{"reservation", reservation, View{Blind: "elsewhere"}, Unknown, false},
		{"last boot, even when blind", lastBoot, View{Blind: "elsewhere"}, Dead, false},
		{"another node", otherNode, View{}, Unknown, false},
		{"another node, path unreadable", otherNode, View{Caller: adding, Paths: map[string]NSID{"/run/netns/a": NoNSID}}, Unknown, true},
		{"another node, path reused", otherNode, View{Caller: adding, Sandboxes: empty, Paths: map[string]NSID{"/run/netns/a": 1}}, Unknown, false},
		{"vanished early", vanished, View{}, Unknown, false},
		{"adopted, address gone", adopted, View{Sandboxes: empty}, Dead, false},
		{"unstamped, no address yet", unstamped, View{Sandboxes: empty}, Unknown, false},
		{"unstamped, nsid gone", unstamped, View{}, Dead, false},
		{"unstamped, nsid has another's stamp", unstamped, View{Sandboxes: []Sandbox{{NSID: 1, Stamps: stampOf(bob, "10.0.0.3")}}}, Dead, false},
		{"unstamped, nsid is being added", unstamped, View{Sandboxes: empty, Caller: adding}, Dead, false},
		{"record, live anywhere", recordOnly(alice, yesterday), View{Sandboxes: []Sandbox{{NSID: 9, Addrs: addrs("10.0.0.2")}}}, Alive, false},
		{"record of this boot", recordOnly(alice, today), View{}, Unknown, false},
		{"old record", recordOnly(alice, yesterday), View{Sandboxes: empty}, Dead, false},
		{"old record, a VM about", recordOnly(alice, yesterday), View{Sandboxes: []Sandbox{{NSID: 1, Links: []Link{{Name: "eth0"}}}}}, Unknown, false},
		{"old record of a script", recordOnly(script, yesterday), View{}, Unknown, false},
		{"old empty record", recordOnly(Owner{}, yesterday), View{}, Dead, false},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			got := NewJudge("pods", testPool, []Lease{tt.lease}, tt.view.onNode()).Verdict(tt.lease)
			if got.State != tt.want || got.Blind != tt.blind || got.Reason == "" {
				t.Errorf("got %+v, want %s with blind %v", got, tt.want, tt.blind)
			}
		})
	}
}

func TestPlan(t *testing.T) {
	var (
		stamped  = []Lease{leaseOf(alice, Allocated, Evidence{Node: here, NSID: 1, Stamped: true})}
		imported = []Lease{recordOnly(script, today)}
		reserved = []Lease{{Owner: script, Addrs: addrs("10.0.0.2"), Origin: Allocated, Since: today, Reserved: true, Evidence: Evidence{NSID: NoNSID}}}
		lastBoot = []Lease{{Owner: alice, Addrs: addrs("10.0.0.2"), Origin: Allocated, Since: yesterday, OfSandbox: true, Evidence: Evidence{Node: Node{"boot-1", 7}, LocalBoot: true}}}
		running  = Sandbox{NSID: 1, Addrs: addrs("10.0.0.2"), Stamps: stampOf(alice, "10.0.0.2")}
		bare     = []Sandbox{{NSID: 2, Addrs: addrs("10.0.0.2")}}
	)
	record := func(o Owner, written time.Time) []Record {
		return []Record{{Addr: addr("10.0.0.2"), Owner: o, Written: written}}
	}
	tests := []struct {
		name    string
		leases  []Lease
		records []Record
		view    View
		policy  Policy
		want    string
	}{
		{"in step", stamped, record(alice, today), View{Sandboxes: []Sandbox{running}}, Policy{Unlisted: true}, ""},
		{"everything lost", nil, nil, View{Sandboxes: []Sandbox{running}}, Policy{}, "adopt a, write-record a"},
		{"record emptied", stamped, record(Owner{}, today), View{Sandboxes: []Sandbox{running}}, Policy{}, "write-record a"},
		{"dead", stamped, record(alice, today), View{}, Policy{}, "release a, remove-record a"},
		{"dead, but kept", stamped, record(alice, today), View{}, Policy{KeepAll: true}, ""},
		{"given to its owner again", stamped, record(alice, today.Add(time.Minute)), View{Sandboxes: bare}, Policy{}, "release a, import a, observe a"},
		{"and again after a boot", lastBoot, record(alice, today), View{}, Policy{}, "release a, import a"},
		{"written by hand", nil, record(Owner{ContainerID: "vip"}, today), View{Sandboxes: bare}, Policy{}, "import v"},
		{"the stamp decides", stamped, record(bob, today.Add(time.Minute)), View{Sandboxes: []Sandbox{running}}, Policy{}, "write-record a"},
		{"host-local gave it away", stamped, record(bob, today.Add(time.Minute)), View{Sandboxes: bare}, Policy{}, "release a, import b, observe b"},
		{"address alone", nil, nil, View{Sandboxes: bare}, Policy{}, "adopt -, write-record -"},
		{"address named by a CHECK", nil, nil, View{Sandboxes: bare, Caller: &Caller{Owner: bob, NSID: 2, Addrs: addrs("10.0.0.2")}}, Policy{}, "adopt -, adopt b, write-record b"},
		{"the node's address", nil, nil, View{NodeAddrs: addrs("10.0.0.2")}, Policy{}, ""},
		{"another network's address", nil, nil, View{Sandboxes: []Sandbox{{NSID: 1, Addrs: addrs("10.0.0.2"), Stamps: []Stamp{{bob, "other", addrs("10.0.0.2")}}}}}, Policy{}, ""},
		{"a forged stamp loses", nil, nil, View{Sandboxes: []Sandbox{{NSID: 0, Stamps: stampOf(bob, "10.0.0.2")}, running}}, Policy{}, "adopt a, write-record a"},
		{"a forged stamp moves no lease", imported, record(script, today), View{Sandboxes: []Sandbox{{NSID: 0, Stamps: stampOf(script, "10.0.0.2")}}}, Policy{}, ""},
		{"an import ends with its record", imported, nil, View{}, Policy{}, "release v"},
		{"but not in a blind view", imported, nil, View{Blind: "elsewhere"}, Policy{Unlisted: true}, ""},
		{"a reservation gets its record back", reserved, nil, View{}, Policy{UnknownOlderThan: time.Second}, "write-record v"},
		{"expired", imported, record(script, today), View{}, Policy{UnknownOlderThan: time.Hour}, "release v, remove-record v"},
		{"not yet expired", imported, record(script, today), View{}, Policy{UnknownOlderThan: 2 * time.Hour}, ""},
		{"listed", reserved, record(script, today), View{}, Policy{Unlisted: true, Valid: []Owner{script}}, ""},
		{"unlisted", reserved, record(script, today), View{}, Policy{Unlisted: true, Valid: []Owner{{"vip", "eth1"}}}, "release v, remove-record v"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var steps []string
			before := slices.Clone(tt.leases)
			for _, c := range NewJudge("pods", testPool, tt.leases, tt.view.onNode()).Plan(tt.leases, tt.records, tt.policy).Changes {
				steps = append(steps, fmt.Sprintf("%s %.1s", c.Action, c.Lease.Owner.ContainerID+"-"))
			}
			if got := strings.Join(steps, ", "); got != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
			if fmt.Sprint(before) != fmt.Sprint(tt.leases) {
				t.Errorf("planning changed its input to %v", tt.leases)
			}
		})
	}
}

// Where networks share a subnet, the end of a pod that had the address proves nothing.
func TestAnotherNetworksPodIsNotTakenForTheOwner(t *testing.T) {
	pool, leases := Pool{Sets: testPool.Sets, LiveCheck: CheckNetwork}, []Lease{recordOnly(alice, today)}
	records := []Record{{Addr: addr("10.0.0.2"), Owner: alice, Written: today}}
	for _, view := range []View{{Sandboxes: []Sandbox{{NSID: 2, Addrs: addrs("10.0.0.2")}}}, {}} {
		if leases = NewJudge("pods", pool, leases, view.onNode()).Plan(leases, records, Policy{}).Leases; len(leases) != 1 {
			t.Fatalf("the lease was released in %+v", view)
		}
	}
}
