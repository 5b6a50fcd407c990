package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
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
	listed, err := h.conn.nsids()
	if err != nil {
		return nil, err
	}
	// Reading the listed ones takes about as long as the search for others.
	var (
		beside    sync.WaitGroup
		readings  []reading
		besideErr error
	)
	beside.Go(func() { readings, besideErr = readSandboxes(listed) })
	unlisted := slices.DeleteFunc(h.seek(v, leases), func(id ipam.NSID) bool {
		_, found := slices.BinarySearch(listed, id)
		return found
	})
	beside.Wait()
	more, err := readSandboxes(unlisted)
	if err := cmp.Or(besideErr, err); err != nil {
		return nil, err
	}
	readings = append(readings, more...)
	slices.SortFunc(readings, func(a, b reading) int { return int(a.NSID - b.NSID) })
	for _, r := range readings {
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
	return sortedSet(ids)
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

func readSandboxes(ids []ipam.NSID) ([]reading, error) {
	c, err := dialReader()
	if err != nil {
		return nil, err
	}
	defer c.close()
	readings := make([]reading, len(ids))
	for i, id := range ids {
		readings[i].Sandbox, readings[i].err = c.sandbox(id)
	}
	return readings, nil
}

func (c *conn) sandbox(id ipam.NSID) (s ipam.Sandbox, err error) {
	s.NSID = id
	if s.Stamps, err = c.stamps(id); err != nil {
		return s, err
	}
	if s.Addrs, err = c.appendAddrs(nil, id, bothFamilies); err != nil {
		return s, err
	}
	if len(s.Stamps) == 0 && !slices.ContainsFunc(s.Addrs, netip.Addr.IsGlobalUnicast) {
		var peers []ipam.NSID
		peers, err = c.peers(id)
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
