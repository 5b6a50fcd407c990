package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/internal/kernel"
	"github.com/host-ledger/host-ledger/internal/netconf"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// The ways in which an ADD fails, besides an *ipam.Refusal and the store's errors.
var (
	ErrOwnNamespace = errors.New("plugin's netns and netns from CNI_NETNS should not be the same")
	ErrAbandoned    = store.ErrGone
	ErrContended    = errors.New("every address that was picked turned out to be in use")
	ErrVolatile     = errors.New("ipam.requirePersistent is set")
)

// An AddRequest asks for an attachment's addresses.
type AddRequest struct {
	Attachment
	Pod       string
	Wanted    []netip.Addr
	AllowNode bool // the node's own namespace makes a reservation, not an error
	Reserve   bool // it is a reservation, whatever its name
}

// Add leases one address from each range set. It answers only once the kernel
// has shown that nothing else holds them. Package ipam makes every decision.
func (n Network) Add(req AddRequest) (grants []ipam.Grant, err error) {
	c := n.begin()
	defer c.end()
	defer func() { c.hearFailure(req, err) }()
	if err := n.checkPersistent(); err != nil {
		return nil, err
	}
	add, err := c.prepare(req)
	if err != nil {
		return nil, err
	}
	grants, err = c.add(add)
	if err != nil && c.stamps() && len(c.stamped()) == 0 {
		c.unstamp(c.sandbox) // its mark
	}
	return grants, err
}

// add gives up once its yields have taken lockTimeout. The time in the queue
// does not count, since a queue that moves fails nobody.
func (c *call) add(add ipam.Add) ([]ipam.Grant, error) {
	for yielding := time.Duration(0); ; {
		t := &turn{call: c}
		err := c.withLedger(func(st *store.Store) error { return t.decide(st, add) })
		if err = t.confirm(err); t.Step == ipam.Yield {
			yielding += time.Since(t.began)
		}
		if err != nil || t.Step == ipam.Yield {
			t.giveBack(err)
		}
		switch {
		case err != nil:
			return nil, err
		case t.Step == ipam.Answer:
			return t.Grants, nil
		case t.Step == ipam.Refuse:
			return nil, t.Refusal
		case t.Step == ipam.Wait:
			time.Sleep(t.Pause)
		case t.Step == ipam.Probe:
			t.probe()
		case yielding > c.LockTimeout:
			return nil, fmt.Errorf("%w until lockTimeout ran out: %s", ErrContended, t.Why)
		}
		add = t.Next
	}
}

// prepare decides the lease's kind, gathers its evidence, and marks the sandbox.
func (c *call) prepare(req AddRequest) (ipam.Add, error) {
	req.NamesPod = req.Pod != ""
	isNode := c.enter(req.Attachment)
	if isNode && !req.AllowNode {
		return ipam.Add{}, ErrOwnNamespace
	}
	signs := c.signs()
	signs.Marked = isNode || req.Reserve
	signs.Interface = signs.Interface || c.Pool.Wiring.CallsIPAMFirst()
	lease := signs.Decided(ipam.Lease{Owner: c.Owner, Pod: req.Pod, Origin: ipam.Allocated, Evidence: ipam.Evidence{NSID: ipam.NoNSID}})
	ev := &lease.Evidence
	if lease.OfSandbox || c.sandbox != nil {
		ev.Node, ev.Path = c.host.Node, c.Netns
	}
	if c.sandbox != nil {
		ev.Inode = c.sandbox.Inode
	}
	c.newNode, c.adding, c.intruding = lease.OfSandbox, true, c.intrudes()
	if c.watched() {
		var err error
		if ev.NSID, err = c.host.Identify(c.sandbox); err != nil {
			c.warn("%v", err)
		}
		ev.Cookie = c.sandbox.Cookie()
	}
	add := ipam.Add{Network: c.Name, Pool: c.Pool, Lease: lease, Wanted: req.Wanted, Stamped: c.stamped()}
	if c.stamps() {
		_, _ = c.sandbox.Stamp(ipam.Stamp{Owner: c.Owner, Network: c.Name}, req.Pod) // stamping the lease reports any failure
	}
	return add, nil
}

// intrudes reports whether the sandbox has an unstamped interface by the name
// that the main plugin has yet to make. That is another attachment's, so the
// ADD is going to fail, and a stamp of its own would account for that link.
func (c *call) intrudes() bool {
	if !c.watched() || !c.Pool.Wiring.CallsIPAMFirst() || !c.sandbox.Has(c.Owner.IfName) {
		return false
	}
	stamps, _ := c.sandbox.Stamps() // none on failure
	return !slices.ContainsFunc(stamps, func(s ipam.Stamp) bool { return s.Owner.IfName == c.Owner.IfName })
}

// stamps reports whether the ADD writes to its sandbox's stamp. It has not
// intruded after all if a pass has since stamped the interface as its own.
func (c *call) stamps() bool { return c.watched() && (!c.intruding || len(c.stamped()) > 0) }

// hint adds the command that shows who fills a pool.
func (c *call) hint(r *ipam.Refusal) {
	if r.Cause != ipam.Full {
		return
	}
	r.Detail += "; see: host-ledger list " + c.Name
	if c.DataDir != netconf.DefaultDataDir {
		r.Detail += " --data-dir " + c.DataDir
	}
}

// A turn is one time round an ADD's loop.
type turn struct {
	*call
	ipam.Decision
	began time.Time    // when it got the lock
	scan  *kernel.Scan // running since the stamp was written
}

// decide makes a decision under the lock and carries it out, in one commit at most.
func (t *turn) decide(st *store.Store, add ipam.Add) error {
	t.dropScan() // of an attempt that met damage, or lost its folder
	if t.began = time.Now(); t.abandoned() {
		return ErrAbandoned
	}
	var (
		due   repairs
		moved map[int]netip.Addr
		left  bool
	)
	err := st.Transact(func(tx *store.Tx) (err error) {
		behind := t.overdue(tx.State)
		add.Lease.Evidence.LocalBoot = t.attend(tx).LocalBoot && add.Lease.OfSandbox
		d, err := t.ask(st, tx, add, behind, nil)
		if d.Step == ipam.Look {
			var report *Report
			if report, err = t.pass(st, tx, ipam.Policy{}); err == nil {
				due = report.repairs
				d, err = t.ask(st, tx, d.Next, false, report)
			}
		}
		// If the caller left during the pass, the stamp may be a retry's by now. The pass is kept.
		if left = t.abandoned(); err != nil || left {
			return err
		}
		t.Decision, moved = d, moveCursors(&tx.State, d.Grants)
		switch d.Step {
		case ipam.Take:
			return t.take(st, tx)
		case ipam.Refuse:
			t.hint(d.Refusal)
			noteRefusal(tx, add.Lease, d.Refusal)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := due.write(st); err != nil { // others' records are no reason to fail this ADD
		t.warn("could not mend host-local's records: %v", err)
	}
	if left {
		return ErrAbandoned
	}
	if t.Step != ipam.Take {
		_ = writeCursors(st, moved) // the refusal matters more, and the next pass mends them
		return nil
	}
	if err := st.WriteRecords(t.Lease); err != nil {
		return err
	}
	return writeCursors(st, moved)
}

// ask puts the ledger before the ADD, with the pass that has run in it, if one has.
func (t *turn) ask(st *store.Store, tx *store.Tx, add ipam.Add, behind bool, report *Report) (ipam.Decision, error) {
	files, err := st.Cursors(len(t.Pool.Sets))
	if err != nil {
		return ipam.Decision{}, err
	}
	// host-local moves a cursor with every ADD, so its turns are cheap to notice.
	known := append(slices.Clone(tx.State.Cursors), make([]netip.Addr, len(files))...)[:len(files)]
	l := ipam.Ledger{Now: time.Now(), Cursors: known, Behind: behind || !tx.HasRanges() || !slices.Equal(files, known), Leased: tx.Leased}
	l.Held, _ = tx.LeaseOf(t.Owner)
	l.Recorded = func(addr netip.Addr) bool {
		occupied, statErr := st.Occupied(addr)
		err = errors.Join(err, statErr)
		return occupied
	}
	l.OnNode = t.askNode(&err)
	if len(t.Pool.Dedicated) > 0 {
		l.Latest = tx.Latest()
	}
	if t.Pool.Remembers() {
		tx.Remember(add.Heard()...)
		l.Past = tx.Past(add.Lease.Tenant())
	}
	if t.Pool.Sticky > 0 && !tx.KnowsTenants() {
		l.Behind = true
	}
	if report != nil {
		l.Judge, l.Leases = report.Judge, report.Leases
	}
	d := add.Decide(l)
	return d, err
}

// take stamps the lease, starts the scan beside the commit, and puts the lease in the ledger.
func (t *turn) take(st *store.Store, tx *store.Tx) error {
	for _, change := range t.Ended {
		if err := release(st, tx, change); err != nil {
			return err
		}
	}
	t.Lease.Evidence.Stamped, t.Lease.Evidence.Spilled = t.stamp(t.Lease.Addrs)
	t.startScan()
	tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: t.Lease, Reason: t.Why})
	tx.SetPool(t.Pool)
	tx.SetLatest(t.Latest)
	return nil
}

// stamp leaves the attachment's entry with these addresses, or with none as a mark.
func (t *turn) stamp(addrs []netip.Addr) (stamped, spilled bool) {
	if !t.stamps() {
		return false, false
	}
	if len(addrs) == 0 {
		t.unstamp(t.sandbox)
	}
	spilled, err := t.sandbox.Stamp(ipam.Stamp{Owner: t.Owner, Network: t.Name, Addrs: addrs}, t.Lease.Pod)
	if err != nil && len(addrs) > 0 {
		t.warn("the lease goes unstamped, and is unprotected if the data directory is lost: %v", err)
		if len(t.stamped()) == 0 {
			t.unstamp(t.sandbox) // its mark would account for a link that may hide the address
		}
	}
	return err == nil, spilled
}

// moveCursors advances round-robin, as host-local does even for the sets
// before one that refuses. It returns the cursors that moved.
func moveCursors(state *store.State, grants []ipam.Grant) map[int]netip.Addr {
	moved := map[int]netip.Addr{}
	for set, g := range grants {
		if set == len(state.Cursors) {
			state.Cursors = append(state.Cursors, netip.Addr{})
		}
		if !g.Again {
			state.Cursors[set], moved[set] = g.Addr, g.Addr
		}
	}
	return moved
}
