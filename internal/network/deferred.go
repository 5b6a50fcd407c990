package network

import (
	"net/netip"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// A Deferred is a memory that has its address picked last.
type Deferred struct {
	ipam.Memory
	Why       ipam.Deferral
	Age, Left time.Duration
}

// deferred returns the memories that are in force, for addresses that the pool
// offers. Of a leased address that can only be a neighbour's answer since the lease began.
func (s *Snapshot) deferred(leases []ipam.Lease) (all []Deferred) {
	if len(s.memories) == 0 {
		return nil
	}
	since := map[netip.Addr]time.Time{}
	for _, l := range leases {
		for _, addr := range l.Addrs {
			since[addr] = l.Since
		}
	}
	for _, m := range s.memories {
		why, left := s.Pool.Defers(m, s.now)
		began, leased := since[m.Addr]
		inForce := why != "" && !leased && !s.Pool.RequestOnly.Contains(m.Addr)
		if why == ipam.Answered {
			inForce = m.At.Wall.After(began)
		}
		if inForce && s.Pool.Offers(m.Addr) {
			all = append(all, Deferred{m, why, s.now.Sub(m.At), left})
		}
	}
	return all
}
