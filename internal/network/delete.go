package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/host-ledger/host-ledger/internal/kernel"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// stuckAfter is how long beyond lockTimeout a DEL may go with no progress
// before it is taken to be stuck on the disk.
const stuckAfter = 5 * time.Second

var errStuck = errors.New("the call is stuck on the disk")

// A deleter is a DEL in progress.
type deleter struct {
	*call
	held      atomic.Pointer[ipam.Lease]       // nil until the ledger has shown one
	unstamped atomic.Pointer[kernel.Namespace] // that it has taken its entry out of, if any
}

// Delete ends an attachment's lease, and succeeds if it has none. It never
// blocks a teardown: what it cannot write, a later pass finishes. Only a
// reservation, which no pass would clear, gets the error. A DEL that is stuck
// on the disk keeps the lock until the process ends.
func (n Network) Delete(a Attachment) error {
	stuck := time.NewTimer(n.LockTimeout + stuckAfter)
	defer stuck.Stop()
	d, done := &deleter{call: n.begin()}, make(chan error, 1)
	d.Gone = nil // nobody may be left to send it again
	d.OnProgress = func() {
		if stuck.Reset(n.LockTimeout + stuckAfter); n.OnProgress != nil {
			n.OnProgress()
		}
	}
	go func() { done <- d.run(a) }()
	select {
	case err := <-done:
		return err
	case <-stuck.C:
	}
	if n.leaveStuck(a, d) == nil {
		return nil
	}
	return <-done
}

func (d *deleter) run(a Attachment) error {
	GrowStack()
	defer d.end()
	d.enter(a)
	// The stamp goes first, or a pass could adopt the lease again from it.
	if d.watched() && d.unstamp(d.sandbox) {
		d.unstamped.Store(d.sandbox)
	}
	st, err := d.open(false)
	if err == nil {
		err = d.delete(st)
		st.Close()
	}
	if err != nil {
		return d.giveUp(err)
	}
	return nil
}

// leaveStuck gives up for a DEL that may wake at any moment, and so uses none of its descriptors.
func (n Network) leaveStuck(a Attachment, stuck *deleter) error {
	d := &deleter{call: n.begin()}
	defer d.end()
	d.enter(a)
	d.held.Store(stuck.held.Load())
	if ns := stuck.unstamped.Load(); ns != nil {
		d.unstamped.Store(d.openNamespace(ns.Path))
	}
	return d.giveUp(errStuck)
}

// giveUp leaves the lease to a later pass, if one can finish the DEL.
func (d *deleter) giveUp(failure error) error {
	if !d.failed(failure).Succeeds() {
		return failure
	}
	d.warn("left to a later pass: %v", failure)
	if ns := d.unstamped.Load(); ns != nil {
		_ = ns.MarkDeleted(d.Name, d.Owner) // without it the lease lasts as long as the sandbox
	}
	return nil
}

// failed gathers the best evidence to be had of what the DEL leaves behind.
func (d *deleter) failed(failure error) ipam.FailedDel {
	locked := errors.As(failure, new(*store.LockError)) || errors.Is(failure, errStuck)
	held := d.held.Load()
	if held == nil && !locked {
		held, _, _ = d.peekLease() // a ledger that cannot be written may still be read
	}
	records, err := store.PeekRecordsOf(d.Dir(), d.Owner)
	noFolder := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENAMETOOLONG)
	f := ipam.FailedDel{Signs: d.signs(), Held: held, Records: records, Unsure: !locked && !noFolder && d.Netns != ""}
	f.Signs.Interface = f.Signs.Interface || d.unstamped.Load() != nil // which bridge has deleted by now
	return f
}

func (d *deleter) delete(st *store.Store) error {
	err := d.release(st)
	if errors.Is(err, store.ErrDamaged) {
		if err = d.createLedger(st, err); err == nil {
			err = d.release(st)
		}
	}
	if errors.Is(err, store.ErrNoLedger) {
		return d.removeStrayRecords(st)
	}
	if err != nil {
		return errors.Join(err, d.removeStrayRecords(st))
	}
	return nil
}

// release runs a pass first if the ledger may not have the attachment by its name.
// A reboot is no reason for one. The runtime is then sending a DEL for each old
// sandbox, and a pass would count those that are yet to come as leaks.
func (d *deleter) release(st *store.Store) error {
	var needsPass bool
	err := st.Transact(func(tx *store.Tx) error {
		if needsPass = callsIn(tx.State).Unfamiliar(d.host.Node) || d.hasOwnerless(tx); needsPass {
			return nil
		}
		return d.releaseIn(st, tx)
	})
	if !needsPass || err != nil {
		return err
	}
	if _, err := d.passAlone(st, ipam.Policy{}); err != nil {
		d.warn("the recovery pass failed: %v", err)
	}
	return st.Transact(func(tx *store.Tx) error { return d.releaseIn(st, tx) })
}

// hasOwnerless reports whether an address was adopted from the caller's
// sandbox. A pass finds it dead, or learns from this call whose it is.
func (d *deleter) hasOwnerless(tx *store.Tx) bool {
	if _, holds := tx.LeaseOf(d.Owner); holds || !d.watched() || tx.State.Counts.Adoptions == 0 {
		return false
	}
	here := d.host.NSID(d.sandbox)
	return slices.ContainsFunc(tx.Leases(), func(l ipam.Lease) bool {
		return !l.Owner.Known() && l.Evidence.Node == d.host.Node && l.Evidence.NSID == here
	})
}

func (d *deleter) releaseIn(st *store.Store, tx *store.Tx) error {
	d.attend(tx)
	held, holds := tx.LeaseOf(d.Owner)
	if !holds {
		if !d.signs().OfSandbox() {
			tx.Durable() // it may repeat a DEL that was killed, and no boot would end a reservation that came back
		}
		return d.removeStrayRecords(st)
	}
	d.held.Store(&held)
	if held.Evidence.Stamped {
		d.unstampAgain(held)
	}
	inStep := !slices.ContainsFunc(held.Addrs, func(addr netip.Addr) bool {
		r, exists, _ := st.Record(addr) // release meets any error again
		return !exists || !r.BelongsTo(held.Owner)
	})
	if err := release(st, tx, ipam.Change{Lease: held, Cause: ipam.Deleted, Reason: "DEL"}); err != nil || inStep {
		return err
	}
	return d.removeStrayRecords(st) // host-local may have given it others since
}

// unstampAgain is for a DEL that names no namespace or another, and for a
// stamp that a pass has written while this call waited for the lock.
func (d *deleter) unstampAgain(held ipam.Lease) {
	ns := d.sandbox
	if ns == nil || ns.Inode != held.Evidence.Inode {
		ns = d.openNamespace(held.Evidence.Path)
	}
	if ns != nil && d.unstamp(ns) {
		d.unstamped.Store(ns)
	}
}

// removeStrayRecords removes the attachment's records that the ledger does not lead to.
func (d *deleter) removeStrayRecords(st *store.Store) error {
	records, err := st.RecordsOf(d.Owner)
	if err != nil || len(records) == 0 {
		return err
	}
	stray := ipam.Lease{Owner: d.Owner}
	for _, r := range ipam.EndedByDel(d.Owner, records) {
		stray.Addrs, stray.Reserved = append(stray.Addrs, r.Addr), stray.Reserved || r.Reserved
	}
	return removeRecords(st, stray)
}
