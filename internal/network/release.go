package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// ErrAlive refuses to release a lease whose sandbox lives.
var ErrAlive = errors.New("is alive")

// Release ends, by the operator's word, leases or parts of leases that an
// earlier snapshot showed: all of them or none. A stamp stays where it is, so
// an address that is in use is still avoided.
func (n Network) Release(parts []ipam.Lease, force bool) ([]ipam.Change, error) {
	c := n.begin()
	defer c.end()
	var changes []ipam.Change
	err := c.withLedger(func(st *store.Store) error {
		report, err := c.passAlone(st, ipam.Policy{KeepAll: true})
		if report == nil {
			return err
		}
		if changes, err = report.PlanRelease(parts, force); err != nil {
			return err
		}
		return st.Transact(func(tx *store.Tx) error {
			for _, change := range changes {
				if err := release(st, tx, change); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return changes, nil
}

// release ends a lease and removes those of its records that are its own.
func release(st *store.Store, tx *store.Tx, change ipam.Change) (err error) {
	if len(change.Lease.Addrs) == 0 {
		return nil
	}
	own := change.Lease.Only(func(addr netip.Addr) bool {
		r, exists, readErr := st.Record(addr)
		err = errors.Join(err, readErr)
		return exists && r.BelongsTo(change.Lease.Owner)
	})
	if err != nil {
		return err
	}
	change.Action = ipam.Release
	tx.Apply(change)
	return removeRecords(st, own)
}

// wouldStay reports whether no pass would clear the lease's record if a power
// cut brought it back, since a record alone makes it look like a reservation.
func wouldStay(l ipam.Lease) bool {
	return !ipam.Signs{Owner: l.Owner, Marked: l.Reserved}.OfSandbox()
}

// removeRecords syncs if any would stay, even with no record left: a call that
// was killed may have removed them.
func removeRecords(st *store.Store, leases ...ipam.Lease) error {
	for _, l := range leases {
		if err := st.DeleteRecords(l.Addrs...); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(leases, wouldStay) {
		return st.SyncRecords()
	}
	return nil
}

// PlanRelease returns the changes that Release would make after this pass.
func (r *Report) PlanRelease(parts []ipam.Lease, force bool) (changes []ipam.Change, err error) {
	for _, part := range parts {
		addr := part.Addrs[0]
		i := slices.IndexFunc(r.Leases, func(l ipam.Lease) bool { return l.Holds(addr) && l.Owner == part.Owner })
		if i < 0 {
			return nil, fmt.Errorf("the lease of %s has just changed; look again", addr)
		}
		v := r.Judge.Verdict(r.Leases[i])
		if v.State == ipam.Alive && !force {
			return nil, fmt.Errorf("the lease of %s %w: %s", addr, ErrAlive, v.Reason)
		}
		reason := fmt.Sprintf("by the operator, while %s: %s", v.State, v.Reason)
		changes = append(changes, ipam.Change{Action: ipam.Release, Lease: r.Leases[i].Only(part.Holds), Cause: ipam.Manual, Reason: reason})
	}
	return changes, nil
}
