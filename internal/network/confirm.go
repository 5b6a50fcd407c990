package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

func (t *turn) startScan() {
	if t.Pool.LiveCheck != ipam.CheckOff {
		t.scan = t.host.StartScan(t.Grants, t.Lease.Evidence.NSID)
	}
}

// dropScan waits for a scan whose outcome is of no use, to have the host to itself again.
func (t *turn) dropScan() {
	if t.scan != nil {
		_, _ = t.scan.Finish()
		t.scan = nil
	}
}

// finishScan returns an empty view if there is no scan. Which interface has an
// address is looked up only if the caller's sandbox shows one of the pool's.
func (t *turn) finishScan() (*ipam.View, error) {
	scan := t.scan
	if t.scan = nil; scan == nil {
		return t.host.EmptyView(), nil
	}
	view, err := scan.Finish()
	if err != nil {
		return nil, fmt.Errorf("check the pick against the kernel: %w", err)
	}
	if view.Blind != "" {
		t.warn("the pick was not checked against the pods: %s", view.Blind)
	}
	own := t.Lease.Evidence.NSID
	view.Caller = &ipam.Caller{Owner: t.Owner, NSID: own}
	if slices.ContainsFunc(view.Sandboxes, func(s ipam.Sandbox) bool { return s.NSID == own && slices.ContainsFunc(s.Addrs, t.Pool.Contains) }) {
		view.Caller = t.caller()
	}
	return view, nil
}

// confirm turns a Take into an Answer or a Yield, unless it has failed already.
func (t *turn) confirm(failure error) error {
	if failure != nil || t.Step != ipam.Take {
		t.dropScan()
		return failure
	}
	for {
		view, err := t.finishScan()
		if err != nil {
			return err
		}
		if t.Decision = t.Confirm(view); t.Step != ipam.Wait {
			break
		}
		time.Sleep(t.Pause)
		t.startScan()
	}
	if t.Step == ipam.Answer {
		t.probe()
	}
	if t.abandoned() {
		return ErrAbandoned
	}
	return nil
}

// giveBack undoes what the turn took, after a failure or with none to yield.
func (t *turn) giveBack(failure error) {
	if len(t.Fresh) == 0 {
		return
	}
	// A racer may be waiting to see the stamp go. But once the caller has gone, it may be a retry's.
	if !errors.Is(failure, ErrAbandoned) {
		t.stamp(t.Kept())
	}
	reason := t.Why
	if failure != nil {
		reason = failure.Error()
	}
	patient := *t.call // it owes this even if its caller has gone, or its time is up
	patient.Gone, patient.LockTimeout = nil, max(t.LockTimeout, time.Second)
	err := patient.withLedger(func(st *store.Store) error {
		return st.Transact(func(tx *store.Tx) error {
			held, _ := tx.LeaseOf(t.Owner)
			taken, kept := t.GiveBack(held, t.stamped(), recordsAt(st, t.Fresh))
			t.stamp(kept)
			return release(st, tx, ipam.Change{Lease: taken, Cause: ipam.Withdrawn, Reason: reason})
		})
	})
	if err != nil {
		t.warn("could not give back %v: %v", t.Fresh, err)
	}
}

// recordsAt returns the records of some addresses, as far as they can be read.
func recordsAt(st *store.Store, addrs []netip.Addr) (records []ipam.Record) {
	for _, addr := range addrs {
		if r, exists, _ := st.Record(addr); exists {
			records = append(records, r)
		}
	}
	return records
}
