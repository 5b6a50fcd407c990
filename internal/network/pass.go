package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/host-ledger/host-ledger/internal/cnicache"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// A Report is what a recovery pass did, or would do.
type Report struct {
	ipam.Plan
	Pool  ipam.Pool
	View  *ipam.View
	Judge *ipam.Judge
	// Deferred is by address. Only the preview of an inspection has it.
	Deferred []Deferred

	repairs repairs
}

// Repairs are the files that a pass has found missing, to be written once it is
// committed. They stand apart so that an ADD can let go of the report before that.
type repairs struct {
	records []ipam.Lease
	cursors map[int]netip.Addr // that only the ledger still knows
}

// Reconcile runs the recovery pass, creating or rebuilding the ledger if need
// be. It can return a report with an error, if only the records are unmended.
func (n Network) Reconcile(policy ipam.Policy) (*Report, error) {
	c := n.begin()
	defer c.end()
	var report *Report
	err := c.withLedger(func(st *store.Store) (err error) {
		report, err = c.passAlone(st, policy)
		return err
	})
	return report, err
}

// passAlone runs a pass in a transaction of its own, which is committed even if nothing changes.
func (c *call) passAlone(st *store.Store, policy ipam.Policy) (report *Report, err error) {
	err = st.Transact(func(tx *store.Tx) (err error) {
		tx.Touch()
		report, err = c.pass(st, tx, policy)
		return err
	})
	if err != nil {
		return nil, err
	}
	return report, report.repairs.write(st)
}

// pass reconciles the ledger with the records and the kernel. All of it runs
// under the lock, so nothing changes between the view and the release. Records
// go before the commit and come after it, as repairs, so that a kill leaves no spare one.
func (c *call) pass(st *store.Store, tx *store.Tx, policy ipam.Policy) (*Report, error) {
	c.attend(tx)
	snapshot := Snapshot{Name: c.Name}
	snapshot.copyLedger(tx)
	err := snapshot.copyRecords(st)
	if err != nil {
		return nil, err
	}
	c.limitMemory(max(len(snapshot.Leases), len(snapshot.Records)))
	var report *Report
	st.Busy(func() {
		if err = c.look(&snapshot); err == nil {
			report = snapshot.Preview(policy)
		}
	})
	if err != nil {
		return nil, err
	}
	if report.repairs.cursors, err = syncCursors(st, tx, len(report.Pool.Sets)); err != nil {
		return nil, err
	}
	var ended []ipam.Lease
	for _, change := range report.Changes {
		tx.Apply(change)
		switch change.Action {
		case ipam.RemoveRecord:
			ended = append(ended, change.Lease)
		case ipam.WriteRecord:
			report.repairs.records = append(report.repairs.records, change.Lease)
		}
	}
	for _, u := range report.Unstamped {
		c.stampFound(tx, u)
	}
	c.notePass(tx, report)
	return report, removeRecords(st, ended...)
}

func (c *call) notePass(tx *store.Tx, report *Report) {
	if !tx.HasRanges() {
		tx.SetPool(report.Pool)
	}
	if report.Judge.RunsOnNode(report.Leases) {
		c.newNode = true
		c.attend(tx)
	}
	setCalls(&tx.State, callsIn(tx.State).AfterPass(report.View))
	tx.State.Counts.Passes++
}

// stampFound stamps a sandbox that the pass has tied to an owner. Where that
// fails the lease stays as it is, and doctor reports it as unprotected.
func (c *call) stampFound(tx *store.Tx, u ipam.Unstamped) {
	l, ev := u.Lease, &u.Lease.Evidence
	for _, path := range []string{u.Sandbox.Path, ev.Path} {
		ns, err := c.host.OpenNamespace(path)
		if err != nil {
			continue
		}
		defer ns.Close()
		// Since the view, the path and the nsid can both have gone to another pod.
		addrs, _ := ns.Addrs(u.Entry.Owner.IfName)
		if c.host.NSID(ns) != ev.NSID || !slices.ContainsFunc(addrs, l.Holds) {
			continue
		}
		if ev.Spilled, err = ns.Stamp(u.Entry, l.Pod); err == nil {
			ev.Stamped, ev.Path, ev.Inode, ev.Cookie = true, path, ns.Inode, ns.Cookie()
			tx.Apply(ipam.Change{Action: ipam.Observe, Lease: u.Lease})
		}
		return
	}
}

// look takes the view for a snapshot whose leases and records have been read.
func (c *call) look(s *Snapshot) (err error) {
	s.Pool = c.pool(s.Pool)
	if s.Pool.LiveCheck == ipam.CheckOff {
		s.View = c.host.EmptyView()
	} else {
		if s.View, err = c.host.View(s.Leases, s.Pool.Wiring); err != nil {
			return fmt.Errorf("look at the kernel: %w", err)
		}
		s.View.Caller = c.caller()
	}
	c.place(s.View, s.State)
	s.View.Cached = c.cached(s)
	s.Judge = ipam.NewJudge(s.Name, s.Pool, s.Leases, s.View)
	return nil
}

func (c *call) caller() *ipam.Caller {
	if c.sandbox == nil {
		return nil
	}
	addrs, err := c.sandbox.Addrs(c.Owner.IfName) // without them it claims nothing
	caller := ipam.Caller{
		Owner: c.Owner, NSID: c.host.NSID(c.sandbox), Path: c.Netns, Addrs: addrs, Adding: c.adding && !c.intruding,
		HasInterface: err == nil, Shut: errors.Is(err, fs.ErrPermission),
	}
	if c.adding {
		caller = caller.OfAdd(c.Pool.Wiring)
	}
	return &caller
}

// cached looks in the runtime's cache for the attachments whose kind is yet to be decided.
func (c *call) cached(s *Snapshot) map[ipam.Owner]string {
	undecided := map[ipam.Owner]bool{}
	for _, r := range s.Records {
		undecided[r.Owner] = true
	}
	for _, l := range s.Leases {
		undecided[l.Owner] = !l.OfSandbox && !l.Reserved
	}
	pods := map[ipam.Owner]string{}
	for owner, wanted := range undecided {
		if !wanted {
			continue
		}
		if entry, found := cnicache.Find(c.Name, owner); found {
			pods[owner] = entry.Pod
		}
	}
	return pods
}

// syncCursors takes over where host-local's files say that round-robin
// stopped, and returns the cursors that only the ledger still knows.
func syncCursors(st *store.Store, tx *store.Tx, sets int) (map[int]netip.Addr, error) {
	cursors, err := st.Cursors(max(sets, len(tx.State.Cursors)))
	if err != nil {
		return nil, err
	}
	lost := map[int]netip.Addr{}
	for i, known := range tx.State.Cursors {
		if known.IsValid() && !cursors[i].IsValid() {
			cursors[i], lost[i] = known, known
		}
	}
	tx.State.Cursors = cursors
	return lost, nil
}

func (r repairs) write(st *store.Store) error {
	for _, l := range r.records {
		if err := st.WriteRecords(l); err != nil {
			return err
		}
	}
	return writeCursors(st, r.cursors)
}

func writeCursors(st *store.Store, cursors map[int]netip.Addr) error {
	for set, addr := range cursors {
		if err := st.WriteCursor(set, addr); err != nil {
			return err
		}
	}
	return nil
}
