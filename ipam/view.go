package ipam

import (
	"net/netip"
	"slices"
	"time"
)

// A Stamp is one entry in the alias of a sandbox's lo. A privileged pod can
// write its own, so it may keep an address busy but never frees one.
type Stamp struct {
	Owner   Owner
	Network string
	Addrs   []netip.Addr
}

// A Sandbox is a live network namespace other than the node's.
type Sandbox struct {
	NSID   NSID
	Addrs  []netip.Addr // on any interface
	Stamps []Stamp
	// Hollow is set where a link leads out of the namespace but it shows no
	// routable address, as with a VM.
	Hollow bool
}

// A Caller is the attachment that a CNI call is about, in a real sandbox.
type Caller struct {
	Owner  Owner
	NSID   NSID
	Path   string
	Addrs  []netip.Addr // on its interface
	Adding bool
}

// A View is what the kernel showed at one moment.
type View struct {
	Node      Node
	BootTime  time.Time
	Now       time.Time
	NodeAddrs []netip.Addr
	Sandboxes []Sandbox       // by ascending NSID
	Unread    map[NSID]string // namespaces that may exist but could not be read, and why
	Paths     map[string]NSID // where the recorded paths lead; absent if to no namespace
	Blind     string          // why absence from this view proves nothing; empty if it does
	Caller    *Caller
}

// A Holder is something live that has an address.
type Holder struct {
	NSID    NSID   // NoNSID for the node itself
	Owner   Owner  // known if a stamp names the address
	Network string // of that stamp
	Applied bool   // the address is on an interface
}

// Holders maps each address that is in use, as far as check cares, to who uses it.
func (v *View) Holders(network string, check LiveCheck) map[netip.Addr][]Holder {
	holders := make(map[netip.Addr][]Holder, len(v.Sandboxes))
	add := func(addr netip.Addr, h Holder) {
		if check != CheckNetwork || h.Network == network {
			holders[addr] = append(holders[addr], h)
		}
	}
	for _, addr := range v.NodeAddrs {
		add(addr, Holder{NSID: NoNSID, Applied: true})
	}
	for _, s := range v.Sandboxes {
		for _, stamp := range s.Stamps {
			for _, addr := range stamp.Addrs {
				add(addr, Holder{s.NSID, stamp.Owner, stamp.Network, slices.Contains(s.Addrs, addr)})
			}
		}
		for _, addr := range s.Addrs {
			if !slices.ContainsFunc(s.Stamps, func(st Stamp) bool { return slices.Contains(st.Addrs, addr) }) {
				add(addr, Holder{NSID: s.NSID, Applied: true})
			}
		}
	}
	return holders
}

// Is reports whether the holder of addr is the caller's own attachment to network.
func (c *Caller) Is(h Holder, network string, addr netip.Addr) bool {
	if c == nil || h.NSID != c.NSID || h.NSID == NoNSID {
		return false
	}
	if h.Owner.Known() && (h.Owner != c.Owner || h.Network != network) {
		return false
	}
	return !h.Applied || slices.Contains(c.Addrs, addr)
}

func (v *View) sandbox(id NSID) (Sandbox, bool) {
	i, found := slices.BinarySearchFunc(v.Sandboxes, id, func(s Sandbox, id NSID) int { return int(s.NSID) - int(id) })
	if !found {
		return Sandbox{}, false
	}
	return v.Sandboxes[i], true
}
