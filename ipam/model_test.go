package ipam

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func long() bool { return os.Getenv("HOST_LEDGER_LONG") != "" }

// seed is fixed for a short run and new for a long one, unless HOST_LEDGER_SEED gives it.
func seed(t *testing.T) uint64 {
	n, err := strconv.ParseUint(os.Getenv("HOST_LEDGER_SEED"), 10, 64)
	if err != nil && long() {
		n = rand.Uint64()
	}
	t.Logf("HOST_LEDGER_SEED=%d", n)
	return n
}

// A pod is the truth that the model holds the verdicts against.
type pod struct {
	owner   Owner
	nsid    NSID
	addrs   []netip.Addr
	stamped bool
	applied bool // false for a VM
}

// A disk is a data directory.
type disk struct {
	leases  []Lease
	records map[netip.Addr]Record
	cursors []netip.Addr
	boot    string // of the last pass; empty if there is no ledger
}

func (d disk) clone() disk {
	return disk{slices.Clone(d.leases), maps.Clone(d.records), slices.Clone(d.cursors), d.boot}
}

type world struct {
	*testing.T
	disk
	rng      *rand.Rand
	pool     Pool
	node     Node
	bootTime time.Time
	now      time.Time
	pods     []*pod
	copies   []disk
	steps    []string
	mixed    bool // some pods are host-local's, or cannot be stamped
}

func TestModel(t *testing.T) {
	runs, steps, base := 150, 150, seed(t)
	if long() {
		runs = 5000
	}
	for run := range runs {
		w := &world{T: t, rng: rand.New(rand.NewPCG(base, uint64(run))), node: Node{"boot", 1}, bootTime: bootedAt, now: today}
		w.pool.Sets = []RangeSet{{rangeOf("fd00::/124", "fd00::1", "fd00::9")}, testPool.Sets[0]}
		w.records, w.mixed = map[netip.Addr]Record{}, run%2 == 1
		for range steps {
			w.step()
			w.checkNoDuplicate()
		}
	}
	t.Logf("%d runs of %d steps", runs, steps)
}

func (w *world) fail(format string, args ...any) {
	w.Helper()
	w.Fatalf("%s\nafter:\n  %s", fmt.Sprintf(format, args...), strings.Join(w.steps, "\n  "))
}

func (w *world) log(format string, args ...any) {
	w.steps = append(w.steps, fmt.Sprintf(format, args...))
}

func (w *world) step() {
	w.now = w.now.Add(time.Second)
	switch roll := w.rng.IntN(100); {
	case roll < 35:
		w.add()
	case roll < 42 && w.mixed:
		w.addByHostLocal()
	case roll < 54:
		w.end("DEL", w.del)
	case roll < 58:
		w.end("DEL by host-local", w.removeRecords)
	case roll < 72:
		w.end("lost DEL", func(Owner) {})
	case roll < 84:
		w.log("pass")
		w.pass(nil)
	case roll < 88:
		w.log("wipe")
		w.disk = disk{records: map[netip.Addr]Record{}}
	case roll < 90:
		w.log("delete the records")
		clear(w.records)
	case roll < 92:
		w.log("lose the ledger")
		w.leases, w.boot = nil, ""
	case roll < 95:
		w.log("copy")
		w.copies = append(w.copies, w.clone())
	case roll < 98 && len(w.copies) > 0:
		w.log("restore a copy")
		w.disk = w.copies[w.rng.IntN(len(w.copies))].clone()
	default:
		w.log("reboot")
		w.pods, w.bootTime, w.node.Boot = nil, w.now, fmt.Sprint("boot at ", w.now.Unix())
	}
}

func (w *world) newPod() *pod {
	p := &pod{owner: Owner{fmt.Sprintf("%064x", len(w.steps)), "eth0"}}
	for slices.ContainsFunc(w.pods, func(q *pod) bool { return q.nsid == p.nsid }) {
		p.nsid++ // the lowest free id, as the kernel gives
	}
	return p
}

func (w *world) view(caller *Caller) *View {
	v := &View{Node: w.node, BootTime: w.bootTime, Now: w.now, Caller: caller}
	for _, p := range w.pods {
		s := Sandbox{NSID: p.nsid, Hollow: !p.applied}
		if p.applied {
			s.Addrs = p.addrs
		}
		if p.stamped {
			s.Stamps = []Stamp{{p.owner, "pods", p.addrs}}
		}
		v.Sandboxes = append(v.Sandboxes, s)
	}
	slices.SortFunc(v.Sandboxes, func(a, b Sandbox) int { return int(a.NSID - b.NSID) })
	return v
}

func (w *world) leaseAt(a netip.Addr) int {
	return slices.IndexFunc(w.leases, func(l Lease) bool { return l.Holds(a) })
}

func (w *world) recorded(a netip.Addr) bool {
	_, ok := w.records[a]
	return ok
}

// add looks at the kernel only to check its pick, as the plugin does.
func (w *world) add() {
	p := w.newPod()
	w.pods = append(w.pods, p)
	holders := w.view(nil).Holders("pods", CheckNode)
	taken := func(a netip.Addr) bool { return w.leaseAt(a) >= 0 || w.recorded(a) }
	grants, refusal := w.pool.Pick(Request{Cursors: w.cursors}, taken)
	if w.boot != w.node.Boot || refusal != nil || slices.ContainsFunc(grants, func(g Grant) bool { return holders[g.Addr] != nil }) {
		w.log("pass for an ADD")
		w.pass(&Caller{Owner: p.owner, NSID: p.nsid, Adding: true})
		grants, refusal = w.pool.Pick(Request{Cursors: w.cursors}, taken) // the pass must have leased all that is live
	}
	if refusal != nil {
		w.log("ADD refused")
		w.pods = w.pods[:len(w.pods)-1]
		return
	}
	p.stamped = !w.mixed || w.rng.IntN(6) > 0
	p.applied = !p.stamped || w.rng.IntN(4) > 0
	w.grant(p, grants, "ADD")
	w.leases = append(w.leases, Lease{
		Owner: p.owner, Addrs: p.addrs, Origin: Allocated, Since: w.now,
		Evidence: Evidence{Node: w.node, NSID: p.nsid, Stamped: p.stamped},
	})
}

// addByHostLocal is left out where host-local would make a duplicate of its own.
func (w *world) addByHostLocal() {
	holders := w.view(nil).Holders("pods", CheckNode)
	grants, refusal := w.pool.Pick(Request{Cursors: w.cursors}, w.recorded)
	if refusal == nil && !slices.ContainsFunc(grants, func(g Grant) bool { return holders[g.Addr] != nil }) {
		p := w.newPod()
		p.applied, w.pods = true, append(w.pods, p)
		w.grant(p, grants, "ADD by host-local")
	}
}

func (w *world) grant(p *pod, grants []Grant, how string) {
	for _, g := range grants {
		p.addrs = append(p.addrs, g.Addr)
		w.records[g.Addr] = Record{Addr: g.Addr, Owner: p.owner, Written: w.now}
	}
	w.cursors = p.addrs
	w.log("%s %s: %v in %d, stamped %v, applied %v", how, short(p.owner), p.addrs, p.nsid, p.stamped, p.applied)
}

func short(o Owner) string { return "#" + strings.TrimLeft(o.ContainerID, "0") }

func (w *world) end(how string, del func(Owner)) {
	if len(w.pods) > 0 {
		i := w.rng.IntN(len(w.pods))
		w.log("%s %s", how, short(w.pods[i].owner))
		del(w.pods[i].owner)
		w.pods = slices.Delete(w.pods, i, i+1)
	}
}

func (w *world) del(o Owner) {
	w.removeRecords(o)
	w.leases = slices.DeleteFunc(w.leases, func(l Lease) bool { return l.Owner == o })
}

func (w *world) removeRecords(o Owner) {
	maps.DeleteFunc(w.records, func(_ netip.Addr, r Record) bool { return r.Owner == o })
}

func (w *world) plan(caller *Caller) (*Judge, Plan) {
	judge := NewJudge("pods", w.pool, w.leases, w.view(caller))
	return judge, judge.Plan(w.leases, slices.Collect(maps.Values(w.records)), Policy{})
}

func (w *world) pass(caller *Caller) {
	_, plan := w.plan(caller)
	for _, c := range plan.Changes {
		w.log("    %s %s %v: %s", c.Action, short(c.Lease.Owner), c.Lease.Addrs, c.Reason)
		w.apply(c)
	}
	w.boot = w.node.Boot
	slices.SortFunc(w.leases, func(a, b Lease) int { return a.Addrs[0].Compare(b.Addrs[0]) })
	if fmt.Sprint(w.leases) != fmt.Sprint(plan.Leases) {
		w.fail("the changes lead to\n%v\nbut the plan says\n%v", w.leases, plan.Leases)
	}
	judge, again := w.plan(caller)
	if len(again.Changes) > 0 {
		w.fail("a second pass would make %+v", again.Changes)
	}
	w.checkLivePodsAreLeased(judge)
	w.checkNothingDead(judge)
}

func (w *world) apply(c Change) {
	without := func(drop func(Lease, netip.Addr) bool) {
		for i, l := range w.leases {
			w.leases[i] = l.Only(func(a netip.Addr) bool { return !drop(l, a) })
		}
		w.leases = slices.DeleteFunc(w.leases, func(l Lease) bool { return len(l.Addrs) == 0 })
	}
	switch c.Action {
	case Release:
		if slices.ContainsFunc(w.pods, func(p *pod) bool { return p.owner == c.Lease.Owner }) {
			w.fail("released the lease of a live pod")
		}
		without(func(_ Lease, a netip.Addr) bool { return c.Lease.Holds(a) })
	case Import, Adopt, Observe:
		without(func(l Lease, a netip.Addr) bool {
			return c.Lease.Holds(a) && (l.Owner == c.Lease.Owner || !l.Owner.Known())
		})
		w.leases = append(w.leases, c.Lease)
	case WriteRecord:
		for _, a := range c.Lease.Addrs {
			w.records[a] = Record{Addr: a, Owner: c.Lease.Owner, Written: w.now}
		}
	case RemoveRecord:
		maps.DeleteFunc(w.records, func(a netip.Addr, _ Record) bool { return c.Lease.Holds(a) })
	}
}

func (w *world) checkNoDuplicate() {
	var live, leased []netip.Addr
	for _, p := range w.pods {
		live = append(live, p.addrs...)
	}
	for _, l := range w.leases {
		leased = append(leased, l.Addrs...)
	}
	for _, list := range [][]netip.Addr{live, leased} {
		if slices.SortFunc(list, netip.Addr.Compare); len(slices.Compact(slices.Clone(list))) != len(list) {
			w.fail("a duplicate in %v", list)
		}
	}
}

func (w *world) checkLivePodsAreLeased(judge *Judge) {
	for _, p := range w.pods {
		for _, a := range p.addrs {
			i := w.leaseAt(a)
			if i < 0 || !w.recorded(a) && judge.Verdict(w.leases[i]).State == Alive {
				w.fail("%s of %s lacks a lease or a record", a, short(p.owner))
			}
			// A stamp could be forged, so it displaces no lease whose end cannot be proved.
			if l := w.leases[i]; !w.mixed && l.Owner != p.owner && l.Origin != Imported {
				w.fail("%s of %s is leased to %s", a, short(p.owner), short(w.leases[i].Owner))
			}
		}
	}
}

// checkNothingDead allows a lease with no pod only where no stamp could have proved its end.
func (w *world) checkNothingDead(judge *Judge) {
	for _, l := range w.leases {
		live := slices.ContainsFunc(w.pods, func(p *pod) bool { return slices.ContainsFunc(p.addrs, l.Holds) })
		provable := l.Evidence.Stamped || l.Origin == Adopted || judge.ofAnotherBoot(l) && !l.neverSeen()
		if v := judge.Verdict(l); v.State == Dead || !live && provable {
			w.fail("%s %v is left: %+v", short(l.Owner), l.Addrs, v)
		}
	}
}
