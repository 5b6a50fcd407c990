package ipam

import (
	"net/netip"
	"slices"
	"time"
)

// An Owner names an attachment within one network. The zero value is an owner
// that nobody knows; host-local's oldest records have no IfName.
type Owner struct {
	ContainerID string
	IfName      string
}

// Known reports whether the owner has a name.
func (o Owner) Known() bool { return o.ContainerID != "" }

// Covers reports whether what is recorded for o belongs to the attachment.
func (o Owner) Covers(attachment Owner) bool {
	return o.Known() && o.ContainerID == attachment.ContainerID && (o.IfName == "" || o.IfName == attachment.IfName)
}

// OfRuntime reports whether the container ID is the 64 hex digits that
// Kubernetes' runtimes use. Others use other IDs, so this does not tell a
// lease's kind: [Signs.OfSandbox] does.
func (o Owner) OfRuntime() bool {
	return isHex(o.ContainerID, 64)
}

func (o Owner) String() string {
	switch {
	case !o.Known():
		return "an unknown owner"
	case o.IfName == "":
		return o.ContainerID
	}
	return o.ContainerID + "/" + o.IfName
}

// Origin says how a lease came into the ledger.
type Origin string

// The origins of a lease.
const (
	Allocated Origin = "allocated" // by an ADD
	Imported  Origin = "imported"  // from one of host-local's records
	Adopted   Origin = "adopted"   // from the kernel
)

// An NSID is the number by which the node's network namespace knows another.
// The kernel reuses it as soon as that namespace is gone.
type NSID int32

// NoNSID stands for a namespace that has no id, or for no namespace.
const NoNSID NSID = -1

// A Node identifies the network namespace that a call runs in.
type Node struct {
	Boot  string // the boot id: the kernel's, or one that a system container puts in its place
	Netns uint64 // unique within that boot; zero where it was not asked for
}

// Evidence is what lets a later call find a lease's sandbox.
type Evidence struct {
	Node    Node // whose NSID this is
	NSID    NSID
	Inode   uint64 // of the sandbox's namespace, where a call opened it
	Path    string // by which it was opened
	Stamped bool

	Cookie    uint64 `json:",omitzero"` // of that namespace, which no other has in that boot
	Spilled   bool   `json:",omitzero"` // the stamp's entry is in lo's alternative names, not its alias
	LocalBoot bool   `json:",omitzero"` // [View.LocalBoot] held for Node
}

// A Lease is the addresses that one attachment holds.
type Lease struct {
	Owner    Owner
	Addrs    []netip.Addr // never empty; just one if the owner is not known
	Pod      string       // "namespace/name", where CNI_ARGS had them
	Origin   Origin
	Since    time.Time
	Reserved bool // it is somebody's reservation, and never dies
	Evidence Evidence

	// OfSandbox is set if a runtime made the lease, so that it can die. A lease
	// with neither this nor Reserved was stored before leases had a kind.
	OfSandbox bool `json:",omitzero"`
	// Claimed are those of Addrs that were adopted on the word of a stamp alone.
	Claimed []netip.Addr `json:",omitzero"`
}

// Only returns the lease cut down to those of its addresses that keep accepts.
func (l Lease) Only(keep func(netip.Addr) bool) Lease {
	l.Addrs, l.Claimed = only(l.Addrs, keep), only(l.Claimed, keep)
	return l
}

// only returns a new slice of the items that keep accepts.
func only[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// among returns a test for being one of addrs. They are mostly one or two, but
// records that all have the same text make a lease of thousands.
func among(addrs []netip.Addr) func(netip.Addr) bool {
	const few = 16
	if len(addrs) <= few {
		return func(addr netip.Addr) bool { return slices.Contains(addrs, addr) }
	}
	set := make(map[netip.Addr]bool, len(addrs))
	for _, addr := range addrs {
		set[addr] = true
	}
	return func(addr netip.Addr) bool { return set[addr] }
}

func notAmong(addrs []netip.Addr) func(netip.Addr) bool {
	isAmong := among(addrs)
	return func(addr netip.Addr) bool { return !isAmong(addr) }
}

// Holds reports whether addr is one of the lease's.
func (l Lease) Holds(addr netip.Addr) bool { return slices.Contains(l.Addrs, addr) }

// plainReservation reports whether an ADD of host-ledger's made the lease as a
// reservation. One that was imported is only taken for that, by its name.
func (l Lease) plainReservation() bool { return l.Reserved && l.Origin != Imported }

// recordAlone reports whether a record is all that is known of the lease.
func (l Lease) recordAlone() bool {
	return l.Origin == Imported && l.Evidence.NSID == NoNSID
}

// A Record is one of host-local's files, named after an address.
type Record struct {
	Addr     netip.Addr
	Owner    Owner // not known if the file is empty or garbled
	Written  time.Time
	Reserved bool // marked as a reservation's
}

// BelongsTo reports whether the record can be that of a lease of owner. One
// that names nobody can: a power cut leaves unsynced files empty.
func (r Record) BelongsTo(owner Owner) bool {
	return !r.Owner.Known() || r.Owner.Covers(owner)
}

// commitTime is how long after its lease an earlier release writes a record.
const commitTime = 100 * time.Millisecond

// newerThan reports whether the record was written since the lease's own was.
func (r Record) newerThan(l Lease) bool { return r.Written.Sub(l.Since) > commitTime }

// ValidName reports whether CNI allows s as a container ID or a network's name.
func ValidName(s string) bool {
	for i, c := range []byte(s) {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (i == 0 || c != '_' && c != '.' && c != '-') {
			return false
		}
	}
	return s != ""
}
