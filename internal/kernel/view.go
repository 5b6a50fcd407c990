package kernel

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

var bothFamilies = []uint8{unix.AF_INET, unix.AF_INET6}

// EmptyView is the view for a network that does not look at the kernel.
func (h *Host) EmptyView() *ipam.View {
	now := time.Now()
	return &ipam.View{Node: h.Node, Now: now, BootTime: bootTime(now), Unread: map[ipam.NSID]string{}}
}

// View reads every namespace that can be found. The sandboxes of the given
// leases are asked for by id, so no verdict rests on a list being complete.
// Namespaces found by path are given an nsid if they have none.
func (h *Host) View(leases []ipam.Lease, wiring ipam.Wiring) (*ipam.View, error) {
	v := h.startView()
	// Seeking comes before any reading: it can give a namespace the id that another has just left.
	sought := h.seek(v, leases)
	if v.Blind != "" {
		return v, nil
	}
	var found map[ipam.NSID]string
	found, v.Searched = h.search()
	listed, err := h.conn.nsids()
	if err != nil {
		return nil, err
	}
	self := h.identifySelf()
	if self == ipam.NoNSID {
		v.Blind = "telling which links lead to the node needs " + ownNamespace
	}
	ids := sortedSet(slices.Concat(sought, slices.Collect(maps.Keys(found)), listed))
	readings, err := readSandboxes(slices.DeleteFunc(ids, func(id ipam.NSID) bool { return id == self }))
	if err != nil {
		return nil, err
	}
	ports := &ports{conn: h.conn, self: self}
	var claimed []netip.Addr
	for _, r := range readings {
		if !gone(r.err) {
			r.Path, r.Links = found[r.NSID], ports.linksOf(r)
			r.addTo(v)
			claimed = append(claimed, stampedOnly(r.Sandbox)...)
		}
	}
	v.Missed = wiring.MadeOfMacvlans() && h.conn.missesMacvlan(readings)
	h.followUnstamped(v, leases)
	return v, h.addNodeAddrs(v, claimed)
}

// seek returns the ids of the leases' sandboxes. Another node's can be found only by their paths.
func (h *Host) seek(v *ipam.View, leases []ipam.Lease) (ids []ipam.NSID) {
	v.Paths, v.Cookies = map[string]ipam.NSID{}, map[string]uint64{}
	for _, l := range leases {
		ev := l.Evidence
		if ev.Node.Netns == h.Node.Netns { // this node may have called under another boot id
			ids = append(ids, ev.NSID)
		}
		if ev.Node != h.Node && ev.Path != "" {
			ids = append(ids, h.follow(v, ev.Path, true))
		}
	}
	return ids
}

// followUnstamped follows the paths of this node's leases. Entering a namespace
// is slow, so it passes over those whose stamp is in the view.
func (h *Host) followUnstamped(v *ipam.View, leases []ipam.Lease) {
	stamped := map[netip.Addr]ipam.Owner{}
	for _, s := range v.Sandboxes {
		for _, st := range s.Stamps {
			stamped[st.Addrs[0]] = st.Owner
		}
	}
	for _, l := range leases {
		if ev := l.Evidence; ev.Node == h.Node && ev.Cookie != 0 && stamped[l.Addrs[0]] != l.Owner {
			h.follow(v, ev.Path, false)
		}
	}
}

// startView returns an empty view that says whether this process is blind.
func (h *Host) startView() *ipam.View {
	v := h.EmptyView()
	v.Blind = h.blind
	return v
}

// A reading is what could be read of a sandbox.
type reading struct {
	ipam.Sandbox
	ifAddrs []ifAddr
	links   map[int32]link
	err     error
}

// addTo adds the sandbox to the view. One that cannot be read must not blind
// the view to the others.
func (r reading) addTo(v *ipam.View) {
	if r.err != nil {
		v.Unread[r.NSID] = r.err.Error()
	}
	bare := len(r.Stamps) == 0 && !slices.ContainsFunc(r.Addrs, netip.Addr.IsGlobalUnicast)
	r.Hollow = bare && len(r.Links) > 0 //nolint:staticcheck // deprecated, and kept true
	v.Sandboxes = append(v.Sandboxes, r.Sandbox)
}

// readSandboxes reads stamps, addresses and links, half of them on another core.
func readSandboxes(ids []ipam.NSID) ([]reading, error) {
	readings := make([]reading, len(ids))
	for i, id := range ids {
		readings[i].NSID = id
	}
	half, other := len(ids)/2, make(chan error)
	go func() { other <- fill(readings[:half]) }()
	err := fill(readings[half:])
	return readings, cmp.Or(<-other, err)
}

func fill(readings []reading) error {
	if len(readings) == 0 {
		return nil
	}
	// Links need large datagrams, and the kernel would zero as much for each short dump.
	large, err := dialReader(largeBuffer)
	if err != nil {
		return err
	}
	defer large.close()
	small, err := dialReader(smallBuffer())
	if err != nil {
		return err
	}
	defer small.close()
	_, _ = large.lo(ipam.NoNSID) // until it has been read from, a socket gets small datagrams
	for i := range readings {
		readings[i].err = readings[i].read(large, small)
	}
	return nil
}

// read takes the links before the addresses and the stamp, in the order in
// which a pod gets them, so that one that is starting shows no hiding place
// that it no longer has.
func (r *reading) read(large, small *conn) error {
	links, linksErr := large.links(r.NSID)
	r.links = links
	stamp, err := small.addrsThenStamp(r.NSID, bothFamilies, func(a ifAddr) {
		if !a.addr.IsLoopback() {
			r.ifAddrs, r.Addrs = append(r.ifAddrs, a), append(r.Addrs, a.addr)
		}
	})
	stamp.addTo(&r.Sandbox)
	return cmp.Or(err, linksErr)
}
