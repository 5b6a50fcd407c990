package network

import (
	"errors"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// ErrNoLease is a CHECK that failed.
var ErrNoLease = errors.New("the attachment has no lease")

// Check returns nil if the attachment has a lease. A running pod passes after
// any loss of state, because CRI-O replaces one that fails.
func (n Network) Check(a Attachment) error {
	c := n.begin()
	defer c.end()
	c.enter(a)
	holds, current, err := c.peekLease()
	if holds && current {
		return nil
	}
	if !errors.As(err, new(*store.LockError)) {
		err = c.withLedger(func(st *store.Store) error {
			if _, err := c.autoPass(st); err != nil {
				return err
			}
			holds, _, err = c.findLease(st)
			return err
		})
	}
	switch {
	case holds || c.bearsStamp():
		return nil
	case err != nil:
		return err
	}
	return ErrNoLease
}

func (c *call) peekLease() (holds, current bool, err error) {
	st, err := store.OpenReadOnly(c.Dir(), c.deadline)
	if err != nil {
		return false, false, err
	}
	defer st.Close()
	return c.findLease(st)
}

// findLease also reports whether the ledger is current: reconciled in this
// boot, and in step with the lease's first record.
func (c *call) findLease(st *store.Store) (holds, current bool, err error) {
	err = st.Transact(func(tx *store.Tx) error {
		var l ipam.Lease
		if l, holds = tx.LeaseOf(c.owner); !holds {
			return nil
		}
		r, exists, err := st.Record(l.Addrs[0])
		current = exists && r.BelongsTo(l.Owner) && !c.overdue(tx.State)
		return err
	})
	return holds, current, err
}

func (c *call) bearsStamp() bool {
	if c.sandbox == nil || c.Pool.LiveCheck == ipam.CheckOff {
		return false
	}
	addrs, _ := c.sandbox.Stamped(c.Name, c.owner) // none on failure
	return len(addrs) > 0
}
