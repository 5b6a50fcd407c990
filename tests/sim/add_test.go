package sim_test

import (
	"net/netip"
	"slices"

	"github.com/host-ledger/host-ledger/ipam"
)

// maxTurns stands for lockTimeout, which ends an ADD that keeps yielding.
const maxTurns = 24

// add is host-ledger's ADD. It returns nil for a failure.
func (p *process) add(a *attachment) []netip.Addr {
	c, exit := p.call(a)
	defer exit()
	p.inAdd = true
	defer func() {
		p.inAdd = false
		delete(p.taken, p)
	}()
	addrs := c.loop(c.prepare(a))
	if addrs == nil && c.stamps() && len(c.stamped()) == 0 {
		c.sandbox.unstamp(c.net.name, c.owner)
	}
	return addrs
}

func (c *call) loop(add ipam.Add) []netip.Addr {
	for range maxTurns {
		t := &turn{call: c}
		c.step()
		c.withLedger(func() { t.decide(add) })
		if t.Step == ipam.Take {
			t.confirm()
		}
		if c.abandoned || t.Step == ipam.Yield {
			t.giveBack()
		}
		switch {
		case c.abandoned, t.Step == ipam.Refuse:
			return nil
		case t.Step == ipam.Answer:
			c.checkAnswer(t)
			return t.granted()
		case t.Step == ipam.Wait:
			c.sleep()
		case t.Step == ipam.Probe:
			t.probe()
		}
		add = t.Next
	}
	c.failf("the ADD of %s goes round for ever", c.owner)
	return nil
}

func (c *call) prepare(a *attachment) ipam.Add {
	signs := ipam.Signs{Owner: c.owner, NamesPod: a.pod != "", Interface: c.net.pool.Wiring.CallsIPAMFirst()}
	if c.sandbox == nil {
		signs.DeadEnd = c.path
	} else if c.sandbox.link(c.owner.IfName) != nil {
		signs.Interface = true
	}
	lease := signs.Decided(ipam.Lease{Owner: c.owner, Pod: a.pod, Origin: ipam.Allocated, Evidence: ipam.Evidence{NSID: ipam.NoNSID}})
	ev := &lease.Evidence
	if lease.OfSandbox || c.sandbox != nil {
		ev.Node, ev.Path = c.at.id(), c.path
	}
	if c.sandbox != nil {
		ev.Inode = c.sandbox.inode
	}
	c.newNode, c.adding, c.intruding = lease.OfSandbox, true, c.intrudes()
	if c.watched() {
		ev.NSID, ev.Cookie = c.at.identify(c.sandbox), c.sandbox.cookie
	}
	add := ipam.Add{Network: c.net.name, Pool: c.net.pool, Lease: lease, Stamped: c.stamped()}
	if a.wanted.IsValid() {
		add.Wanted = []netip.Addr{a.wanted}
	}
	if c.stamps() {
		c.sandbox.put(ipam.Stamp{Owner: c.owner, Network: c.net.name})
	}
	return add
}

func (c *call) intrudes() bool {
	if !c.watched() || !c.net.pool.Wiring.CallsIPAMFirst() || c.sandbox.link(c.owner.IfName) == nil {
		return false
	}
	return !slices.ContainsFunc(c.sandbox.stamp, func(e ipam.Stamp) bool { return e.Owner.IfName == c.owner.IfName && len(e.Addrs) > 0 })
}

func (c *call) stamps() bool { return c.watched() && (!c.intruding || len(c.stamped()) > 0) }

func (c *call) stamped() []netip.Addr {
	if !c.watched() {
		return nil
	}
	if i := c.sandbox.entry(c.net.name, c.owner); i >= 0 {
		return c.sandbox.stamp[i].Addrs
	}
	return nil
}

func (c *call) stamp(addrs []netip.Addr) bool {
	if !c.stamps() {
		return false
	}
	c.sandbox.unstamp(c.net.name, c.owner)
	c.sandbox.put(ipam.Stamp{Owner: c.owner, Network: c.net.name, Addrs: addrs})
	return true
}

// A turn is one time round an ADD's loop.
type turn struct {
	*call
	ipam.Decision
	scanned *ipam.View
	inSight []*attachment // whose addresses that scan showed
}

func (t *turn) granted() (addrs []netip.Addr) {
	for _, g := range t.Grants {
		addrs = append(addrs, g.Addr)
	}
	return addrs
}

func (t *turn) decide(add ipam.Add) {
	if delete(t.taken, t.process); t.abandoned {
		return
	}
	behind := t.overdue() || t.tx.cursors != t.folder.cursors
	add.Lease.Evidence.LocalBoot = t.attend().LocalBoot && add.Lease.OfSandbox
	var r *report
	if t.Decision = t.ask(add, behind, nil); t.Step == ipam.Look {
		r = t.pass(ipam.Policy{})
		t.Decision = t.ask(t.Next, false, r)
	}
	if t.abandoned {
		t.Decision = ipam.Decision{}
	}
	t.checkDecision(t, r)
	for set, g := range t.Grants {
		if !g.Again {
			t.tx.cursors[set] = g.Addr
		}
	}
	if t.Step == ipam.Take {
		t.take(r)
	}
	t.tx.modified = t.tx.modified || t.Step == ipam.Refuse
	if add.Lease.OfSandbox {
		t.tx.callers = append(slices.Clip(t.tx.callers), t.at.id())
	}
	t.commit()
	if r != nil {
		t.mend(r)
	}
	if t.Step == ipam.Take {
		t.folder.write(t.Lease)
		t.step()
	}
	t.folder.cursors = t.tx.cursors
}

func (t *turn) ask(add ipam.Add, behind bool, r *report) ipam.Decision {
	l := ipam.Ledger{
		Now: t.now, Held: t.tx.leaseOf(t.owner), Cursors: t.tx.cursors[:], Behind: behind,
		Leased: t.tx.leased, Recorded: t.folder.recorded, Latest: t.tx.latest,
	}
	t.earlier = slices.Concat(t.earlier, add.Stamped, l.Held.Addrs)
	if t.net.pool.Remembers() {
		t.remember(add.Heard()...)
		l.Past = t.past(add.Lease.Tenant())
	}
	if r != nil {
		l.Judge, l.Leases = r.judge, r.Leases
	}
	return add.Decide(l)
}

func (t *turn) take(r *report) {
	t.checkPick(t, r)
	for _, change := range t.Ended {
		t.release(change)
		t.checkRelease(t.call, change, nil, r.inSight)
	}
	t.Lease.Evidence.Stamped = t.stamp(t.Lease.Addrs)
	t.noteTake(t)
	t.apply(ipam.Change{Action: ipam.Allocate, Lease: t.Lease})
	t.tx.latest = t.Latest
	t.step()
	t.startScan()
}

func (t *turn) startScan() {
	if t.scanned = t.emptyView(t.at); t.LiveCheck != ipam.CheckOff {
		t.scanned, t.inSight = t.scan(t.at), t.world.inSight(t.call)
	}
}

func (t *turn) confirm() {
	for {
		t.step()
		t.scanned.Caller = t.caller()
		if t.Decision = t.Confirm(t.scanned); t.Step != ipam.Wait {
			break
		}
		t.sleep()
		t.startScan()
	}
	if t.Step == ipam.Answer {
		t.probe()
	}
}

func (t *turn) giveBack() {
	delete(t.taken, t.process)
	if len(t.Fresh) == 0 {
		return
	}
	if !t.abandoned {
		t.stamp(t.Kept())
	}
	t.step()
	t.withLedger(func() {
		taken, kept := t.GiveBack(t.tx.leaseOf(t.owner), t.stamped(), t.folder.all())
		t.stamp(kept)
		t.release(ipam.Change{Lease: taken, Cause: ipam.Withdrawn, Reason: t.Why})
		t.commit()
	})
}
