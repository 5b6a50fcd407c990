package ipam

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func addr(text string) netip.Addr { return netip.MustParseAddr(text) }

func addrs(text string) (list []netip.Addr) {
	for field := range strings.FieldsSeq(text) {
		list = append(list, addr(field))
	}
	return list
}

func rangeOf(subnet, first, last string) Range {
	prefix := netip.MustParsePrefix(subnet)
	return Range{Span{addr(first), addr(last)}, prefix, prefix.Addr().Next()}
}

func TestPick(t *testing.T) {
	small := RangeSet{rangeOf("10.0.0.0/29", "10.0.0.1", "10.0.0.6")}
	top := RangeSet{rangeOf("ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffc/126", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")}
	huge := RangeSet{rangeOf("fd00::/48", "fd00::1", "fd00:0:0:ffff:ffff:ffff:ffff:ffff")}
	tests := []struct {
		name  string
		pool  Pool
		req   Request
		taken string
		want  string // addresses, or a refusal
	}{
		{"skips the gateway", Pool{Sets: []RangeSet{small}}, Request{}, "", "10.0.0.2"},
		{"wraps", Pool{Sets: []RangeSet{small}}, Request{Cursors: addrs("10.0.0.6")}, "10.0.0.2", "10.0.0.3"},
		{"wraps at the end of the address space", Pool{Sets: []RangeSet{top}}, Request{Cursors: []netip.Addr{top[0].Last}}, "", top[0].First.String()},
		{"ignores a cursor out of range", Pool{Sets: []RangeSet{small}}, Request{Cursors: addrs("10.9.0.4")}, "", "10.0.0.2"},
		{"keeps the order of the sets", Pool{Sets: []RangeSet{huge, small}}, Request{Earlier: addrs("10.0.0.5 fd00::9")}, "", "fd00::9 10.0.0.5"},
		{"prefers a wish to the past", Pool{Sets: []RangeSet{small}}, Request{Wanted: addrs("10.0.0.4"), Earlier: addrs("10.0.0.5")}, "", "10.0.0.4"},
		{"passes over an earlier address that is taken", Pool{Sets: []RangeSet{small}}, Request{Earlier: addrs("10.0.0.5")}, "10.0.0.5", "10.0.0.2"},
		{"jumps over an exclusion", Pool{Sets: []RangeSet{huge}, Exclude: Spans{SpanOf(netip.MustParsePrefix("fd00::/49"))}}, Request{}, "", "fd00:0:0:8000::"},
		{"is full", Pool{Sets: []RangeSet{huge, small}}, Request{}, "10.0.0.2 10.0.0.3 10.0.0.4 10.0.0.5 10.0.0.6",
			"failed to allocate for range 1: no IP addresses available in range set: 10.0.0.1-10.0.0.6"},
		{"refuses an excluded wish", Pool{Sets: []RangeSet{small}, Exclude: Spans{{addr("10.0.0.4"), addr("10.0.0.4")}}}, Request{Wanted: addrs("10.0.0.4")}, "",
			"failed to allocate for range 0: requested IP address 10.0.0.4 is not available in range set 10.0.0.1-10.0.0.6"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			grants, refusal := tt.pool.Pick(tt.req, func(a netip.Addr) bool { return slices.Contains(addrs(tt.taken), a) })
			var words []string
			for _, g := range grants {
				words = append(words, g.Addr.String())
			}
			got := strings.Join(words, " ")
			if refusal != nil {
				got = refusal.Error()
			}
			if got != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}

// The naive model lists every address of the set and rotates the list.
func TestPickAgreesWithNaiveModel(t *testing.T) {
	rng := rand.New(rand.NewPCG(seed(t), 0))
	host := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n)}) }
	for range 2000 {
		var (
			set      RangeSet
			all      []netip.Addr
			excluded []Span
		)
		for _, block := range rng.Perm(4)[:1+rng.IntN(3)] {
			first := 8*block + rng.IntN(4)
			r := Range{Span: Span{host(first), host(first + rng.IntN(4))}, Gateway: host(rng.IntN(32))}
			set = append(set, r)
			for a := r.First; r.Contains(a); a = a.Next() {
				all = append(all, a)
			}
		}
		for range rng.IntN(4) {
			first := rng.IntN(32)
			excluded = append(excluded, Span{host(first), host(first + rng.IntN(6))})
		}
		cursor := host(rng.IntN(32))
		at := slices.Index(all, cursor) + 1
		want := slices.DeleteFunc(slices.Concat(all[at:], all[:at]), func(a netip.Addr) bool {
			return a == set[set.index(a)].Gateway || slices.ContainsFunc(excluded, func(s Span) bool { return s.Contains(a) })
		})
		if got := slices.Collect(set.after(cursor, Merge(excluded))); !slices.Equal(got, want) {
			t.Fatalf("set %v after %v without %v:\n got %v\nwant %v", set, cursor, excluded, got, want)
		}
	}
}
