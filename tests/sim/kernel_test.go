package sim_test

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// A machine is a kernel, from its boot to its end.
type machine struct {
	boot   string
	uptime time.Duration
	inodes table // of its namespaces
}

// A table gives each namespace the lowest number that is free, as the kernel does.
type table []*sandbox

func (t *table) numberOf(s *sandbox) int {
	if i := slices.Index(*t, s); i >= 0 {
		return i
	}
	i := slices.IndexFunc(*t, func(s *sandbox) bool { return s.gone })
	if i < 0 {
		i, *t = len(*t), append(*t, nil)
	}
	(*t)[i] = s
	return i
}

// A node is a network namespace in which calls run.
type node struct {
	index   int
	machine *machine
	cookie  uint64
	standIn string // for the boot id
	nsids   table
}

// A vantage is where a process runs: in a node, with some mounts.
type vantage struct {
	*node
	pinsOf    *node // whose /run/netns it has, if any
	freshProc bool  // with the kernel's boot id
}

func (n *node) vantage() vantage { return vantage{node: n, pinsOf: n} }

func (v vantage) ownBoot() bool { return v.standIn == "" || v.freshProc }

func (v vantage) id() ipam.Node {
	if v.ownBoot() {
		return ipam.Node{Boot: v.machine.boot, Netns: v.cookie}
	}
	return ipam.Node{Boot: v.standIn, Netns: v.cookie}
}

// identify gives a sandbox an nsid if it has none.
func (n *node) identify(s *sandbox) ipam.NSID { return ipam.NSID(n.nsids.numberOf(s)) }

func (n *node) nsid(s *sandbox) ipam.NSID { return ipam.NSID(slices.Index(n.nsids, s)) }

// A sandbox is a pod's network namespace.
type sandbox struct {
	node          *node
	cookie, inode uint64
	path          string // empty once it is unpinned
	users         int    // calls that hold it open
	gone          bool
	links         []*link
	stamp         []ipam.Stamp // an entry with no address is a mark
	tampered      bool         // its pod has written to the stamp
}

type link struct {
	name    string
	network *network // nil for one onto a bridge that serves none
	addrs   []netip.Addr
}

func (w *world) newSandbox(n *node, name string) *sandbox {
	s := &sandbox{node: n, cookie: w.unique(), path: "/run/netns/" + name}
	if w.open(n.vantage(), s.path) != nil {
		s.path += fmt.Sprint("-", s.cookie)
	}
	s.inode = 1 + uint64(n.machine.inodes.numberOf(s))
	w.sandboxes = append(w.sandboxes, s)
	return s
}

// reap ends the namespaces that nothing holds.
func (w *world) reap() {
	w.sandboxes = slices.DeleteFunc(w.sandboxes, func(s *sandbox) bool {
		s.gone = s.path == "" && s.users == 0
		return s.gone
	})
}

func (w *world) pinnedFor(v vantage, s *sandbox) bool {
	if v.pinsOf == nil || s.path == "" {
		return false
	}
	shared := w.SharedPins && s.node.machine == v.machine
	return shared || s.node == v.pinsOf
}

// open returns nil if the path leads to no namespace.
func (w *world) open(v vantage, path string) *sandbox {
	for _, s := range w.sandboxes {
		if s.path == path && w.pinnedFor(v, s) {
			return s
		}
	}
	return nil
}

func (s *sandbox) link(name string) *link {
	for _, l := range s.links {
		if l.name == name {
			return l
		}
	}
	return nil
}

func (s *sandbox) plug(name string, net *network) *link {
	l := &link{name: name, network: net}
	s.links = append(s.links, l)
	s.node.identify(s)
	return l
}

func (s *sandbox) unplug(name string) {
	s.links = slices.DeleteFunc(s.links, func(l *link) bool { return l.name == name })
}

func (s *sandbox) addrsOn(name string) []netip.Addr {
	if l := s.link(name); l != nil {
		return l.addrs
	}
	return nil
}

func (s *sandbox) entry(network string, o ipam.Owner) int {
	return slices.IndexFunc(s.stamp, func(e ipam.Stamp) bool { return e.Network == network && e.Owner == o })
}

// put writes an entry in place of its owner's earlier one. A mark replaces none.
func (s *sandbox) put(e ipam.Stamp) {
	i := s.entry(e.Network, e.Owner)
	if i < 0 {
		s.stamp = append(s.stamp, e)
	} else if len(e.Addrs) > 0 {
		s.stamp[i] = e
	}
}

func (s *sandbox) unstamp(network string, o ipam.Owner) {
	if i := s.entry(network, o); i >= 0 {
		s.stamp = slices.Delete(s.stamp, i, i+1)
	}
}

func (w *world) emptyView(v vantage) *ipam.View {
	return &ipam.View{Node: v.id(), Now: w.now, BootTime: w.now.Add(-v.machine.uptime)}
}

// scan reads the addresses and the stamp of every namespace that has an nsid.
func (w *world) scan(v vantage) *ipam.View {
	view := w.emptyView(v)
	for id, s := range v.nsids {
		if s.gone {
			continue
		}
		read := ipam.Sandbox{NSID: ipam.NSID(id)}
		for _, l := range s.links {
			read.Addrs = append(read.Addrs, l.addrs...)
		}
		for _, e := range s.stamp {
			if len(e.Addrs) == 0 {
				read.Marks = append(read.Marks, e.Owner)
			} else {
				read.Stamps = append(read.Stamps, e)
			}
		}
		view.Sandboxes = append(view.Sandboxes, read)
	}
	return view
}

// view is a scan that also searches by path, follows the leases' paths and reads the links.
func (w *world) view(v vantage, leases []ipam.Lease) *ipam.View {
	for _, s := range w.sandboxes {
		if w.pinnedFor(v, s) {
			v.identify(s)
		}
	}
	view := w.scan(v)
	view.Searched, view.Paths, view.Cookies = v.pinsOf != nil, map[string]ipam.NSID{}, map[string]uint64{}
	for i := range view.Sandboxes {
		read := &view.Sandboxes[i]
		s := v.nsids[read.NSID]
		if w.pinnedFor(v, s) {
			read.Path = s.path
		}
		for _, l := range s.links {
			if s.node == v.node {
				read.Links = append(read.Links, ipam.Link{Name: l.name, Addrs: l.addrs, Port: l.port()})
			}
		}
	}
	for _, l := range leases {
		if s := w.open(v, l.Evidence.Path); s != nil {
			view.Paths[s.path], view.Cookies[s.path] = v.nsid(s), s.cookie
		}
	}
	return view
}

const otherBridge = "other0"

func (l *link) port() ipam.Port {
	if l.network == nil {
		return ipam.Port{Veth: true, Bridge: otherBridge}
	}
	wiring := l.network.pool.Wiring
	return ipam.Port{Veth: wiring.Plugin != "macvlan", Bridge: wiring.Bridge}
}
