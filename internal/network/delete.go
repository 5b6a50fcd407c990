package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"syscall"

	"github.com/host-ledger/host-ledger/internal/kernel"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// A deleter is a DEL in progress.
type deleter struct {
	*call
	unstamped bool
	held      *ipam.Lease // nil until the ledger has shown one
}

// Delete ends an attachment's lease, and succeeds if it has none. It never
// blocks a teardown: what it cannot write, a later pass finishes. Only a
// reservation, which no pass would clear, gets the error.
func (n Network) Delete(a Attachment) error {
	d := &deleter{call: n.begin()}
	defer d.end()
	d.enter(a)
	// The stamp goes first, or a pass could adopt the lease again from it.
	if d.sandbox != nil && d.Pool.LiveCheck != ipam.CheckOff {
		d.unstamped = d.unstamp(d.sandbox)
	}
	st, err := store.Open(d.Dir(), d.deadline)
	if err == nil {
		err = d.delete(st)
		st.Close()
	}
	if err != nil && !d.leavesReservation(err) {
		d.warn("left to a later pass: %v", err)
		return nil
	}
	return err
}

// byScript reports whether the call looks like one for a reservation.
func (d *deleter) byScript() bool {
	if d.path == "" {
		return !d.owner.OfRuntime()
	}
	return d.sandbox == nil && !meansSandbox(d.path)
}

// leavesReservation judges a DEL that failed, by the best evidence to be had.
func (d *deleter) leavesReservation(failure error) bool {
	if d.unstamped {
		return false
	}
	locked := errors.As(failure, new(*store.LockError))
	if d.held == nil && !locked {
		d.held, _, _ = d.peekLease() // a ledger that cannot be written may still be read
	}
	if d.held != nil && (d.held.Reserved || d.held.Origin != ipam.Imported) {
		return d.held.Reserved
	}
	records, err := store.PeekRecordsOf(d.Dir(), d.owner)
	if slices.ContainsFunc(records, func(r ipam.Record) bool { return r.Reserved }) {
		return true
	}
	unsure := d.held == nil && !locked && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENAMETOOLONG)
	return d.byScript() && (len(records) > 0 || unsure && d.path != "")
}

func (d *deleter) delete(st *store.Store) error {
	err := d.release(st, true)
	if errors.Is(err, store.ErrDamaged) {
		if err = d.createLedger(st, err); err == nil {
			err = errNeedsPass
		}
	}
	if errors.Is(err, errNeedsPass) {
		if _, err := d.autoPass(st); err != nil {
			d.warn("the recovery pass failed: %v", err)
		}
		err = d.release(st, false)
	}
	if errors.Is(err, store.ErrNoLedger) {
		return d.removeStrayRecords(st)
	}
	if err != nil {
		return errors.Join(err, d.removeStrayRecords(st))
	}
	return nil
}

func (d *deleter) release(st *store.Store, passIfOverdue bool) error {
	return st.Transact(func(tx *store.Tx) error {
		held, holds := tx.LeaseOf(d.owner)
		if holds {
			d.held = &held
		}
		if held.Evidence.Stamped && !d.unstamped {
			d.unstampAt(held.Evidence.Path)
		}
		if passIfOverdue && d.overdue(tx.State) {
			return errNeedsPass
		}
		if !holds {
			return d.releaseUnlisted(st, tx)
		}
		inStep, err := release(st, tx, ipam.Change{Lease: held, Cause: ipam.Deleted, Reason: "DEL"})
		if err == nil && !inStep {
			err = d.removeStrayRecords(st) // host-local may have given it others since
		}
		return err
	})
}

// releaseUnlisted is a DEL for an attachment that the ledger does not have by name.
func (d *deleter) releaseUnlisted(st *store.Store, tx *store.Tx) error {
	for _, l := range d.adoptedHere(tx) {
		if _, err := release(st, tx, ipam.Change{Lease: l, Cause: ipam.Deleted, Reason: "DEL by " + d.owner.String()}); err != nil {
			return err
		}
	}
	if err := d.removeStrayRecords(st); err != nil || !d.byScript() {
		return err
	}
	// This may repeat a DEL that was killed, and no boot would end a reservation that came back.
	tx.Durable()
	return nil
}

// removeRecords syncs unless the verdicts would clear a record that a power cut brought back.
func removeRecords(st *store.Store, leases ...ipam.Lease) error {
	durable := false
	for _, l := range leases {
		if err := st.DeleteRecords(l.Addrs...); err != nil {
			return err
		}
		durable = durable || l.Reserved || l.Owner.Known() && !l.Owner.OfRuntime()
	}
	if durable {
		return st.SyncRecords()
	}
	return nil
}

// release ends a lease and removes those of its records that are its own. It
// reports whether all of them were.
func release(st *store.Store, tx *store.Tx, change ipam.Change) (inStep bool, err error) {
	if len(change.Lease.Addrs) == 0 {
		return true, nil
	}
	own := change.Lease.Only(func(addr netip.Addr) bool {
		r, exists, readErr := st.Record(addr)
		err = errors.Join(err, readErr)
		return exists && r.BelongsTo(change.Lease.Owner)
	})
	if err != nil {
		return false, err
	}
	change.Action = ipam.Release
	tx.Apply(change)
	return len(own.Addrs) == len(change.Lease.Addrs), removeRecords(st, own)
}

// removeStrayRecords removes the attachment's records that the ledger does not
// lead to. Like host-local, it takes those with a container ID alone only if
// none names the interface.
func (d *deleter) removeStrayRecords(st *store.Store) error {
	records, err := st.RecordsOf(d.owner)
	if err != nil || len(records) == 0 {
		return err
	}
	if slices.ContainsFunc(records, func(r ipam.Record) bool { return r.Owner == d.owner }) {
		records = slices.DeleteFunc(records, func(r ipam.Record) bool { return r.Owner != d.owner })
	}
	stray := ipam.Lease{Owner: d.owner, Reserved: d.byScript()}
	for _, r := range records {
		stray.Addrs, stray.Reserved = append(stray.Addrs, r.Addr), stray.Reserved || r.Reserved
	}
	return removeRecords(st, stray)
}

// adoptedHere returns the ownerless leases that were found in the caller's
// sandbox, but for those whose address is on another of its interfaces.
func (d *deleter) adoptedHere(tx *store.Tx) []ipam.Lease {
	if d.sandbox == nil || tx.State.Counts.Adoptions == 0 {
		return nil
	}
	me := d.caller()
	all, err := d.sandbox.Addrs("")
	if err != nil || me.NSID == ipam.NoNSID {
		return nil
	}
	return slices.DeleteFunc(tx.Leases(), func(l ipam.Lease) bool {
		return l.Owner.Known() || l.Evidence.Node != d.host.Node || l.Evidence.NSID != me.NSID ||
			slices.Contains(all, l.Addrs[0]) && !slices.Contains(me.Addrs, l.Addrs[0])
	})
}

func (d *deleter) unstampAt(path string) {
	if ns, err := d.host.OpenNamespace(path); err == nil {
		defer ns.Close()
		d.unstamped = d.unstamp(ns)
	}
}

// unstamp takes the call's entry out of a namespace, and reports whether it did.
func (c *call) unstamp(ns *kernel.Namespace) bool {
	found, err := ns.Unstamp(c.Name, c.owner)
	if err != nil {
		c.warn("could not remove the stamp: %v", err)
	}
	return found
}
