// Package ipam decides which address an attachment gets and whether a lease
// still has a holder. It does no I/O: callers bring the leases, host-local's
// records and a view of the kernel, and carry out what it returns.
package ipam

import (
	"net/netip"
	"slices"
	"strings"
)

// A Range is a run of addresses within one subnet.
type Range struct {
	Span
	Subnet  netip.Prefix
	Gateway netip.Addr // never picked; may lie outside Subnet; zero if there is none
}

// A RangeSet is a non-empty list of disjoint ranges of one family. An
// attachment gets one address from each set.
type RangeSet []Range

// Contains reports whether addr lies in one of the set's ranges.
func (s RangeSet) Contains(addr netip.Addr) bool {
	return s.index(addr) >= 0
}

func (s RangeSet) index(addr netip.Addr) int {
	return slices.IndexFunc(s, func(r Range) bool { return r.Contains(addr) })
}

// Overlaps reports whether the sets share an address.
func (s RangeSet) Overlaps(other RangeSet) bool {
	return slices.ContainsFunc(s, func(a Range) bool {
		return slices.ContainsFunc(other, func(b Range) bool { return a.Overlaps(b.Span) })
	})
}

// String spells the set as host-local's errors do.
func (s RangeSet) String() string {
	parts := make([]string, len(s))
	for i, r := range s {
		parts[i] = r.String()
	}
	return strings.Join(parts, ",")
}

// LiveCheck says which holders in the kernel keep an address from being picked.
type LiveCheck string

// The values of the config key liveCheck. The zero value acts as CheckNode.
const (
	CheckNode    LiveCheck = "node"    // anything live on the node
	CheckNetwork LiveCheck = "network" // sandboxes stamped for this network
	CheckOff     LiveCheck = "off"     // nothing: no stamp and no scan
)

// Reclaim says on what evidence a lease's address can go to another.
type Reclaim string

// The values of the config key reclaim. The zero value acts as ReclaimPresumed.
const (
	ReclaimPresumed Reclaim = "presumed" // on proof, or on presumption rather than refuse an ADD
	ReclaimProven   Reclaim = "proven"   // on proof alone
)

// Wiring is what a network's config says of how its pods are linked to the node.
type Wiring struct {
	Plugin string // the main plugin; empty if the IPAM plugin is called directly
	Bridge string // the bridge plugin's bridge
}

// CallsIPAMFirst reports whether the main plugin makes the pod's interface
// only once it has the addresses.
func (w Wiring) CallsIPAMFirst() bool { return w.Plugin == "ptp" }

// MadeOfMacvlans reports whether a view has to find out if it has [View.Missed] a pod.
func (w Wiring) MadeOfMacvlans() bool { return w.Plugin == "macvlan" }

// A Pool is what one network hands out. The zero value has no addresses.
type Pool struct {
	Sets      []RangeSet // disjoint, in the order of the result
	Exclude   Spans
	LiveCheck LiveCheck
	Reclaim   Reclaim `json:",omitzero"`
	Wiring    Wiring  `json:",omitzero"`
	Rules
}

// Contains reports whether addr lies in one of the pool's ranges, or is request-only in the subnet of one.
func (p Pool) Contains(addr netip.Addr) bool {
	return p.setOf(addr) < len(p.Sets)
}

// setOf returns the index of the set that holds addr, or len(p.Sets).
func (p Pool) setOf(addr netip.Addr) int {
	set, _ := p.RangeOf(addr)
	return set
}

// inOrder sorts addrs as a result lists them; those out of range come last.
func (p Pool) inOrder(addrs []netip.Addr) []netip.Addr {
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return p.setOf(a) - p.setOf(b) })
	return addrs
}
