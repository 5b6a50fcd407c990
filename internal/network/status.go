package network

import (
	"fmt"
	"net/netip"

	"github.com/host-ledger/host-ledger/internal/kernel"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// Status returns why an ADD could not be served now. It writes nothing, and
// unless a full pool is to fail it, takes no lock.
func (n Network) Status() error {
	if err := kernel.CheckWritable(n.Dir()); err != nil {
		return err
	}
	if err := n.checkPersistent(); err != nil {
		return err
	}
	if err := store.CheckFormat(n.Dir()); err != nil || !n.FailWhenFull {
		return err
	}
	return n.checkRoom()
}

func (n Network) checkPersistent() error {
	if !n.RequirePersistent {
		return nil
	}
	where, err := kernel.Volatility(n.Dir())
	if err == nil && where != "" {
		err = fmt.Errorf("%w, and ipam.dataDir %s is %s", ErrVolatile, n.DataDir, where)
	}
	return err
}

// checkRoom returns the refusal that an ADD would meet after its recovery pass.
func (n Network) checkRoom() error {
	s, err := n.Inspect()
	if err != nil {
		return err
	}
	// Judged as an ADD would be, or a node that was recreated would never be sent one.
	if s.View.Blind == foreignView {
		s.View.Blind, s.View.Caller = "", &ipam.Caller{NSID: ipam.NoNSID, Adding: true}
	}
	taken := s.View.Holders(n.Name, s.Pool.LiveCheck)
	for _, l := range s.Preview(ipam.Policy{}).Leases {
		for _, addr := range l.Addrs {
			taken[addr] = nil
		}
	}
	_, refusal := s.Pool.Pick(ipam.Request{}, func(addr netip.Addr) bool {
		_, found := taken[addr]
		return found
	})
	if refusal != nil {
		return refusal
	}
	return nil
}
