package ipam

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestAClockStepDoesNotAgeAMemory(t *testing.T) {
	const year = 365 * 24 * time.Hour
	then := Moment{time.Unix(1_700_000_000, 0), "first", time.Hour}
	for name, tt := range map[string]struct {
		now  Moment
		want time.Duration
	}{
		"a step forward":              {Moment{then.Wall.Add(year), "first", time.Hour + time.Second}, time.Second},
		"a step back":                 {Moment{then.Wall.Add(-year), "first", time.Hour + time.Second}, time.Second},
		"another time namespace":      {Moment{then.Wall, "first", time.Minute}, 0},
		"a reboot":                    {Moment{then.Wall.Add(time.Minute), "second", time.Second}, time.Minute},
		"a reboot with no battery":    {Moment{time.Unix(5, 0), "second", 5 * time.Second}, 5 * time.Second},
		"a container's stand-in boot": {Moment{then.Wall.Add(time.Minute), "second", year}, time.Minute},
	} {
		if got := tt.now.Sub(then); got != tt.want {
			t.Errorf("%s: it is %s old, want %s", name, got, tt.want)
		}
	}
}

func TestDefers(t *testing.T) {
	all := Rules{Sticky: time.Hour, ReuseDelay: 2 * time.Hour, Probe: time.Second}
	ended, ownerless, answered := Memory{Tenant: Tenant{"shop/db", "eth0"}}, Memory{}, Memory{Neighbour: "02:00:00:00:00:aa"}
	for _, tt := range []struct {
		rules  Rules
		memory Memory
		age    time.Duration
		want   Deferral
		left   time.Duration
	}{
		{all, ended, time.Hour - 1, Kept, 1},
		{all, ended, time.Hour, Resting, time.Hour},
		{all, ended, 2 * time.Hour, "", 0},
		{all, ownerless, 0, Resting, 2 * time.Hour},
		{all, answered, time.Minute, Answered, 9 * time.Minute},
		{all, answered, 10 * time.Minute, "", 0},
		{Rules{ReuseDelay: time.Hour}, answered, 0, "", 0},
		{Rules{}, ended, 0, "", 0},
	} {
		tt.memory.Addr, tt.memory.At.Boot = netip.MustParseAddr("10.0.0.2"), "boot"
		if got, left := tt.rules.Defers(tt.memory, Moment{Boot: "boot", Uptime: tt.age}); got != tt.want || left != tt.left {
			t.Errorf("%+v after %s under %+v: got %q for %s, want %q for %s", tt.memory, tt.age, tt.rules, got, left, tt.want, tt.left)
		}
	}
}

// The counts of status come from Drawn and Requestable, and a proxy's sample from spread.
func TestTheSetsOfAPoolAgreeWithItsRules(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	host := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n)}) }
	span := func(from, within int) Span {
		first := from + random.IntN(within)
		return Span{host(first), host(first + random.IntN(within))}
	}
	within := func(from int) Range { return Range{span(from, 10), netip.PrefixFrom(host(0), 25), span(0, 60).First} }
	for range 50 {
		p := Pool{Sets: []RangeSet{{within(1), within(61)}, {within(31)}}, Exclude: Merge([]Span{span(0, 40)})}
		p.RequestOnly = Merge([]Span{span(0, 30), span(50, 20), span(110, 15)})
		for set, ranges := range p.Sets {
			var drawn, requestable []netip.Addr
			for n := range 256 {
				if addr := host(n); p.setOf(addr) == set && p.draws(addr, "") {
					drawn = append(drawn, addr)
				} else if p.setOf(addr) == set && p.grants(addr, "") {
					requestable = append(requestable, addr)
				}
			}
			if got := p.Drawn(ranges).spread(256); !slices.Equal(got, drawn) {
				t.Fatalf("%+v: set %d draws %v, want %v", p, set, got, drawn)
			}
			if got := p.Requestable(set).spread(256); !slices.Equal(got, requestable) {
				t.Fatalf("%+v: set %d has %v on request, want %v", p, set, got, requestable)
			}
			if sample := p.Drawn(ranges).spread(4); len(sample) > 4 || len(sample) < min(len(drawn), 3) || slices.ContainsFunc(sample, notAmong(drawn)) {
				t.Fatalf("%v is no sample of %v", sample, drawn)
			}
		}
	}
}

func ago(age time.Duration) Moment { return Moment{Wall: rightNow.Add(-age)} }

func sticky(d time.Duration) setting     { return func(s *scene) { s.pool.Sticky = d } }
func reuseDelay(d time.Duration) setting { return func(s *scene) { s.pool.ReuseDelay = d } }

// freed remembers that a pod's lease ended some minutes ago.
func freed(pod, addr string, minutes time.Duration) setting {
	return func(s *scene) {
		s.memories = append(s.memories, Memory{Addr: ip(addr), At: ago(minutes * time.Minute), Tenant: Tenant{pod, "eth0"}})
	}
}

// past is what the ledger remembers, for the ADD.
func (s *scene) past() Past {
	tenant := s.add().Lease.Tenant()
	p := Past{Now: ago(0), Own: only(s.memories, func(m Memory) bool { return m.Tenant == tenant })}
	if s.pool.Sticky > 0 {
		p.Namesakes = only(s.leases, func(l Lease) bool { return l.Tenant() == tenant })
	}
	p.Recall = func(a netip.Addr) Memory {
		if i := slices.IndexFunc(s.memories, func(m Memory) bool { return m.Addr == a }); i >= 0 {
			return s.memories[i]
		}
		return Memory{}
	}
	return p
}

func TestMemoriesOrderThePick(t *testing.T) {
	var (
		db      = given{newPod, ofPod("shop/db")}
		keeping = given{db, sticky(time.Hour)}
		resting = given{db, reuseDelay(time.Hour)}
		twoLeft = othersHold(".4 .5 .6")
	)
	testAdds(t, []addTest{
		{"a pod gets its address back", given{keeping, freed("shop/db", ".5", 10)}, "take .5"},
		{"the last of two that it had", given{keeping, freed("shop/db", ".4", 20), freed("shop/db", ".5", 10)}, "take .5"},
		{"not once the time is up", given{keeping, freed("shop/db", ".5", 60)}, "take .2"},
		{"nor against its request", given{keeping, freed("shop/db", ".5", 10), wanting(".3")}, "take .3"},
		{"nor if the address has become request-only", given{keeping, freed("shop/db", ".5", 10), requestOnly(".5", ".5")}, "take .2"},
		{"nor under reuseDelay alone", given{resting, freed("shop/db", ".2", 10)}, "take .3"},
		{"another pod's is passed over", given{keeping, freed("shop/web", ".2", 10)}, "take .3"},
		{"unless it is requested", given{keeping, freed("shop/web", ".2", 10), wanting(".2")}, "take .2"},
		{"the longest free goes when no other is left", given{keeping, twoLeft, freed("shop/web", ".2", 10), freed("shop/api", ".3", 20)}, "take .3"},
		{"but not if it is in use", given{resting, twoLeft, freed("shop/web", ".2", 10), freed("shop/api", ".3", 20), onTheNode(".3")}, "take .2"},
		{"a neighbour's goes behind a kept one", given{keeping, probing, twoLeft, onceAnswered(".2"), freed("shop/web", ".3", 1)}, "take .3"},
	})
}

func TestAStickyAddWaitsForItsPodsOldSandbox(t *testing.T) {
	var (
		db  = given{ofPod("shop/db"), sticky(time.Hour)}
		old = added(bob, ".4", 1).ofPod("shop/db").recorded()
	)
	tests := []struct {
		name  string
		given given
		first Step
		waits time.Duration
	}{
		{"there is none", given{db, newPod}, Take, 0},
		{"it is gone, and its DEL was lost", given{db, newPod, old}, Look, 0},
		{"it still runs", given{db, newPod, old, runningPod(1, bob, ".4")}, Look, 100 * time.Millisecond},
		{"it is this very one", given{db, added(alice, ".4", newNSID).ofPod("shop/db").recorded(), runningPod(newNSID, alice, ".4").adds(alice)}, Look, 0},
	}
	for _, tt := range tests {
		s := tt.given.scene()
		first := s.add().Decide(s.ledger()).Step
		if d, waited := s.settle(t, s.add()); first != tt.first || d.Step != Take || waited != tt.waits {
			t.Errorf("%s: step %d, and after %v: %s", tt.name, first, waited, decisionOf(d))
		}
	}
}

func TestWhatAChangeLeavesToRemember(t *testing.T) {
	web := added(script, ".2 ::2", 1).ofPod("shop/web")
	tests := []struct {
		name   string
		change Change
		want   string
	}{
		{"a pod's DEL", Change{Action: Release, Cause: Deleted, Lease: web.Lease}, "shop/web eth0 .2, shop/web eth0 ::2"},
		{"a container that is no pod", Change{Action: Release, Cause: Reclaimed, Lease: added(script, ".2", 1).Lease}, "vip eth0 .2"},
		{"an ADD that yields", Change{Action: Release, Cause: Withdrawn, Lease: web.Lease}, ""},
		{"an ADD that succeeds", Change{Action: Allocate, Lease: web.Lease}, ""},
	}
	for _, tt := range tests {
		var got []string
		for _, m := range tt.change.Memories(ago(0)) {
			got = append(got, m.Tenant.Name+" "+m.Tenant.IfName+" "+spell([]netip.Addr{m.Addr}))
		}
		if strings.Join(got, ", ") != tt.want {
			t.Errorf("%s: got %q", tt.name, got)
		}
	}
}

func TestEachRuleThatNeedsMemoriesRemembers(t *testing.T) {
	for _, r := range []Rules{{Sticky: 1}, {ReuseDelay: 1}, {Probe: 1}} {
		if !r.Remembers() {
			t.Errorf("%+v does not", r)
		}
	}
	if (Rules{Wire: "cni0"}).Remembers() {
		t.Error("a pool with no such rule does")
	}
}

func TestForgettable(t *testing.T) {
	memory := func(age time.Duration) Memory { return Memory{Addr: ip(".2"), At: ago(age)} }
	recent, older, spent := memory(time.Second), memory(time.Minute), memory(time.Hour)
	r := Rules{ReuseDelay: time.Hour}
	if got := r.Forgettable([]Memory{recent, spent, older}, ago(0)); !slices.Equal(got, []Memory{spent}) {
		t.Errorf("of a few, it forgets %v", got)
	}
	tooMany := append(slices.Repeat([]Memory{recent}, MostMemories), older)
	if got := r.Forgettable(tooMany, ago(0)); !slices.Equal(got, []Memory{older}) {
		t.Errorf("of one too many, it forgets %d", len(got))
	}
}
