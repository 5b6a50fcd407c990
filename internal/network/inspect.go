package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// A Snapshot is a copy of a network's state, and a view of the kernel taken after it.
type Snapshot struct {
	Name string
	// LedgerErr is store.ErrNoLedger or store.ErrDamaged if the records are all there is.
	LedgerErr error
	Pool      ipam.Pool
	State     store.State
	LastLoss  time.Time // zero if the state was never found lost
	Leases    []ipam.Lease
	Records   []ipam.Record
	View      *ipam.View
	Judge     *ipam.Judge

	memories []ipam.Memory // a pass has no need of them
	now      ipam.Moment
	odd      []store.OddEntry
}

func (s *Snapshot) copyLedger(tx *store.Tx) {
	s.Leases, s.Pool, s.State, s.LastLoss = tx.Leases(), tx.Pool(), tx.State, tx.LastLoss()
}

// Preview returns what a recovery pass would do.
func (s *Snapshot) Preview(policy ipam.Policy) *Report {
	plan := s.Judge.Plan(s.Leases, s.Records, policy)
	if loss, found := s.lossIn(plan); found {
		plan.Changes = slices.Insert(plan.Changes, 0, loss)
	}
	return &Report{Plan: plan, Pool: s.Pool, View: s.View, Judge: s.Judge, Deferred: s.deferred(plan.Leases)}
}

// Inspect takes a snapshot. It changes no file, and holds the lock only while
// it copies. A network with no folder has an empty one.
func (n Network) Inspect() (*Snapshot, error) {
	c := n.begin()
	defer c.end()
	s, err := c.inspect()
	if err == nil {
		err = s.checkAccess()
	}
	if err != nil || s.Pool.LiveCheck == ipam.CheckOff {
		return s, err
	}
	return s, c.host.ListNodeAddrs(s.View)
}

// checkAccess fails for a user who may not read the records, and would take the
// network for empty. To root such a record is an odd entry, and is worked around.
func (s *Snapshot) checkAccess() error {
	for _, e := range s.odd {
		if errors.Is(e.Err, fs.ErrPermission) && os.Geteuid() != 0 {
			return e.Err
		}
	}
	return nil
}

func (c *call) inspect() (*Snapshot, error) {
	s := &Snapshot{Name: c.Name}
	if err := c.copyState(s); err != nil {
		return nil, err
	}
	return s, c.look(s)
}

func (c *call) copyState(s *Snapshot) error {
	st, err := c.open(true)
	if errors.Is(err, fs.ErrNotExist) {
		s.LedgerErr = store.ErrNoLedger
		return nil
	} else if err != nil {
		return err
	}
	defer st.Close()
	err = st.Transact(func(tx *store.Tx) error {
		s.copyLedger(tx)
		s.memories, s.now = tx.Memories(), c.host.Now()
		return nil
	})
	if needsLedger(err) {
		s.LedgerErr = err
	} else if err != nil {
		return err
	}
	return s.copyRecords(st)
}

// copyRecords takes an odd entry for the record of the lease that has its
// address. It is not gone, and nothing shows that it names another.
func (s *Snapshot) copyRecords(st *store.Store) error {
	records, odd, err := st.Survey()
	if s.Records, s.odd = records, odd; len(odd) == 0 {
		return err
	}
	isOdd := addrsOf(odd)
	for _, l := range s.Leases {
		for _, addr := range l.Only(func(addr netip.Addr) bool { return isOdd[addr] }).Addrs {
			s.Records = append(s.Records, ipam.Record{Addr: addr, Owner: l.Owner, Written: l.Since})
		}
	}
	return nil
}

func addrsOf(entries []store.OddEntry) map[netip.Addr]bool {
	addrs := map[netip.Addr]bool{}
	for _, e := range entries {
		addrs[e.Addr] = true
	}
	return addrs
}
