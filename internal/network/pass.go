package network

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

const foreignView = "this process runs in another network namespace than the node's plugin calls"

// A Report is what a recovery pass did, or would do.
type Report struct {
	ipam.Plan
	Pool  ipam.Pool
	View  *ipam.View
	Judge *ipam.Judge
}

// seesSandbox reports whether the pass has any sign of running on the node.
func (r *Report) seesSandbox() bool {
	return r.View.Caller != nil || slices.ContainsFunc(r.Leases, func(l ipam.Lease) bool { return r.Judge.Verdict(l).State == ipam.Alive })
}

// Reconcile runs the recovery pass, creating or rebuilding the ledger if need
// be. It can return a report with an error, if only the records are unmended.
func (n Network) Reconcile(policy ipam.Policy) (*Report, error) {
	c := n.begin()
	defer c.end()
	var report *Report
	err := c.withLedger(func(st *store.Store) (err error) {
		report, err = c.pass(st, policy)
		return err
	})
	return report, err
}

// pass reconciles the ledger with the records and the kernel. All of it runs
// under the lock, so nothing changes between the view and the release.
func (c *call) pass(st *store.Store, policy ipam.Policy) (*Report, error) {
	var (
		report      *Report
		lostCursors map[int]netip.Addr
	)
	err := st.Transact(func(tx *store.Tx) error {
		snapshot := Snapshot{Name: c.Name}
		snapshot.copyLedger(tx)
		var err error
		if snapshot.Records, err = st.Records(); err != nil {
			return err
		}
		if err := c.look(&snapshot); err != nil {
			return err
		}
		report = snapshot.Preview(policy)
		if lostCursors, err = syncCursors(st, &tx.State, len(report.Pool.Sets)); err != nil {
			return err
		}
		return apply(st, tx, report)
	})
	if err != nil {
		return nil, err
	}
	return report, mend(st, report, lostCursors)
}

// autoPass is the pass that a CNI call runs for its own sake.
func (c *call) autoPass(st *store.Store) (*Report, error) {
	report, err := c.pass(st, ipam.Policy{})
	if report != nil && err != nil {
		c.warn("could not mend host-local's records: %v", err)
		return report, nil
	}
	return report, err
}

// look takes the view for a snapshot whose leases have been read.
func (c *call) look(s *Snapshot) (err error) {
	s.Pool = c.pool(s.Pool)
	if s.Pool.LiveCheck == ipam.CheckOff {
		s.View = c.host.EmptyView()
		s.View.Node = c.node(ipam.CheckOff)
	} else {
		if s.View, err = c.host.View(s.Leases); err != nil {
			return fmt.Errorf("look at the kernel: %w", err)
		}
		s.View.Caller = c.caller()
	}
	// Where the calls for real sandboxes run is the node, by definition.
	home, here := s.State.Home, s.View.Node
	if home.Boot == here.Boot && home.Netns != 0 && here.Netns != 0 && home != here && (c.sandbox == nil || !c.adding) {
		s.View.Blind = foreignView
	}
	s.Judge = ipam.NewJudge(s.Name, s.Pool, s.Leases, s.View)
	return nil
}

func (c *call) caller() *ipam.Caller {
	if c.sandbox == nil {
		return nil
	}
	addrs, _ := c.sandbox.Addrs(c.owner.IfName) // without them it claims nothing
	return &ipam.Caller{Owner: c.owner, NSID: c.host.NSID(c.sandbox), Path: c.path, Addrs: addrs, Adding: c.adding}
}

// apply carries out a plan, but for the records to write. Records go before
// the commit and come after it, so that a kill leaves no spare one.
func apply(st *store.Store, tx *store.Tx, report *Report) error {
	var ended []ipam.Lease
	for _, change := range report.Changes {
		tx.Apply(change)
		if change.Action == ipam.RemoveRecord {
			ended = append(ended, change.Lease)
		}
	}
	if !tx.HasRanges() {
		tx.SetPool(report.Pool)
	}
	if view := report.View; view.Blind != foreignView && report.seesSandbox() {
		tx.State.Home = view.Node
	} else if tx.State.Home.Boot != view.Node.Boot {
		tx.State.Home = ipam.Node{Boot: view.Node.Boot}
	}
	tx.State.LastPass = report.View.Now
	tx.State.Counts.Passes++
	tx.Touch()
	return removeRecords(st, ended...)
}

// syncCursors takes over where host-local's files say that round-robin
// stopped, and returns the cursors that only the ledger still knows.
func syncCursors(st *store.Store, state *store.State, sets int) (map[int]netip.Addr, error) {
	cursors, err := st.Cursors(max(sets, len(state.Cursors)))
	if err != nil {
		return nil, err
	}
	lost := map[int]netip.Addr{}
	for i, known := range state.Cursors {
		if known.IsValid() && !cursors[i].IsValid() {
			cursors[i], lost[i] = known, known
		}
	}
	state.Cursors = cursors
	return lost, nil
}

func mend(st *store.Store, report *Report, lostCursors map[int]netip.Addr) error {
	for _, change := range report.Changes {
		if change.Action == ipam.WriteRecord {
			if err := st.WriteRecords(change.Lease); err != nil {
				return err
			}
		}
	}
	return writeCursors(st, lostCursors)
}

func writeCursors(st *store.Store, cursors map[int]netip.Addr) error {
	for set, addr := range cursors {
		if err := st.WriteCursor(set, addr); err != nil {
			return err
		}
	}
	return nil
}
