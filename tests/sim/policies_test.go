package sim_test

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// policies are those that a setup turns on, for both networks.
type policies struct {
	Sticky, ReuseDelay bool
	RequestOnly        bool // of the last IPv4 address
	Dedicated          bool // the first IPv4 address, to the pods that have a name
	NoGateway          bool
	Probe              bool
	Neighbour          bool // which only the wire shows, has the first IPv4 address
}

// Both run out in a wait, and neither without one.
const (
	stickyTime = 100 * time.Second
	restTime   = 80 * time.Second
)

const podNamespace = "default"

func (w *world) setPolicies(net *network) {
	pool, addrs := &net.pool, net.addrs[0]
	if w.Sticky {
		pool.Sticky = stickyTime
	}
	if w.ReuseDelay {
		pool.ReuseDelay = restTime
	}
	if w.NoGateway && w.Plugin == "macvlan" { // the others route through it
		pool.Sets[0][0].Gateway = netip.Addr{}
	}
	if last := addrs[len(addrs)-1]; w.RequestOnly {
		pool.RequestOnly, net.requestOnly, net.oracle = ipam.Spans{{First: last, Last: last}}, last, nil
	}
	if w.Dedicated && len(addrs) > 1 {
		first, rest := pool.Sets[0][0], pool.Sets[0][0]
		first.Last, rest.First = addrs[0], addrs[1]
		pool.Sets[0], pool.Dedicated = ipam.RangeSet{first, rest}, []ipam.Dedication{{First: addrs[0], PodNamespaces: []string{podNamespace}}}
		net.dedicated, net.oracle = addrs[0], nil
	}
	if w.Probe && w.Plugin != "ptp" {
		if pool.Probe, pool.Wire = time.Millisecond, "wire"; w.Neighbour {
			net.neighbour, net.oracle = addrs[0], nil
		}
	}
}

// allows reports whether the policies let an attachment have an address.
func (a *attachment) allows(addr netip.Addr) bool {
	net := a.network
	if net.dedicated.IsValid() && addr.Is4() && (addr == net.dedicated) != strings.HasPrefix(a.pod, podNamespace) {
		return false
	}
	return addr != net.requestOnly || addr == a.wanted
}

func (c *call) moment() ipam.Moment {
	return ipam.Moment{Wall: c.now, Boot: c.at.id().Boot, Uptime: c.at.machine.uptime}
}

func (c *call) remember(memories ...ipam.Memory) {
	for _, m := range memories {
		c.tx.memories = slices.DeleteFunc(slices.Clone(c.tx.memories), func(old ipam.Memory) bool { return old.Addr == m.Addr })
		c.tx.memories, c.tx.modified = append(c.tx.memories, m), true
	}
}

func (l *ledger) recall(addr netip.Addr) ipam.Memory {
	m, _ := find(l.memories, func(m ipam.Memory) bool { return m.Addr == addr })
	return m
}

func (c *call) past(tenant ipam.Tenant) ipam.Past {
	past := ipam.Past{Now: c.moment(), Recall: c.tx.recall}
	if c.Sticky {
		past.Own = slices.DeleteFunc(slices.Clone(c.tx.memories), func(m ipam.Memory) bool { return m.Tenant != tenant || c.tx.leased(m.Addr) })
		past.Namesakes = slices.DeleteFunc(slices.Clone(c.tx.leases), func(l ipam.Lease) bool { return l.Tenant() != tenant })
	}
	return past
}

// probe asks the wire, on which the neighbour answers, and so do the node's other pods, VMs included.
func (t *turn) probe() {
	if len(t.Ask) == 0 {
		return
	}
	t.sleep()
	var answers []ipam.Memory
	for _, addr := range t.Ask {
		answering := func(a *attachment) bool {
			return a != t.about && isConnected(a) && a.network == t.net && a.node == t.at.node && slices.Contains(a.holds, addr)
		}
		if addr == t.net.neighbour || slices.ContainsFunc(t.attachments, answering) {
			answers, t.heard = append(answers, ipam.Memory{Addr: addr, At: t.moment(), Neighbour: "at-" + addr.String()}), append(t.heard, addr)
		}
	}
	t.Decision = t.Hear(answers)
}

// checkPick holds a new address to the policies. It leaves out what the
// attachment has had before, since no policy moves a pod.
func (w *world) checkPick(t *turn, r *report) {
	a := t.about
	for set, addr := range t.granted() {
		if !slices.Contains(t.Fresh, addr) || slices.Contains(t.earlier, addr) {
			continue
		}
		if !a.allows(addr) {
			w.failf("%s got %s against a policy", a, addr)
		}
		for _, other := range t.net.addrs[set] {
			if addr != a.wanted && a.allows(other) && t.plainlyFree(other, r) && t.preference(other) > t.preference(addr) {
				w.failf("%s got %s, but %s comes first", a, addr, other)
			}
		}
	}
}

// plainlyFree reports whether nothing at all speaks against an address.
func (t *turn) plainlyFree(addr netip.Addr, r *report) bool {
	if r != nil && slices.Contains(r.truth.shown, addr) {
		return false
	}
	return !t.tx.leased(addr) && !t.folder.recorded(addr) && !slices.Contains(slices.Concat(t.heard, t.truth(t.call).shown), addr)
}

// preference is highest for an address that is kept for the ADD's tenant, and lowest for one that is deferred.
func (t *turn) preference(addr netip.Addr) int {
	m := t.tx.recall(addr)
	age := t.moment().Sub(m.At)
	kept := t.Sticky && m.Tenant.Name != "" && age < stickyTime
	switch {
	case !m.Addr.IsValid():
	case kept && m.Tenant == t.Lease.Tenant():
		return 1
	case kept, t.ReuseDelay && age < restTime, m.Neighbour != "" && age < 10*time.Minute:
		return -1
	}
	return 0
}
