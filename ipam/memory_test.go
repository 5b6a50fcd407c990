package ipam

import (
	"math/rand/v2"
	"net/netip"
	"slices"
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
	for range 500 {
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
