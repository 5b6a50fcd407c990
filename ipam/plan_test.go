package ipam

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// plan runs a pass, and holds it to what is promised of every plan.
func (s *scene) plan(t *testing.T) Plan {
	t.Helper()
	before := fmt.Sprint(s.leases, s.records)
	plan := s.judge().Plan(s.leases, s.records, s.policy)
	if after := fmt.Sprint(s.leases, s.records); after != before {
		t.Errorf("planning changed its input to %s", after)
	}
	leases, records := carryOut(plan.Changes, s.leases, s.records)
	if !reflect.DeepEqual(leases, append([]Lease(nil), plan.Leases...)) {
		t.Errorf("the changes leave %q, but the plan says %q", ledgerOf(leases), ledgerOf(plan.Leases))
	}
	if again := s.judge().Plan(leases, records, s.policy); len(again.Changes) > 0 {
		t.Errorf("a second pass does %q", changesOf(again.Changes))
	}
	return plan
}

// carryOut makes the changes as the store does.
func carryOut(changes []Change, leases []Lease, records []Record) ([]Lease, []Record) {
	for _, c := range changes {
		l := c.Lease
		if c.Action == WriteRecord || c.Action == RemoveRecord {
			records = only(records, func(r Record) bool { return !l.Holds(r.Addr) })
		} else {
			leases = takeFrom(leases, l.Addrs)
		}
		switch c.Action {
		case Import, Adopt, Observe:
			leases = append(leases, l)
		case WriteRecord:
			for _, a := range l.Addrs {
				records = append(records, Record{Addr: a, Owner: l.Owner, Written: l.Since, Reserved: l.plainReservation()})
			}
		}
	}
	return slices.SortedFunc(slices.Values(leases), func(a, b Lease) int { return a.Addrs[0].Compare(b.Addrs[0]) }), records
}

func takeFrom(leases []Lease, addrs []netip.Addr) (left []Lease) {
	for _, l := range leases {
		if l = l.Only(notAmong(addrs)); len(l.Addrs) > 0 {
			left = append(left, l)
		}
	}
	return left
}

// changesOf spells changes: "release alice .2 (dead), remove-record alice .2".
func changesOf(changes []Change) string {
	var words []string
	for _, c := range changes {
		text := fmt.Sprintf("%s %s %s", c.Action, nameOf(c.Lease.Owner), spell(c.Lease.Addrs))
		if c.Cause != "" {
			text += " (" + string(c.Cause) + ")"
		}
		words = append(words, text)
	}
	return strings.Join(words, ", ")
}

// ledgerOf spells leases: "alice .2 adopted in 1 stamped; vip .3 imported reserved".
func ledgerOf(leases []Lease) string {
	var lines []string
	for _, l := range leases {
		ev, words := l.Evidence, []string{nameOf(l.Owner), spell(l.Addrs), string(l.Origin)}
		say := func(holds bool, word string) {
			if holds {
				words = append(words, word)
			}
		}
		say(l.Reserved, "reserved")
		say(l.Reserved == l.OfSandbox, "of no kind")
		say(ev.NSID != NoNSID, fmt.Sprint("in ", ev.NSID))
		say(ev.NSID != NoNSID && ev.Node != here, "elsewhere")
		say(ev.Stamped, "stamped")
		say(ev.Spilled, "spilled")
		say(ev.Path != "", "pinned")
		say(len(l.Claimed) > 0, "claiming "+spell(l.Claimed))
		say(l.Pod != "", "for "+l.Pod)
		lines = append(lines, strings.Join(words, " "))
	}
	return strings.Join(lines, "; ")
}

type planTest struct {
	name  string
	given given
	want  string
}

// testChanges compares what a pass does.
func testChanges(t *testing.T, tests []planTest) {
	testPlans(t, tests, func(p Plan) string { return changesOf(p.Changes) })
}

// testLedgers compares the leases that it leaves.
func testLedgers(t *testing.T, tests []planTest) {
	testPlans(t, tests, func(p Plan) string { return ledgerOf(p.Leases) })
}

func testPlans(t *testing.T, tests []planTest, spelt func(Plan) string) {
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got := spelt(tt.given.scene().plan(t)); got != tt.want {
				t.Errorf("\n got %q\nwant %q", got, tt.want)
			}
		})
	}
}

func TestPlanOrder(t *testing.T) {
	testChanges(t, []planTest{
		{"an empty node", nil, ""},
		{"all is in step", given{added(alice, ".2 ::2", 1).recorded(), runningPod(1, alice, ".2 ::2"), reserved(script, ".3").recorded()}, ""},
		{"the data directory is lost", given{runningPod(1, alice, ".2"), barePod(2, ".3")},
			"adopt alice .2, adopt nobody .3, write-record alice .2, write-record nobody .3"},
		{"an import is dead on arrival", given{record(alice, ".2").at(beforeBoot)},
			"import alice .2, release alice .2 (dead), remove-record alice .2"},
		{"an old copy of the folder hides a newer pod", given{added(alice, ".2", 1).recorded(), runningPod(2, bob, ".2")},
			"release alice .2 (dead), remove-record alice .2, adopt bob .2, write-record bob .2"},
		{"a dead record hides one", given{record(alice, ".2").at(beforeBoot), runningPod(2, bob, ".2")},
			"import alice .2, release alice .2 (dead), remove-record alice .2, adopt bob .2, write-record bob .2"},
		{"recover releases nothing", given{added(alice, ".2", 1).recorded(), under(Policy{KeepAll: true})}, ""},
	})
}

func under(policy Policy) setting { return func(s *scene) { s.policy = policy } }

func TestPlanStoresTheKind(t *testing.T) {
	agents := added(script, ".2", 1).byOldRelease().recorded()
	testLedgers(t, []planTest{
		{"a runtime's pod", given{added(alice, ".2", 1).byOldRelease().recorded(), runningPod(1, alice, ".2")}, "alice .2 allocated in 1 stamped"},
		{"a named container with its interface", given{agents, runningPod(1, script, ".2")}, "vip .2 allocated in 1 stamped"},
		{"an agent's reservation", given{agents}, "vip .2 allocated reserved in 1 stamped"},
		{"a blind view cannot tell those two apart", given{agents, blindView}, "vip .2 allocated of no kind in 1 stamped"},
		{"but can tell a runtime's ID", given{added(alice, ".2", 1).byOldRelease().recorded(), blindView}, "alice .2 allocated in 1 stamped"},
		{"a kind is decided once", given{imported(script, ".2").recorded(), inCache(script, "")}, "vip .2 imported reserved"},
	})
}
