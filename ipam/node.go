package ipam

import (
	"net/netip"
	"slices"
)

// A NodeUse says how the node itself uses an address.
type NodeUse uint8

// The uses of an address.
const (
	NotOnNode NodeUse = iota
	// OnSilentDevice is an address that is only on Ethernet devices that answer
	// no ARP, such as kube-ipvs0. It is there for the node to accept a service's traffic.
	OnSilentDevice
	// OnInterface is an address on any other device: a tunnel's or a VRF's too.
	OnInterface
)

// nodeKeeps reports whether the node's own use of addr keeps this ADD off it. A
// service's address is never picked, but a pod that asks for it can have it.
func (a Add) nodeKeeps(l Ledger, addr netip.Addr) bool {
	if l.OnNode == nil || a.Pool.LiveCheck == CheckOff || a.Pool.LiveCheck == CheckNetwork {
		return false
	}
	use := l.OnNode(addr)
	if use == OnSilentDevice {
		return !slices.Contains(slices.Concat(a.Wanted, a.Stamped, a.earlier), addr)
	}
	return use == OnInterface
}

// hasRival reports whether something else uses addr. A view does not list the
// node's addresses, so the node joins rivals as it is found to have one.
func (a Add) hasRival(l Ledger, rivals map[netip.Addr][]Holder, addr netip.Addr) bool {
	if rivals[addr] == nil && a.nodeKeeps(l, addr) {
		rivals[addr] = []Holder{{NSID: NoNSID, Applied: true}}
	}
	return rivals[addr] != nil
}
