package kernel

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

// Scan is the part of a view that shows who else has the granted addresses.
// Every ADD runs it, so it reads only their families, and leaves the stamp of
// a namespace unread where that shows addresses of their subnets already. The
// caller's own stamp is always read.
func (h *Host) Scan(grants []ipam.Grant, own ipam.NSID, check ipam.LiveCheck) (*ipam.View, error) {
	var families []uint8
	for _, g := range grants {
		if family := familyOf(g); !slices.Contains(families, family) {
			families = append(families, family)
		}
	}
	v, err := h.nodeView(families)
	if err != nil || v.Blind != "" {
		return v, err
	}
	ids, err := h.conn.nsids()
	if err != nil {
		return nil, fmt.Errorf("list the network namespaces: %w", err)
	}
	for _, id := range ids {
		s := ipam.Sandbox{NSID: id}
		s.Addrs, err = h.conn.addrs(id, families)
		holds := slices.ContainsFunc(grants, func(g ipam.Grant) bool { return slices.Contains(s.Addrs, g.Addr) })
		settled := !slices.ContainsFunc(grants, func(g ipam.Grant) bool { return !slices.ContainsFunc(s.Addrs, g.Subnet.Contains) })
		if err == nil && settled && !holds && id != own && check != ipam.CheckNetwork {
			continue
		}
		if err == nil || errors.Is(err, errInterrupted) {
			s.Stamps, err = h.conn.stamps(id)
		}
		if err != nil && !gone(err) && !errors.Is(err, unix.EACCES) {
			return nil, fmt.Errorf("read network namespace %d: %w", id, err)
		}
		note(v, s, err)
	}
	return v, nil
}

func familyOf(g ipam.Grant) uint8 {
	if g.Addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}
