package network

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/host-ledger/host-ledger/ipam"
)

func TestCapacityIsWhatThePoolOffers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	addr := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }
	span := func(from, within int) ipam.Span {
		first := from + random.IntN(within)
		return ipam.Span{First: addr(first), Last: addr(first + random.IntN(within))}
	}
	for range 500 {
		set := ipam.RangeSet{{Span: span(220, 20), Gateway: span(220, 30).First}, {Span: span(260, 20), Gateway: span(250, 30).First}}
		pool := ipam.Pool{Sets: []ipam.RangeSet{set}, Exclude: ipam.Merge([]ipam.Span{span(210, 30), span(240, 20), span(270, 5)})}
		var want int64
		for n := range 512 {
			if pool.Offers(addr(n)) {
				want++
			}
		}
		if got := pool.Drawn(set).Size(); got.Int64() != want {
			t.Fatalf("%+v: capacity %v, but it offers %d", pool, got, want)
		}
	}
}
