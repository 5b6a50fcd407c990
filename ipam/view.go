package ipam

import (
	"net/netip"
	"slices"
	"time"
)

// A Stamp is one entry of those that a sandbox bears on its lo. A privileged
// pod can write its own, so it may keep an address busy but never frees another's.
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
	// Hollow is set where a link leads to the node but the namespace shows
	// neither a stamp nor a routable address.
	//
	// Deprecated: the verdicts go by Links.
	Hollow bool

	Spilled []Stamp           // those of Stamps that are in lo's alternative names
	Marks   []Owner           // attachments that have no address: their ADD is under way, or their DEL is left to a pass
	Pods    map[string]string // the pod's name, by container ID
	Links   []Link            // to this node
	Path    string            // where a search found it, if one did
}

// A Link leads from a sandbox to the node.
type Link struct {
	Name  string       // in the sandbox
	Addrs []netip.Addr // on it, but for those from SLAAC
	Port  Port         // zero unless it is a veth
}

// A Port is where a veth ends in the node.
type Port struct {
	Veth   bool
	Bridge string // empty if the node's end is on none
	// The rest is known only for a link that no stamp accounts for.
	Addrs   []netip.Prefix // the node's, on that bridge or else on its end of the veth
	Outward bool           // the node reaches the world through it, or its far end is on a switch
}

// A Caller is the attachment that a CNI call is about, in a real sandbox.
type Caller struct {
	Owner  Owner
	NSID   NSID
	Path   string
	Addrs  []netip.Addr // on its interface
	Adding bool

	HasInterface bool
	Shut         bool // Addrs is not known: the sandbox could not be entered, or the interface may be another's
}

// OfAdd returns the caller as an ADD may know it. If the main plugin has yet to
// make the interface, one that has its name may be another attachment's.
func (c Caller) OfAdd(w Wiring) Caller {
	if w.CallsIPAMFirst() && c.HasInterface {
		c.Addrs, c.Shut = nil, true
	}
	return c
}

// A View is what the kernel showed at one moment, and from where.
type View struct {
	Node      Node
	BootTime  time.Time
	Now       time.Time
	NodeAddrs []netip.Addr    // of the node's own, at least those that only a stamp claims
	Sandboxes []Sandbox       // by ascending NSID
	Unread    map[NSID]string // namespaces that may exist but could not be read, and why
	Paths     map[string]NSID // where the paths of leases with no stamp in sight lead; absent if to no namespace
	Blind     string          // why absence from this view proves nothing; empty if it does
	Caller    *Caller

	Cookies   map[string]uint64 // of the namespaces in Paths, where they could be read
	Searched  bool              // the folders where runtimes pin sandboxes are in sight
	Missed    bool              // the node receives for a MAC that no link in sight has, as for a macvlan pod that was not found
	Local     bool              // the data directory is on a filesystem that only one kernel mounts
	LocalBoot bool              // it is, and Node.Boot is that kernel's own
	Nodes     Roster            // with this call, if it is a node's
	Cached    map[Owner]string  // the attachments that a runtime's cache has, with their pods' names
}

// A Holder is something live that has an address.
type Holder struct {
	NSID    NSID   // NoNSID for the node itself
	Owner   Owner  // known if a stamp names the address
	Network string // of that stamp
	Applied bool   // the address is on an interface
}

// anonymous reports whether h is a sandbox that has the address with no stamp for it.
func anonymous(h Holder) bool { return h.NSID != NoNSID && !h.Owner.Known() }

func applied(h Holder) bool { return h.Applied }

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
	if !c.in(h.NSID) {
		return false
	}
	if h.Owner.Known() && !h.stampedFor(network, c.Owner) {
		return false
	}
	return !h.Applied || slices.Contains(c.Addrs, addr)
}

// in reports whether there is a caller, and its sandbox is this one.
func (c *Caller) in(id NSID) bool { return c != nil && id != NoNSID && c.NSID == id }

func (h Holder) stampedFor(network string, o Owner) bool {
	return h.Network == network && o.Covers(h.Owner)
}

// sandbox returns an empty one if no namespace in the view has the id.
func (v *View) sandbox(id NSID) (Sandbox, bool) {
	i, found := slices.BinarySearchFunc(v.Sandboxes, id, func(s Sandbox, id NSID) int { return int(s.NSID) - int(id) })
	if !found {
		return Sandbox{}, false
	}
	return v.Sandboxes[i], true
}

// attachments returns those that the sandbox is stamped or marked for.
func (v *View) attachments(s Sandbox) []Owner {
	owners := slices.Clone(s.Marks)
	for _, st := range s.Stamps {
		owners = append(owners, st.Owner)
	}
	if v.Caller.in(s.NSID) && v.Caller.Adding {
		owners = append(owners, v.Caller.Owner) // it may lack the privilege to mark
	}
	return owners
}

func (s Sandbox) hasLink(name string) bool {
	return slices.ContainsFunc(s.Links, func(l Link) bool { return l.Name == name })
}
