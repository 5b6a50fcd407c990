package network

import (
	"errors"
	"io/fs"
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
	return &Report{Plan: plan, Pool: s.Pool, View: s.View, Judge: s.Judge}
}

// Inspect takes a snapshot. It changes no file, and holds the lock only while
// it copies. A network with no folder has an empty one.
func (n Network) Inspect() (*Snapshot, error) {
	c := n.begin()
	defer c.end()
	return c.inspect()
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
		return nil
	})
	if needsLedger(err) {
		s.LedgerErr = err
	} else if err != nil {
		return err
	}
	s.Records, err = st.Records()
	return err
}
