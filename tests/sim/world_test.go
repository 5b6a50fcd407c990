package sim_test

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// A world is the truth about a fleet, as a history leaves it.
type world struct {
	setup
	now         time.Time // by the nodes' clocks
	nodes       [2]*node
	networks    [2]*network
	sandboxes   []*sandbox // that exist
	attachments []*attachment
	processes   []*process
	taken       map[*process][]netip.Addr // by ADDs that have yet to answer

	clockStepped bool
	losses       int // of any part of the data directory
	serial       uint64
	failure      string   // the first rule that was broken
	log          []string // kept only if it is not nil
	excused      map[class]bool
	replay       *replay // nil unless the real thing follows the history too
}

type network struct {
	name   string
	pool   ipam.Pool
	addrs  [][]netip.Addr // that it offers, by set
	folder *folder
	backup folder
	// oracle is where host-local would be, had it served every call. It is nil
	// once that says nothing more of what a call deserves.
	oracle *files

	requestOnly, dedicated, neighbour netip.Addr // zero without their policies
}

// An attachment is one interface of a container, or a reservation.
type attachment struct {
	owner       ipam.Owner
	network     *network
	node        *node
	pod, path   string
	sandbox     *sandbox // nil for a reservation with no namespace
	reservation bool
	wanted      netip.Addr

	holds []netip.Addr // from its answer until it begins to end
	past
}

func newWorld(s setup) *world {
	w := &world{setup: s, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), taken: map[*process][]netip.Addr{}, excused: map[class]bool{}}
	first := w.newMachine()
	w.nodes = [2]*node{w.newNode(0, first), w.newNode(1, first)}
	if s.TwoMachines {
		w.nodes[1].machine = w.newMachine()
	}
	w.networks = [2]*network{w.newNetwork("a", 0), w.newNetwork("b", 1)}
	return w
}

func (w *world) unique() uint64 {
	w.serial++
	return w.serial
}

func (w *world) newMachine() *machine { return &machine{boot: fmt.Sprint("boot-", w.unique())} }

func (w *world) newNode(index int, m *machine) *node {
	n := &node{index: index, machine: m, cookie: w.unique()}
	if w.StandIns {
		n.standIn = fmt.Sprint("stand-in-", w.unique())
	}
	return n
}

func (w *world) newNetwork(name string, subnet byte) *network {
	oracle := newFiles()
	net := &network{name: name, folder: &folder{files: newFiles()}, oracle: &oracle}
	net.pool = ipam.Pool{LiveCheck: w.LiveCheck, Reclaim: w.Reclaim, Wiring: ipam.Wiring{Plugin: w.Plugin}}
	if w.Plugin == "bridge" {
		net.pool.Wiring.Bridge = "br-" + name
	}
	if w.OneSubnet && w.SecondNetwork {
		subnet, net.oracle = 0, nil // host-local would hand out duplicates
	}
	net.addRange(netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, subnet}), 24), w.Size)
	if w.DualStack {
		net.addRange(netip.PrefixFrom(netip.AddrFrom16([16]byte{0: 0xfd, 7: subnet}), 64), w.Size)
	}
	w.setPolicies(net)
	return net
}

func (net *network) addRange(subnet netip.Prefix, size int) {
	gateway := subnet.Addr().Next()
	addrs := []netip.Addr{gateway.Next()}
	for len(addrs) < size {
		addrs = append(addrs, addrs[len(addrs)-1].Next())
	}
	span := ipam.Span{First: addrs[0], Last: addrs[size-1]}
	net.addrs, net.pool.Sets = append(net.addrs, addrs), append(net.pool.Sets, ipam.RangeSet{{Span: span, Subnet: subnet, Gateway: gateway}})
}

func (w *world) logf(format string, args ...any) {
	if w.log != nil && w.failure == "" {
		w.log = append(w.log, fmt.Sprintf(format, args...))
	}
}

func (w *world) failf(format string, args ...any) {
	if w.failure == "" {
		w.failure = fmt.Sprintf(format, args...)
	}
}

// play runs events, and then lets every call finish.
func (w *world) play(events []event) {
	for _, e := range events {
		if w.failure == "" {
			w.happen(e)
		}
	}
	for len(w.processes) > 0 {
		w.logf("-- resume every call")
		w.processes[0].run(0)
	}
}

func (w *world) pass(d time.Duration) {
	w.now = w.now.Add(d)
	w.nodes[0].machine.uptime += d
	if w.TwoMachines {
		w.nodes[1].machine.uptime += d
	}
}

// named reports whether a person chose the container ID.
func (a *attachment) named() bool { return len(a.owner.ContainerID) < 20 }

func (a *attachment) String() string {
	return fmt.Sprintf("%s on network %s of node %d", a.owner, a.network.name, a.node.index)
}

// hasSandbox reports whether a runtime could still call about the attachment's sandbox.
func (a *attachment) hasSandbox() bool { return !a.reservation && a.sandbox.path != "" }

// busy reports whether a runtime waits for a call about the container.
func (w *world) busy(a *attachment) bool {
	return slices.ContainsFunc(w.processes, func(p *process) bool {
		orphan := p.abandoned && p.inAdd
		return !orphan && p.about != nil && p.about.owner.ContainerID == a.owner.ContainerID
	})
}

// hasNamesake reports whether a DEL for the attachment would end another's lease.
func (w *world) hasNamesake(a *attachment) bool {
	return slices.ContainsFunc(w.attachments, func(b *attachment) bool {
		return b != a && b.owner == a.owner && b.network == a.network && b.hasSandbox()
	})
}

// latest returns the nth from the end of the items that fit, or nil.
func latest[T any](items []*T, n int, fits func(*T) bool) *T {
	items = slices.DeleteFunc(slices.Clone(items), func(item *T) bool { return !fits(item) })
	if len(items) == 0 {
		return nil
	}
	return items[len(items)-1-n%len(items)]
}
