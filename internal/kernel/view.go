package kernel

import (
	"cmp"
	"errors"
	"fmt"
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
func (h *Host) View(leases []ipam.Lease) (*ipam.View, error) {
	v, err := h.nodeView(bothFamilies)
	if err != nil || v.Blind != "" {
		return v, err
	}
	// Seeking comes before any reading: it can give a namespace the id that another has just left.
	sought := h.seek(v, leases)
	listed, err := h.conn.nsids()
	if err != nil {
		return nil, err
	}
	readings, err := readSandboxes(sortedSet(append(sought, listed...)))
	if err != nil {
		return nil, err
	}
	for _, r := range readings {
		if r.err == nil && len(r.Stamps) == 0 && !slices.ContainsFunc(r.Addrs, netip.Addr.IsGlobalUnicast) {
			r.Hollow, r.err = h.linksOut(r.NSID)
		}
		r.addTo(v)
	}
	if h.self != nil {
		// A namespace can have an id for itself, and reading others can give it one.
		self := h.NSID(h.self)
		v.Sandboxes = slices.DeleteFunc(v.Sandboxes, func(s ipam.Sandbox) bool { return s.NSID == self })
	}
	return v, nil
}

// seek returns the ids that paths and leases lead to, and notes the leases' paths in v.
func (h *Host) seek(v *ipam.View, leases []ipam.Lease) []ipam.NSID {
	ids := h.search()
	v.Paths = map[string]ipam.NSID{}
	for _, l := range leases {
		if ev := l.Evidence; ev.Node == h.Node {
			ids = append(ids, ev.NSID)
		} else if id, ok := h.identifyPath(ev.Path); ok {
			v.Paths[ev.Path], ids = id, append(ids, id)
		}
	}
	return ids
}

// nodeView starts a view with the node's own addresses.
func (h *Host) nodeView(families []uint8) (v *ipam.View, err error) {
	v = h.EmptyView()
	v.Blind = h.blind
	if h.conn == nil {
		return v, nil
	}
	if v.NodeAddrs, err = h.conn.appendAddrs(nil, ipam.NoNSID, families); err != nil {
		return nil, fmt.Errorf("read the node's addresses: %w", err)
	}
	return v, nil
}

// A reading is what could be read of a sandbox.
type reading struct {
	ipam.Sandbox
	err error
}

// addTo adds the sandbox to the view, unless it is gone. One that cannot be
// read must not blind the view to the others.
func (r reading) addTo(v *ipam.View) {
	if gone(r.err) {
		return
	}
	if r.err != nil {
		v.Unread[r.NSID] = r.err.Error()
	}
	if r.err == nil || len(r.Addrs)+len(r.Stamps) > 0 {
		v.Sandboxes = append(v.Sandboxes, r.Sandbox)
	}
}

// readSandboxes reads stamps and addresses, half of them on another core.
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
	c, err := dialReader()
	if err != nil {
		return err
	}
	defer c.close()
	for i := range readings {
		r := &readings[i]
		if r.Stamps, r.err = c.stamps(r.NSID); r.err == nil {
			r.Addrs, r.err = c.appendAddrs(nil, r.NSID, bothFamilies)
		}
	}
	return nil
}

// linksOut reports whether a sandbox may have a link to another namespace. It
// needs the host's large buffer: a dump ends, with no error, at a link that does not fit.
func (h *Host) linksOut(id ipam.NSID) (bool, error) {
	peers, err := h.conn.peers(id)
	if errors.Is(err, errInterrupted) {
		return true, nil
	}
	return len(peers) > 0 || err != nil, err
}

func (c *conn) stamps(id ipam.NSID) ([]ipam.Stamp, error) {
	alias, err := c.alias(id)
	stamps, _ := parseStamps(alias)
	return stamps, err
}
