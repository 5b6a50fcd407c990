package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/internal/kernel"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// The ways in which an ADD fails, besides an *ipam.Refusal and the store's errors.
var (
	ErrOwnNamespace = errors.New("plugin's netns and netns from CNI_NETNS should not be the same")
	ErrAbandoned    = errors.New("the caller has gone")
	ErrContended    = errors.New("every address that was picked turned out to be in use")
	ErrVolatile     = errors.New("ipam.requirePersistent is set")

	errNeedsPass = errors.New("the ledger must be reconciled first")
)

// An AddRequest asks for an attachment's addresses.
type AddRequest struct {
	Attachment
	Pod       string
	Wanted    []netip.Addr
	AllowNode bool        // the node's own namespace makes a reservation, not an error
	Abandoned func() bool // reports whether nobody is left to hear the answer
}

// An adder is an ADD in progress. It may have to pick several times.
type adder struct {
	*call
	AddRequest
	lease    ipam.Lease   // as it will be stored, but for its addresses
	earlier  []netip.Addr // what the attachment had before
	answered []netip.Addr // what its stamp bore before this call; the pod may be using it
	grants   []ipam.Grant
	fresh    []netip.Addr // what this call has taken, and must give back if it fails

	report   *Report                      // of the pass under the lock now held, if one ran
	needPass bool                         // before the next pick
	avoid    map[netip.Addr][]ipam.Holder // seen in use by others
	scan     *kernel.Scan                 // running since the stamp
	patience []time.Duration              // the waits left before a refusal is final
}

// Add leases one address from each range set. It answers only once the kernel
// has shown that nothing else holds them.
func (n Network) Add(req AddRequest) ([]ipam.Grant, error) {
	if err := n.checkPersistent(); err != nil {
		return nil, err
	}
	a := &adder{call: n.begin(), AddRequest: req, patience: dyingWaits}
	defer a.end()
	if err := a.prepare(); err != nil {
		return nil, err
	}
	for {
		err := a.withLedger(a.reserve)
		if err == nil {
			err = a.verify()
		}
		if err == nil {
			return a.grants, nil
		}
		a.withdraw(err)
		if err := a.awaitRetry(err); err != nil {
			return nil, err
		}
	}
}

// prepare gathers the evidence that the lease will carry.
func (a *adder) prepare() error {
	isNode := a.enter(a.Attachment)
	if isNode && !a.AllowNode {
		return ErrOwnNamespace
	}
	a.adding = true
	a.lease = ipam.Lease{Owner: a.Owner, Pod: a.Pod, Origin: ipam.Allocated}
	ev := &a.lease.Evidence
	ev.NSID = ipam.NoNSID
	a.lease.Reserved = isNode || a.sandbox == nil && !meansSandbox(a.Netns)
	if a.lease.Reserved {
		return nil
	}
	ev.Node, ev.Path = a.node(a.Pool.LiveCheck), a.Netns
	if a.sandbox != nil {
		ev.Inode = a.sandbox.Inode
	}
	if a.watched() {
		var err error
		if ev.NSID, err = a.host.Identify(a.sandbox); err != nil {
			a.warn("%v", err)
		}
		// A stamp tells a repeated ADD even if the ledger has lost it. Stamp reports any failure.
		a.answered, _ = a.sandbox.Stamped(a.Name, a.Owner)
		a.earlier = a.answered
		if len(a.answered) > 0 {
			a.patience = racerWaits
		}
	}
	return nil
}

// watched reports whether there is a sandbox to stamp and to find again.
func (a *adder) watched() bool { return a.sandbox != nil && a.Pool.LiveCheck != ipam.CheckOff }

// reserve picks, stamps, commits and writes the records, under the lock.
func (a *adder) reserve(st *store.Store) error {
	if a.Abandoned() {
		return ErrAbandoned
	}
	a.report = nil
	err := errNeedsPass
	if !a.needPass {
		err = a.pick(st)
	}
	if errors.Is(err, errNeedsPass) {
		if err = a.reconcile(st); err == nil {
			err = a.pick(st)
		}
	}
	if err != nil && a.scan != nil {
		_, _ = a.finishScan() // only to have the host to itself again
	}
	return err
}

func (a *adder) reconcile(st *store.Store) (err error) {
	if a.report, err = a.autoPass(st); err != nil {
		return err
	}
	me := a.noteRivals(a.report.View)
	// An ADD that was killed before its scan can leave another's address in the stamp.
	a.answered = slices.DeleteFunc(slices.Clone(a.answered), func(addr netip.Addr) bool {
		return !slices.Contains(me.Addrs, addr) && slices.ContainsFunc(a.avoid[addr], func(h ipam.Holder) bool { return h.Applied })
	})
	return nil
}

// request insists on the addresses that were answered before: to move a pod
// off one would free an address that it still uses.
func (a *adder) request(cursors []netip.Addr) ipam.Request {
	offered := slices.DeleteFunc(slices.Clone(a.answered), func(addr netip.Addr) bool { return !a.Pool.Offers(addr) })
	return ipam.Request{Wanted: slices.Concat(a.Wanted, offered), Earlier: a.earlier, Cursors: cursors}
}

func (a *adder) pick(st *store.Store) error {
	var (
		refusal *ipam.Refusal
		moved   map[int]netip.Addr
	)
	err := st.Transact(func(tx *store.Tx) (err error) {
		if refusal, err = a.choose(st, tx); err != nil {
			return err
		}
		if refusal == nil {
			a.take(tx)
		} else if err := a.refuse(tx, refusal); err != nil {
			return err
		}
		moved = moveCursors(&tx.State, a.grants)
		return nil
	})
	switch {
	case err != nil:
		return err
	case refusal != nil:
		_ = writeCursors(st, moved) // the refusal matters more, and the next pass mends them
		return refusal
	}
	if err := st.WriteRecords(a.lease); err != nil {
		return err
	}
	return writeCursors(st, moved)
}

// choose sets a.grants. Unless a pass has just run, it asks for one rather
// than refuse, or go on with a ledger that shows signs of being behind.
func (a *adder) choose(st *store.Store, tx *store.Tx) (*ipam.Refusal, error) {
	cursors, err := st.Cursors(len(a.Pool.Sets))
	if err != nil {
		return nil, err
	}
	held, holds := tx.LeaseOf(a.Owner)
	a.grants, a.lease.Addrs = nil, held.Addrs
	if holds {
		a.earlier = held.Addrs
	}
	elsewhere := holds && !a.sameSandbox(held)
	if a.report == nil && (elsewhere || a.behind(tx, cursors)) {
		return nil, errNeedsPass
	}
	if elsewhere {
		return a.Pool.RefuseRepeat(held, a.Wanted), nil
	}
	var (
		refusal     *ipam.Refusal
		strayRecord bool
	)
	a.grants, refusal = a.Pool.Pick(a.request(cursors), func(addr netip.Addr) bool {
		switch {
		case a.avoid[addr] != nil:
			return true
		case tx.Leased(addr):
			return !held.Holds(addr)
		}
		occupied, statErr := st.Occupied(addr)
		strayRecord, err = strayRecord || occupied, errors.Join(err, statErr)
		return occupied
	})
	if err == nil && a.report == nil && (strayRecord || refusal != nil) {
		err = errNeedsPass
	}
	return refusal, err
}

// behind reports whether something has happened that the ledger did not see.
// host-local moves a cursor with every ADD, so its turns are cheap to notice.
func (a *adder) behind(tx *store.Tx, cursors []netip.Addr) bool {
	known := append(slices.Clone(tx.State.Cursors), make([]netip.Addr, len(cursors))...)
	return a.overdue(tx.State) || !tx.HasRanges() ||
		!slices.Equal(cursors, known[:len(cursors)]) ||
		a.watched() && tx.State.Home != a.host.Node ||
		slices.ContainsFunc(a.answered, func(addr netip.Addr) bool { return !a.lease.Holds(addr) })
}

// sameSandbox reports whether a lease was for this sandbox, or for a dead one
// whose number this one has inherited.
func (a *adder) sameSandbox(held ipam.Lease) bool {
	was, is := held.Evidence, a.lease.Evidence
	return a.sandbox != nil && held.Owner == a.Owner && !held.Reserved && was.Node.Boot == is.Node.Boot &&
		(was.Inode == is.Inode || was.Node == is.Node && was.NSID == is.NSID && is.NSID != ipam.NoNSID)
}

// take stamps the grants and puts them in the ledger. What the attachment
// held besides may still be on its interface, and so stays in its lease.
func (a *adder) take(tx *store.Tx) {
	var addrs []netip.Addr
	for _, g := range a.grants {
		addrs = append(addrs, g.Addr)
		if !a.lease.Holds(g.Addr) && !slices.Contains(a.answered, g.Addr) {
			a.fresh = append(a.fresh, g.Addr)
		}
	}
	a.lease.Addrs = slices.Concat(addrs, a.lease.Only(func(held netip.Addr) bool { return !slices.Contains(addrs, held) }).Addrs)
	a.lease.Since = time.Now()
	a.lease.Evidence.Stamped = a.watched() && a.stamp(a.lease.Addrs)
	a.startScan()
	tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: a.lease})
	tx.SetPool(a.Pool)
}

func (a *adder) stamp(addrs []netip.Addr) bool {
	err := a.sandbox.Stamp(ipam.Stamp{Owner: a.Owner, Network: a.Name, Addrs: addrs})
	if err != nil {
		a.warn("the lease goes unstamped: %v", err)
	}
	return err == nil
}

// moveCursors advances round-robin, as host-local does even for the sets
// before one that refuses. It returns the cursors that moved.
func moveCursors(state *store.State, grants []ipam.Grant) map[int]netip.Addr {
	moved := map[int]netip.Addr{}
	for set, g := range grants {
		if set == len(state.Cursors) {
			state.Cursors = append(state.Cursors, netip.Addr{})
		}
		if !g.Again {
			state.Cursors[set], moved[set] = g.Addr, g.Addr
		}
	}
	return moved
}

// awaitRetry returns nil when it is time to pick again, and else the error to report.
func (a *adder) awaitRetry(cause error) error {
	a.needPass = true
	switch {
	case errors.Is(cause, errMayBeDying):
		time.Sleep(a.patience[0])
		a.patience, a.avoid = a.patience[1:], nil
		return nil
	case !errors.Is(cause, errInUse):
		return cause
	case time.Now().After(a.deadline):
		return fmt.Errorf("%w until lockTimeout ran out: %w", ErrContended, cause)
	}
	return nil
}
