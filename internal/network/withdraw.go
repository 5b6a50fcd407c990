package network

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// withdraw gives back what this call took, unless a later ADD for the same
// attachment has answered it meanwhile.
func (a *adder) withdraw(cause error) {
	if len(a.fresh) == 0 {
		return
	}
	if errors.Is(cause, errInUse) {
		a.unstampFresh() // at once, because a racer may be waiting to see it go
	}
	if grace := time.Now().Add(time.Second); a.deadline.Before(grace) {
		defer func(deadline time.Time) { a.deadline = deadline }(a.deadline)
		a.deadline = grace
	}
	err := a.withLedger(func(st *store.Store) error {
		return st.Transact(func(tx *store.Tx) error { return a.giveBack(st, tx, cause) })
	})
	if err != nil {
		a.warn("could not give back %v: %v", a.fresh, err)
		if !errors.Is(cause, ErrAbandoned) {
			a.unstampFresh() // so that a pass can
		}
	}
	a.fresh = nil
}

func (a *adder) giveBack(st *store.Store, tx *store.Tx, cause error) error {
	held, _ := tx.LeaseOf(a.Owner)
	taken := held.Only(a.isFresh)
	if len(taken.Addrs) > 0 && held.Origin == ipam.Allocated && !held.Since.Equal(a.lease.Since) {
		if a.watched() && a.sameSandbox(held) {
			a.stamp(held.Addrs)
		}
		return nil
	}
	a.unstampFresh()
	_, err := release(st, tx, ipam.Change{Lease: taken, Cause: ipam.Withdrawn, Reason: cause.Error()})
	return err
}

func (a *adder) isFresh(addr netip.Addr) bool { return slices.Contains(a.fresh, addr) }

func (a *adder) unstampFresh() {
	if !a.watched() {
		return
	}
	if kept := slices.DeleteFunc(slices.Clone(a.lease.Addrs), a.isFresh); len(kept) > 0 {
		a.stamp(kept)
	} else {
		a.unstamp(a.sandbox)
	}
}
