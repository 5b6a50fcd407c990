package kernel

import (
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
	ids := h.search()
	v.Paths = map[string]ipam.NSID{}
	for _, l := range leases {
		if ev := l.Evidence; ev.Node == h.Node {
			ids = append(ids, ev.NSID)
		} else if id, ok := h.identifyPath(ev.Path); ok {
			v.Paths[ev.Path], ids = id, append(ids, id)
		}
	}
	listed, err := h.conn.nsids()
	if err != nil {
		return nil, err
	}
	for _, id := range sortedSet(append(ids, listed...)) {
		s, err := h.readSandbox(id)
		note(v, s, err)
	}
	if h.self != nil {
		// A namespace can have an id for itself, and reading others can give it one.
		self := h.NSID(h.self)
		v.Sandboxes = slices.DeleteFunc(v.Sandboxes, func(s ipam.Sandbox) bool { return s.NSID == self })
	}
	return v, nil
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

// note adds what was read of a sandbox to the view, unless it is gone. One
// that cannot be read must not blind the view to the others.
func note(v *ipam.View, s ipam.Sandbox, err error) {
	if gone(err) {
		return
	}
	if err != nil {
		v.Unread[s.NSID] = err.Error()
	}
	if err == nil || len(s.Addrs)+len(s.Stamps) > 0 {
		v.Sandboxes = append(v.Sandboxes, s)
	}
}

func (h *Host) readSandbox(id ipam.NSID) (s ipam.Sandbox, err error) {
	s.NSID = id
	if s.Stamps, err = h.conn.stamps(id); err != nil {
		return s, err
	}
	if s.Addrs, err = h.conn.appendAddrs(nil, id, bothFamilies); err != nil {
		return s, err
	}
	if len(s.Stamps) == 0 && !slices.ContainsFunc(s.Addrs, netip.Addr.IsGlobalUnicast) {
		var peers []ipam.NSID
		peers, err = h.conn.peers(id)
		s.Hollow = len(peers) > 0 || err != nil
		if errors.Is(err, errInterrupted) {
			err = nil
		}
	}
	return s, err
}

func (c *conn) stamps(id ipam.NSID) ([]ipam.Stamp, error) {
	alias, err := c.alias(id)
	stamps, _ := parseStamps(alias)
	return stamps, err
}
