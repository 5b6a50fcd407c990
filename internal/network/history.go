package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// A History is the events that a ledger still has, and the leases that they led to.
type History struct {
	Events []store.Event // oldest first
	Leases []ipam.Lease
}

// History copies the network's history, and changes no file. It fails with
// store.ErrNoLedger if there is none.
func (n Network) History() (h History, err error) {
	st, err := store.OpenReadOnly(n.Dir(), time.Now().Add(n.LockTimeout))
	if errors.Is(err, fs.ErrNotExist) {
		return h, store.ErrNoLedger
	} else if err != nil {
		return h, err
	}
	defer st.Close()
	err = st.Transact(func(tx *store.Tx) error {
		h = History{tx.Events(), tx.Leases()}
		return nil
	})
	return h, err
}

// A Tenure is one owner's time with one address.
type Tenure struct {
	Addr  netip.Addr
	Lease ipam.Lease // for its owner and pod
	From  time.Time
	End   *store.Event // the release; nil while it lasts
}

// Tenures returns who held what and when, in no order. A lease knows since
// when it is held, so a tenure outlasts the event that began it.
func (h History) Tenures() (tenures []Tenure) {
	open := map[netip.Addr]Tenure{}
	hold := func(l ipam.Lease, addr netip.Addr) Tenure {
		t, held := open[addr]
		if !held { // else it is a repeated ADD, or the owner has become known
			t = Tenure{Addr: addr, From: l.Since}
		}
		t.Lease = l
		open[addr] = t
		return t
	}
	for _, e := range h.Events {
		for _, addr := range e.Lease.Addrs {
			if t := hold(e.Lease, addr); e.Action == ipam.Release {
				delete(open, addr)
				if t.End = &e; e.Cause != ipam.Withdrawn { // which no sandbox was ever told of
					tenures = append(tenures, t)
				}
			}
		}
	}
	for _, l := range h.Leases {
		for _, addr := range l.Addrs {
			tenures = append(tenures, hold(l, addr))
		}
	}
	return tenures
}
