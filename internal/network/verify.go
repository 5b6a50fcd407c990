package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// An ADD stamps its pick before it scans the node, so of two racers at least
// one sees the other, even if they have no lock in common.

var errInUse = errors.New("is in use")

// rivalWaits are the pauses in which the winner of a tie waits for the loser
// to withdraw. One that does not has answered already, and keeps the address.
var rivalWaits = []time.Duration{2 * time.Millisecond, 6 * time.Millisecond, 16 * time.Millisecond, 40 * time.Millisecond}

// startScan looks at the node while the commit waits for the disk.
func (a *adder) startScan() {
	if a.Pool.LiveCheck != ipam.CheckOff {
		a.scan = a.host.StartScan(a.grants, a.lease.Evidence.NSID, a.Pool.LiveCheck)
	}
}

func (a *adder) finishScan() (*ipam.View, error) {
	defer func() { a.scan = nil }()
	return a.scan.Finish()
}

// verify returns nil if the grants can be answered.
func (a *adder) verify() error {
	for round := 0; a.scan != nil; round++ {
		view, err := a.finishScan()
		if err != nil {
			return fmt.Errorf("check the pick against the kernel: %w", err)
		}
		if view.Blind != "" {
			a.warn("the pick was not checked against the pods: %s", view.Blind)
		}
		a.avoid = nil
		a.noteRivals(view)
		addr, rivals := a.contested()
		if len(rivals) == 0 {
			break
		}
		if round == len(rivalWaits) || slices.ContainsFunc(rivals, a.yieldsTo) {
			return fmt.Errorf("%s %w by %s", addr, errInUse, describe(rivals[0]))
		}
		time.Sleep(rivalWaits[round])
		a.startScan()
	}
	if a.Abandoned() {
		return ErrAbandoned
	}
	return nil
}

// self describes this attachment. Which interface has an address is looked up
// only if its own sandbox shows one of the pool's.
func (a *adder) self(view *ipam.View) *ipam.Caller {
	me := &ipam.Caller{Owner: a.Owner, NSID: a.lease.Evidence.NSID}
	if slices.ContainsFunc(view.Sandboxes, func(s ipam.Sandbox) bool {
		return s.NSID == me.NSID && slices.ContainsFunc(s.Addrs, a.Pool.Contains)
	}) {
		var err error
		if me.Addrs, err = a.sandbox.Addrs(a.Owner.IfName); err != nil {
			me.Addrs = a.earlier
		}
	}
	return me
}

// noteRivals adds to a.avoid what the view shows in use by others, and returns
// this attachment. A mere stamp is no rival for an address that the pod was
// given and is using: a racer yields to that, and a forger must not move it.
func (a *adder) noteRivals(view *ipam.View) *ipam.Caller {
	if a.avoid == nil {
		a.avoid = map[netip.Addr][]ipam.Holder{}
	}
	me := a.self(view)
	for addr, holders := range view.Holders(a.Name, a.Pool.LiveCheck) {
		using := slices.Contains(a.answered, addr) && slices.Contains(me.Addrs, addr)
		holders = slices.DeleteFunc(holders, func(h ipam.Holder) bool { return me.Is(h, a.Name, addr) || using && !h.Applied })
		if len(holders) > 0 {
			a.avoid[addr] = holders
		}
	}
	return me
}

// contested returns the first grant that others hold, and the holders of all such.
func (a *adder) contested() (first netip.Addr, rivals []ipam.Holder) {
	for _, g := range a.grants {
		if holders := a.avoid[g.Addr]; holders != nil {
			first, rivals = cmp.Or(first, g.Addr), append(rivals, holders...)
		}
	}
	return first, rivals
}

// yieldsTo breaks a tie between two stamps: the lower nsid stays.
func (a *adder) yieldsTo(rival ipam.Holder) bool {
	ev := a.lease.Evidence
	return rival.Applied || !ev.Stamped || cmp.Or(cmp.Compare(ev.NSID, rival.NSID), cmp.Compare(a.Name, rival.Network)) >= 0
}

func describe(h ipam.Holder) string {
	switch {
	case h.NSID == ipam.NoNSID:
		return "one of the node's own interfaces"
	case h.Owner.Known():
		return fmt.Sprintf("%q of network %s", h.Owner, h.Network)
	}
	return fmt.Sprintf("an interface in namespace %d", h.NSID)
}
