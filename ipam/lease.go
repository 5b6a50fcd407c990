package ipam

import (
	"net/netip"
	"slices"
	"strings"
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
// runtimes use, rather than a name that a person or a script chose.
func (o Owner) OfRuntime() bool {
	return len(o.ContainerID) == 64 && strings.Trim(o.ContainerID, "0123456789abcdef") == ""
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
	Boot  string // the kernel's boot id
	Netns uint64 // unique within that boot; zero where it was not asked for
}

// Evidence is what lets a later call find a lease's sandbox.
type Evidence struct {
	Node    Node // whose NSID this is
	NSID    NSID
	Inode   uint64 // of the sandbox's namespace, where an ADD opened it
	Path    string // CNI_NETNS as the ADD gave it
	Stamped bool
}

// A Lease is the addresses that one attachment holds.
type Lease struct {
	Owner    Owner
	Addrs    []netip.Addr // never empty; just one if the owner is not known
	Pod      string       // "namespace/name", where CNI_ARGS had them
	Origin   Origin
	Since    time.Time
	Reserved bool // a plain reservation: there is no sandbox to outlive
	Evidence Evidence
}

// Only returns the lease cut down to those of its addresses that keep accepts.
func (l Lease) Only(keep func(netip.Addr) bool) Lease {
	l.Addrs = slices.DeleteFunc(slices.Clone(l.Addrs), func(a netip.Addr) bool { return !keep(a) })
	return l
}

// Holds reports whether addr is one of the lease's.
func (l Lease) Holds(addr netip.Addr) bool { return slices.Contains(l.Addrs, addr) }

// neverSeen reports whether a record is all that is known of the lease.
func (l Lease) neverSeen() bool {
	return l.Origin == Imported && l.Evidence.NSID == NoNSID
}

// A Record is one of host-local's files, named after an address.
type Record struct {
	Addr     netip.Addr
	Owner    Owner // not known if the file is empty or garbled
	Written  time.Time
	Reserved bool // marked as a plain reservation's
}

// BelongsTo reports whether the record can be that of a lease of owner. One
// that names nobody can: a power cut leaves unsynced files empty.
func (r Record) BelongsTo(owner Owner) bool {
	return !r.Owner.Known() || r.Owner.Covers(owner)
}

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
