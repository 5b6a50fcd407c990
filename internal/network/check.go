package network

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// ErrNoLease is a CHECK that failed.
var ErrNoLease = errors.New("the attachment has no lease")

// Check returns nil if the attachment has a lease. A running pod passes after
// any loss of state, because CRI-O replaces one that fails. answered returns
// the addresses that the runtime remembers it was given.
func (n Network) Check(a Attachment, answered func() []netip.Addr) error {
	c := n.begin()
	defer c.end()
	c.enter(a)
	held, current, err := c.peekLease()
	if current {
		return nil
	}
	// The network may have gone back to host-local, and an old pod's saved config must not give it a ledger again.
	if errors.Is(err, store.ErrNoLedger) && c.lacksNothing() {
		return nil
	}
	var leases []ipam.Lease
	if !errors.As(err, new(*store.LockError)) {
		err = c.withLedger(func(st *store.Store) error {
			report, err := c.passAlone(st, ipam.Policy{})
			if report != nil {
				leases = report.Leases
				held, _, err = c.findLease(st)
			}
			return err
		})
	}
	if held != nil || len(c.stamped()) > 0 || c.stillUses(answered(), leases) {
		return nil
	}
	if err != nil && c.hasRecord() {
		return nil
	}
	return cmp.Or(err, ErrNoLease)
}

func (c *call) peekLease() (held *ipam.Lease, current bool, err error) {
	st, err := c.open(true)
	if err != nil {
		return nil, false, err
	}
	defer st.Close()
	return c.findLease(st)
}

// findLease returns the attachment's lease, or nil, and whether that is
// current: reconciled in this boot, in step with its first record, and with no
// other node's call since this one's last.
func (c *call) findLease(st *store.Store) (held *ipam.Lease, current bool, err error) {
	err = st.Transact(func(tx *store.Tx) error {
		l, holds := tx.LeaseOf(c.Owner)
		if !holds {
			return nil
		}
		r, exists, err := st.Record(l.Addrs[0])
		inStep, newTurn := exists && r.BelongsTo(l.Owner), c.place(c.host.EmptyView(), tx.State)
		held, current = &l, inStep && !newTurn && !c.overdue(tx.State)
		return err
	})
	return held, current, err
}

// lacksNothing reports whether the attachment has the record and the stamp that a pass would give it.
func (c *call) lacksNothing() bool {
	stampIsDue := c.watched() && len(c.stamped()) == 0
	return c.hasRecord() && !stampIsDue
}

func (c *call) hasRecord() bool {
	records, _ := store.PeekRecordsOf(c.Dir(), c.Owner) // none on failure
	return len(records) > 0
}

// stillUses is for a pod that no pass can adopt, such as one of host-local's
// from a range that has since changed.
func (c *call) stillUses(answered []netip.Addr, leases []ipam.Lease) bool {
	me := c.caller()
	return me != nil && slices.ContainsFunc(answered, func(addr netip.Addr) bool {
		return slices.Contains(me.Addrs, addr) && !slices.ContainsFunc(leases, func(l ipam.Lease) bool { return l.Holds(addr) })
	})
}
