package sim_test

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/host-ledger/host-ledger/ipam"
)

// A call is one run of host-ledger. It does to the model what internal/network does to the real thing.
type call struct {
	*process
	net     *network
	owner   ipam.Owner
	sandbox *sandbox // nil unless it is about one
	path    string

	adding, intruding, newNode bool

	asked, deserved bool // of the oracle

	earlier, heard []netip.Addr // that its attachment was found to have; that the wire answered for

	folder *folder // while it has the lock
	tx     ledger
}

func (p *process) call(a *attachment) (c *call, exit func()) {
	c = &call{process: p, net: a.network, owner: a.owner, path: a.path, sandbox: p.open(p.at, a.path)}
	if c.sandbox == nil {
		return c, func() {}
	}
	c.sandbox.users++
	return c, func() {
		c.sandbox.users--
		c.reap()
	}
}

func (c *call) watched() bool { return c.sandbox != nil && c.LiveCheck != ipam.CheckOff }

// withLedger runs fn under the lock, and again if the folder was replaced meanwhile.
func (c *call) withLedger(fn func()) {
	for c.once(fn); c.folder != c.net.folder; {
		c.once(fn)
	}
}

func (c *call) once(fn func()) {
	var unlock func()
	c.folder, unlock = c.lock(c.net)
	defer unlock()
	c.tx = c.folder.ledger
	fn()
}

func (c *call) apply(change ipam.Change) {
	c.logf("%s: %s %v of %s: %s %s", c.net.name, change.Action, change.Lease.Addrs, change.Lease.Owner, change.Cause, change.Reason)
	if err := c.tx.apply(change); err != nil {
		c.failf("the store would refuse: %v", err)
	}
	if c.net.pool.Remembers() {
		c.remember(change.Memories(c.moment())...)
	}
}

func (c *call) commit() {
	c.step()
	if c.tx.modified {
		c.tx.modified = false
		c.folder.ledger = c.tx
	}
	c.step()
}

func (c *call) release(change ipam.Change) {
	if len(change.Lease.Addrs) == 0 {
		return
	}
	change.Action = ipam.Release
	c.apply(change)
	for _, addr := range change.Lease.Addrs {
		if c.folder.records[addr].BelongsTo(change.Lease.Owner) {
			delete(c.folder.records, addr)
		}
	}
}

func (c *call) place(view *ipam.View) (newTurn bool) {
	view.Local = !c.TwoMachines
	view.LocalBoot = view.Local && c.at.ownBoot()
	return view.Among(c.tx.calls.Roster(), c.newNode)
}

func (c *call) attend() *ipam.View {
	view := c.emptyView(c.at)
	c.tx.modified = c.place(view) || c.tx.modified
	c.tx.calls = c.tx.calls.With(view)
	return view
}

func (c *call) overdue() bool { return c.tx.calls.Overdue(c.at.id(), c.newNode) }

func (c *call) caller() *ipam.Caller {
	if c.sandbox == nil {
		return nil
	}
	caller := ipam.Caller{
		Owner: c.owner, NSID: c.at.nsid(c.sandbox), Path: c.path, Adding: c.adding && !c.intruding,
		Addrs: c.sandbox.addrsOn(c.owner.IfName), HasInterface: c.sandbox.link(c.owner.IfName) != nil,
	}
	if c.adding {
		caller = caller.OfAdd(c.net.pool.Wiring)
	}
	return &caller
}

// look takes a view, and returns it with its judge.
func (c *call) look() (*ipam.View, *ipam.Judge) {
	view := c.emptyView(c.at)
	if c.LiveCheck != ipam.CheckOff {
		view = c.view(c.at, c.tx.leases)
		view.Caller = c.caller()
	}
	c.place(view)
	return view, ipam.NewJudge(c.net.name, c.net.pool, c.tx.leases, view)
}

// A report is what a pass did.
type report struct {
	ipam.Plan
	judge   *ipam.Judge
	inSight []*attachment // whose addresses the view showed
	truth   truth
	blind   bool
	onNode  bool // as far as the ledger knew
	losses  int  // before it
}

func (c *call) pass(policy ipam.Policy) *report {
	c.attend()
	records, losses := c.folder.all(), c.losses
	c.step()
	view, judge := c.look()
	r := &report{Plan: judge.Plan(c.tx.leases, records, policy), judge: judge, inSight: c.inSight(c), truth: c.truth(c), blind: view.Blind != "", onNode: view.Nodes.Has(view.Node), losses: losses}
	for set, addr := range c.folder.cursors {
		if addr.IsValid() {
			c.tx.cursors[set] = addr
		}
	}
	for _, change := range r.Changes {
		if c.apply(change); change.Action == ipam.Release {
			c.checkRelease(c, change, r.Leases, r.inSight)
		}
	}
	c.checkClaims(c, r)
	c.step()
	for _, u := range r.Unstamped {
		c.stampFound(u)
	}
	if judge.RunsOnNode(r.Leases) {
		c.newNode = true
		c.attend()
	}
	c.tx.calls = c.tx.calls.AfterPass(view)
	for _, change := range r.Changes {
		if change.Action == ipam.RemoveRecord {
			maps.DeleteFunc(c.folder.records, func(addr netip.Addr, _ ipam.Record) bool { return change.Lease.Holds(addr) })
		}
	}
	return r
}

func (c *call) stampFound(u ipam.Unstamped) {
	l, s := u.Lease, c.open(c.at, u.Sandbox.Path)
	if s == nil || c.at.nsid(s) != l.Evidence.NSID || !slices.ContainsFunc(s.addrsOn(u.Entry.Owner.IfName), l.Holds) {
		return
	}
	s.put(u.Entry)
	l.Evidence.Stamped, l.Evidence.Path, l.Evidence.Inode, l.Evidence.Cookie = true, s.path, s.inode, s.cookie
	c.apply(ipam.Change{Action: ipam.Observe, Lease: l, Reason: "stamped"})
}

// mend follows the commit of a pass.
func (c *call) mend(r *report) {
	for _, change := range r.Changes {
		if change.Action == ipam.WriteRecord {
			c.folder.write(change.Lease)
		}
	}
	c.folder.cursors = c.tx.cursors
	c.notePass(c, r)
}

func (c *call) passAlone(policy ipam.Policy) {
	c.tx.modified = true
	r := c.pass(policy)
	c.commit()
	c.mend(r)
	if r.losses == c.losses {
		c.checkPlan(c, r, policy)
	}
}

func (p *process) reconcile(net *network, policy ipam.Policy) {
	c := &call{process: p, net: net}
	c.withLedger(func() { c.passAlone(policy) })
}

func (p *process) check(a *attachment) {
	c, exit := p.call(a)
	defer exit()
	c.withLedger(func() {
		stampIsDue := c.watched() && len(c.stamped()) == 0
		if noLedger := c.tx.calls.LastPass.IsZero(); noLedger && c.folder.names(c.owner) && !stampIsDue {
			return
		}
		held := c.tx.leaseOf(c.owner)
		if len(held.Addrs) == 0 || !c.inStep(held.Addrs[0]) || c.place(c.emptyView(c.at)) || c.overdue() {
			c.passAlone(ipam.Policy{})
		}
	})
}

func (c *call) inStep(addr netip.Addr) bool {
	r, found := c.folder.records[addr]
	return found && r.BelongsTo(c.owner)
}

func (p *process) del(a *attachment) {
	c, exit := p.call(a)
	defer exit()
	if c.watched() {
		c.sandbox.unstamp(c.net.name, c.owner)
	}
	c.step()
	c.once(func() {
		if c.tx.calls.LastPass.IsZero() { // there is no ledger
			c.folder.del(c.owner)
			return
		}
		if c.tx.calls.Unfamiliar(c.at.id()) || c.hasOwnerless() {
			c.passAlone(ipam.Policy{})
		}
		c.attend()
		held := c.tx.leaseOf(c.owner)
		if s := c.open(c.at, held.Evidence.Path); held.Evidence.Stamped && s != nil {
			s.unstamp(c.net.name, c.owner)
		}
		c.release(ipam.Change{Lease: held, Cause: ipam.Deleted})
		c.folder.del(c.owner)
		c.commit()
	})
}

func (c *call) hasOwnerless() bool {
	if len(c.tx.leaseOf(c.owner).Addrs) > 0 || !c.watched() || !c.tx.adopted {
		return false
	}
	return slices.ContainsFunc(c.tx.leases, func(l ipam.Lease) bool {
		return !l.Owner.Known() && l.Evidence.Node == c.at.id() && l.Evidence.NSID == c.at.nsid(c.sandbox)
	})
}
