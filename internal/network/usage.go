package network

import (
	"fmt"
	"maps"
	"math/big"
	"net/netip"
	"slices"
	"strings"

	"github.com/host-ledger/host-ledger/ipam"
)

// NearlyFull is the share of a range set above which an operator is warned.
const NearlyFull = 0.8

// A Usage counts the addresses of one range set.
type Usage struct {
	// Set is empty for the leases that lie in no range, which have no capacity.
	Set            ipam.RangeSet
	Capacity, Free *big.Int // of addresses that can be picked
	Leased         map[ipam.State]int
	Presumed       int // of the unknown, those that an ADD would take over
	Other          int // not leased, but in use by the node or another network
}

// Share returns how much of the capacity no ADD could have, from 0 to 1.
func (u Usage) Share() float64 {
	if u.Capacity.Sign() == 0 {
		return 1
	}
	available := new(big.Int).Add(u.Free, big.NewInt(int64(u.Presumed)))
	share, _ := new(big.Rat).SetFrac(new(big.Int).Sub(u.Capacity, available), u.Capacity).Float64()
	return share
}

// Ranges spells the set, with a subnet in place of each range that is all of one.
func (u Usage) Ranges() string {
	parts := make([]string, len(u.Set))
	for i, r := range u.Set {
		whole := ipam.SpanOf(r.Subnet)
		if parts[i] = r.String(); r.First.Prev() == whole.First && (r.Last == whole.Last || r.Last.Is4() && r.Last.Next() == whole.Last) {
			parts[i] = r.Subnet.String()
		}
	}
	return strings.Join(parts, ",")
}

// Usage returns an entry for each range set, and a last one if any lease lies outside them.
func (r *Report) Usage(network string) []Usage {
	usage := make([]Usage, len(r.Pool.Sets)+1)
	for i, set := range append(slices.Clone(r.Pool.Sets), nil) {
		usage[i] = Usage{Set: set, Capacity: capacity(set, r.Pool.Exclude), Leased: map[ipam.State]int{}}
		usage[i].Free = new(big.Int).Set(usage[i].Capacity)
	}
	one := big.NewInt(1)
	take := func(addr netip.Addr) *Usage {
		u := &usage[slices.IndexFunc(usage, func(u Usage) bool { return u.Set == nil || u.Set.Contains(addr) })]
		if r.Pool.Offers(addr) {
			u.Free.Sub(u.Free, one)
		}
		return u
	}
	unleased := r.View.Holders(network, r.Pool.LiveCheck)
	for _, l := range r.Leases {
		v := r.Judge.Verdict(l)
		for _, addr := range l.Addrs {
			u := take(addr)
			if u.Leased[v.State]++; v.Presumed && r.Pool.Offers(addr) {
				u.Presumed++
			}
			delete(unleased, addr)
		}
	}
	for addr := range unleased {
		if r.Pool.Offers(addr) {
			take(addr).Other++
		}
	}
	return slices.DeleteFunc(usage, func(u Usage) bool { return u.Set == nil && len(u.Leased) == 0 })
}

func capacity(set ipam.RangeSet, exclude ipam.Spans) *big.Int {
	total := new(big.Int)
	for _, r := range set {
		total.Add(total, overlap(r.Span, r.Span))
		for _, excluded := range exclude {
			if r.Overlaps(excluded) {
				total.Sub(total, overlap(r.Span, excluded))
			}
		}
		if r.Contains(r.Gateway) && !exclude.Contains(r.Gateway) {
			total.Sub(total, big.NewInt(1))
		}
	}
	return total
}

// overlap counts the addresses that two overlapping spans share.
func overlap(a, b ipam.Span) *big.Int {
	ends := []netip.Addr{a.First, a.Last, b.First, b.Last}
	slices.SortFunc(ends, netip.Addr.Compare)
	first, last := new(big.Int).SetBytes(ends[1].AsSlice()), new(big.Int).SetBytes(ends[2].AsSlice())
	return last.Sub(last, first).Add(last, big.NewInt(1))
}

// A Duplicate is an address that more than one network namespace has.
type Duplicate struct {
	Addr    netip.Addr
	Holders []ipam.Holder
}

// Duplicates returns those among the network's addresses, in numerical order.
func (r *Report) Duplicates(network string) (duplicates []Duplicate) {
	leased := map[netip.Addr]bool{}
	for _, l := range r.Leases {
		for _, addr := range l.Addrs {
			leased[addr] = true
		}
	}
	all := r.View.Holders(network, r.Pool.LiveCheck)
	for _, addr := range slices.SortedFunc(maps.Keys(all), netip.Addr.Compare) {
		holders := slices.CompactFunc(all[addr], func(a, b ipam.Holder) bool { return a.NSID == b.NSID })
		if len(holders) > 1 && (leased[addr] || r.Pool.Offers(addr)) {
			duplicates = append(duplicates, Duplicate{addr, holders})
		}
	}
	return duplicates
}

// Place says where and how a holder has an address. path may be empty.
func Place(h ipam.Holder, path string) string {
	if h.NSID == ipam.NoNSID {
		return "on one of the node's own interfaces"
	}
	place := fmt.Sprintf("namespace %d", h.NSID)
	if path != "" {
		place += " (" + path + ")"
	}
	switch {
	case !h.Applied:
		return fmt.Sprintf("in the stamp of %s for network %s, on no interface", place, h.Network)
	case h.Owner.Known():
		return fmt.Sprintf("on an interface in %s, stamped for network %s", place, h.Network)
	}
	return "on an interface in " + place
}
