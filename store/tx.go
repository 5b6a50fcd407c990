package store

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/host-ledger/host-ledger/ipam"
)

// The history keeps between maxEvents-trimBatch and maxEvents events. Trimming
// in batches spares most commits the page at its old end.
const (
	maxEvents = 10_000
	trimBatch = 64
)

// State is what a ledger keeps beside its leases.
type State struct {
	// Home is the node that called last, or just the boot of the last pass
	// while no node is known. It is zero until the first pass.
	Home          ipam.Node
	LastPass      time.Time
	Cursors       []netip.Addr // what host-local's last_reserved_ip files should say
	Counts        Counts
	LastRebuild   time.Time
	RebuildReason string
	// Nodes are those that have called. Earlier releases do not keep it, and move Home alone.
	Nodes ipam.Roster `json:",omitzero"`

	firstEvent, nextEvent uint64
}

// Counts are totals since the ledger was created. Only Rebuilds carries over
// from a damaged one.
type Counts struct {
	Allocations, Imports, Adoptions uint64 // of addresses
	Releases                        map[ipam.Cause]uint64
	Refusals                        map[ipam.Cause]uint64 // of ADDs
	Passes, Rebuilds                uint64
}

// An Event is a change in the history. Of its lease, it keeps the owner, the
// pod, the addresses and the time since when they were held.
type Event struct {
	Time time.Time
	ipam.Change
}

// A Tx is a transaction on the ledger. Its methods return no errors: one that
// fails ends the transaction there and then, and Transact reports why. So
// they are for the function that Transact runs, and for no other time or goroutine.
type Tx struct {
	// State is saved with any other change, and by Touch.
	State State

	store   *Store
	bolt    *bbolt.Tx
	bucket  *bbolt.Bucket
	pages   *pageFile
	whole   bool              // every page has been checked
	writes  map[string][]byte // sealed values by key, not yet given to bbolt; nil deletes
	events  []Event           // that it has added to the history
	touched bool
	durable bool
	grows   bool // it has stored a lease
	frees   bool // it has ended one

	stored      *ipam.Rules // nil until they are needed
	moment      ipam.Moment // zero until it is needed
	takenBefore uint64      // addresses, when it began
}

func (tx *Tx) load() {
	tx.bucket = tx.bolt.Bucket(bucketName(formatVersion))
	tx.bucket.FillPercent = 0.9 // most writes append to the history
	tx.State = decodeState(tx.get(stateKey()))
	tx.State.Nodes = decodeRoster(tx.get(rosterKey()))
	tx.takenBefore = tx.State.Counts.taken()
}

func (tx *Tx) rollback() { _ = tx.bolt.Rollback() } // fails only if it is over already

// Touch has the transaction committed even if only its State changed.
func (tx *Tx) Touch() { tx.touched = true }

// Durable says that the transaction's outcome must survive a power cut, even
// in a store that is [Options.Unsynced] and even if it changes nothing. Apply
// implies it when a lease that is marked Reserved begins or ends.
func (tx *Tx) Durable() { tx.durable = true }

// Leased reports whether some lease holds addr.
func (tx *Tx) Leased(addr netip.Addr) bool {
	return tx.get(addrKey(addr)) != nil
}

// LeaseAt returns the lease that holds addr.
func (tx *Tx) LeaseAt(addr netip.Addr) (ipam.Lease, bool) {
	key := tx.get(addrKey(addr))
	if key == nil {
		return ipam.Lease{}, false
	}
	l := tx.lease(key, tx.get(key))
	if !l.Holds(addr) {
		damaged("%s is listed under a lease that lacks it", addr)
	}
	return l, true
}

// LeaseOf returns the attachment's lease, or else one that was imported for
// its container as a whole.
func (tx *Tx) LeaseOf(attachment ipam.Owner) (ipam.Lease, bool) {
	for _, o := range [...]ipam.Owner{attachment, {ContainerID: attachment.ContainerID}} {
		key := ownerKey(o)
		if value := tx.get(key); value != nil {
			return tx.lease(key, value), true
		}
	}
	return ipam.Lease{}, false
}

// Leases checks the whole ledger and returns its leases, by first address.
func (tx *Tx) Leases() []ipam.Lease {
	var leases []ipam.Lease
	unmatched := 0
	tx.each(leaseKind, func(key, value []byte) {
		l := tx.lease(key, value)
		for _, addr := range l.Addrs {
			if !bytes.Equal(tx.get(addrKey(addr)), key) {
				damaged("%s is not listed under its lease", addr)
			}
		}
		leases, unmatched = append(leases, l), unmatched+len(l.Addrs)
	})
	tx.each(addrKind, func(_, _ []byte) { unmatched-- })
	if unmatched != 0 {
		damaged("an address is listed under no lease")
	}
	slices.SortFunc(leases, func(a, b ipam.Lease) int { return a.Addrs[0].Compare(b.Addrs[0]) })
	return leases
}

// Events returns the history, oldest first.
func (tx *Tx) Events() []Event {
	var events []Event
	tx.each(eventKind, func(_, value []byte) { events = append(events, decodeEvent(value)) })
	return events
}

// Pool returns what SetPool last stored, or the zero pool.
func (tx *Tx) Pool() ipam.Pool {
	if value := tx.get(poolKey()); value != nil {
		return tx.pool(value)
	}
	return ipam.Pool{}
}

// HasRanges reports whether there is a pool to return.
func (tx *Tx) HasRanges() bool { return tx.get(poolKey()) != nil }

// SetPool remembers a pool that has ranges, for callers that bring no config.
func (tx *Tx) SetPool(p ipam.Pool) {
	if len(p.Sets) > 0 {
		tx.changeRules(p.Rules)
		tx.putPool(p)
		tx.stored = &p.Rules
	}
}

// Apply makes a change to the leases, and adds it to the history and the
// counts. Changes to records are not its business.
func (tx *Tx) Apply(c ipam.Change) {
	counts := &tx.State.Counts
	switch c.Action {
	case ipam.Allocate:
		counts.Allocations += tx.take(c.Lease)
	case ipam.Import:
		counts.Imports += tx.take(c.Lease)
	case ipam.Adopt:
		counts.Adoptions += tx.take(c.Lease)
	case ipam.Release:
		counts.Releases = added(counts.Releases, c.Cause, tx.free(c.Lease.Addrs))
	case ipam.Observe:
		tx.take(c.Lease)
		tx.rememberChange(c)
		return
	case ipam.Loss, ipam.Refused:
		tx.note(c)
		return
	default:
		return
	}
	tx.rememberChange(c)
	if c.Lease.Reserved {
		tx.Durable()
	}
	tx.log(Event{time.Now(), c})
}

// CountRefusal notes that an ADD was refused.
func (tx *Tx) CountRefusal(cause ipam.Cause) {
	tx.State.Counts.Refusals = added(tx.State.Counts.Refusals, cause, 1)
	tx.Touch()
}

func added(counts map[ipam.Cause]uint64, cause ipam.Cause, n uint64) map[ipam.Cause]uint64 {
	if counts == nil {
		counts = map[ipam.Cause]uint64{}
	}
	counts[cause] += n
	return counts
}

// take stores a lease, which must keep every address that its owner had, and
// returns how many addresses were free before.
func (tx *Tx) take(l ipam.Lease) (fresh uint64) {
	if len(l.Addrs) == 0 || slices.Contains(l.Addrs, netip.Addr{}) {
		abort(fmt.Errorf("the lease of %s lacks an address", l.Owner))
	}
	key := leaseKey(l)
	for _, addr := range l.Addrs {
		if bytes.Equal(tx.get(addrKey(addr)), key) {
			continue
		}
		switch held, leased := tx.LeaseAt(addr); {
		case !leased:
			fresh++
		case held.Owner.Known():
			abort(fmt.Errorf("%s is leased already", addr))
		default:
			tx.deleteLease(held)
		}
		tx.put(addrKey(addr), key)
	}
	tx.putLease(l)
	tx.grows = true
	return fresh
}

// free takes addresses out of their leases, and returns how many were in one.
func (tx *Tx) free(addrs []netip.Addr) (freed uint64) {
	ending := make(map[netip.Addr]bool, len(addrs))
	for _, addr := range addrs {
		ending[addr] = true
	}
	for _, addr := range addrs {
		l, leased := tx.LeaseAt(addr)
		if !leased {
			continue
		}
		// All of a lease's at once, since one owner can have thousands.
		for _, ended := range l.Only(func(a netip.Addr) bool { return ending[a] }).Addrs {
			freed, tx.frees = freed+1, true
			tx.delete(addrKey(ended))
		}
		if rest := l.Only(func(a netip.Addr) bool { return !ending[a] }); len(rest.Addrs) > 0 {
			tx.putLease(rest)
		} else {
			tx.deleteLease(l)
		}
	}
	return freed
}

func (tx *Tx) log(e Event) {
	s := &tx.State
	tx.put(eventKey(s.nextEvent), encodeEvent(e))
	if tx.store.options.OnEvent != nil {
		tx.events = append(tx.events, e)
	}
	s.nextEvent++
	if s.nextEvent-s.firstEvent <= maxEvents {
		return
	}
	for ; s.nextEvent-s.firstEvent > maxEvents-trimBatch; s.firstEvent++ {
		tx.delete(eventKey(s.firstEvent))
	}
}

// finish gives the transaction's writes to bbolt, along with those that go with
// every commit. It reports whether they change anything.
func (tx *Tx) finish() bool {
	if len(tx.writes) == 0 && !tx.touched {
		return false
	}
	tx.forgetIfDue()
	if tx.whole {
		tx.dropOrphanFacts()
	}
	if len(tx.State.Nodes) > 0 {
		tx.put(rosterKey(), encodeRoster(tx.State.Nodes))
	}
	state := encodeState(tx.State)
	if len(tx.writes) == 0 && bytes.Equal(state, tx.get(stateKey())) {
		return false
	}
	tx.put(stateKey(), state)
	tx.flush()
	return true
}
