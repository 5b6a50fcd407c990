package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// This file is the ledger's format, which docs/format.md describes. It does not
// change, since a node that is rolled back must read it: see facts.go for how it grows.
const formatVersion = 1

const bucketPrefix = "host-ledger/"

// bucketName is sealed, so that a flipped bit does not pass for a newer version.
func bucketName(version int) []byte {
	return seal(nil, strconv.AppendInt([]byte(bucketPrefix), int64(version), 10))
}

func namesNewerFormat(name []byte) bool {
	if !sealed(nil, name) {
		return false
	}
	digits, ok := bytes.CutPrefix(unseal(name), []byte(bucketPrefix))
	version, err := strconv.Atoi(string(digits))
	return ok && err == nil && version > formatVersion
}

// The first byte of a key. The state sorts right behind the newest event, so
// that a commit writes both in one page.
const (
	addrKind  = 'a'
	eventKind = 'h'
	stateKind = 'i'
	leaseKind = 'l'
	poolKind  = 'p'
)

func addrKey(addr netip.Addr) []byte { return encoder{addrKind}.addr(addr) }
func eventKey(n uint64) []byte       { return binary.BigEndian.AppendUint64([]byte{eventKind}, n) }
func stateKey() []byte               { return []byte{stateKind} }
func ownerKey(o ipam.Owner) []byte   { return encoder{leaseKind}.owner(o) }
func poolKey() []byte                { return []byte{poolKind} }

// leaseKey files a lease under its owner, and one that has none under its address.
func leaseKey(l ipam.Lease) []byte {
	if l.Owner.Known() {
		return ownerKey(l.Owner)
	}
	return encoder(ownerKey(l.Owner)).addr(l.Addrs[0])
}

func encodeLease(l ipam.Lease) []byte {
	ev := l.Evidence
	return make(encoder, 0, 256).addrs(l.Addrs).text(l.Pod).text(string(l.Origin)).time(l.Since).flag(l.Reserved).
		node(ev.Node).signed(int64(ev.NSID)).number(ev.Inode).text(ev.Path).flag(ev.Stamped)
}

func decodeLease(key, value []byte) ipam.Lease {
	k, d := decoder(key), decoder(value)
	k.take(1)
	l := ipam.Lease{
		Owner: k.owner(), Addrs: d.addrs(), Pod: d.text(), Origin: ipam.Origin(d.text()), Since: d.time(), Reserved: d.flag(),
		Evidence: ipam.Evidence{Node: d.node(), NSID: ipam.NSID(d.signed()), Inode: d.number(), Path: d.text(), Stamped: d.flag()},
	}
	d.end()
	if len(l.Addrs) == 0 || slices.Contains(l.Addrs, netip.Addr{}) || !bytes.Equal(key, leaseKey(l)) {
		damaged("a lease does not fit its key")
	}
	return l
}

func encodeEvent(e Event) []byte {
	l := e.Lease
	return make(encoder, 0, 256).time(e.Time).text(string(e.Action)).text(string(e.Cause)).text(e.Reason).
		owner(l.Owner).addrs(l.Addrs).text(l.Pod).time(l.Since)
}

func decodeEvent(value []byte) Event {
	d := decoder(value)
	e := Event{d.time(), ipam.Change{
		Action: ipam.Action(d.text()), Cause: ipam.Cause(d.text()), Reason: d.text(),
		Lease: ipam.Lease{Owner: d.owner(), Addrs: d.addrs(), Pod: d.text(), Since: d.time()},
	}}
	d.end()
	return e
}

func encodeState(s State) []byte {
	c := s.Counts
	return make(encoder, 0, 256).node(s.Home).time(s.LastPass).addrs(s.Cursors).
		number(c.Allocations).number(c.Imports).number(c.Adoptions).counts(c.Releases).counts(c.Refusals).
		number(c.Passes).number(c.Rebuilds).time(s.LastRebuild).text(s.RebuildReason).number(s.firstEvent).number(s.nextEvent)
}

func decodeState(value []byte) State {
	d := decoder(value)
	s := State{
		Home: d.node(), LastPass: d.time(), Cursors: d.addrs(),
		Counts: Counts{
			Allocations: d.number(), Imports: d.number(), Adoptions: d.number(), Releases: d.counts(), Refusals: d.counts(),
			Passes: d.number(), Rebuilds: d.number(),
		},
		LastRebuild: d.time(), RebuildReason: d.text(), firstEvent: d.number(), nextEvent: d.number(),
	}
	d.end()
	if s.nextEvent-s.firstEvent > maxEvents {
		damaged("the history has impossible bounds")
	}
	return s
}

func encodePool(p ipam.Pool) []byte {
	e := make(encoder, 0, 128).text(string(p.LiveCheck)).number(uint64(len(p.Sets)))
	for _, set := range p.Sets {
		e = e.number(uint64(len(set)))
		for _, r := range set {
			e = e.addr(r.First).addr(r.Last).number(uint64(r.Subnet.Bits())).addr(r.Gateway)
		}
	}
	e = e.number(uint64(len(p.Exclude)))
	for _, s := range p.Exclude {
		e = e.addr(s.First).addr(s.Last)
	}
	return e
}

func decodePool(value []byte) ipam.Pool {
	d := decoder(value)
	decodeSpan := func() ipam.Span { return ipam.Span{First: d.addr(), Last: d.addr()} }
	decodeRange := func() ipam.Range {
		span := decodeSpan()
		return ipam.Range{Span: span, Subnet: netip.PrefixFrom(span.First, int(d.number())).Masked(), Gateway: d.addr()}
	}
	p := ipam.Pool{
		LiveCheck: ipam.LiveCheck(d.text()),
		Sets:      list(&d, func() ipam.RangeSet { return list(&d, decodeRange) }),
		Exclude:   list(&d, decodeSpan),
	}
	d.end()
	return p
}

func (e encoder) owner(o ipam.Owner) encoder { return e.text(o.ContainerID).text(o.IfName) }
func (d *decoder) owner() ipam.Owner         { return ipam.Owner{ContainerID: d.text(), IfName: d.text()} }

func (e encoder) node(n ipam.Node) encoder { return e.text(n.Boot).number(n.Netns) }
func (d *decoder) node() ipam.Node         { return ipam.Node{Boot: d.text(), Netns: d.number()} }

func (e encoder) time(t time.Time) encoder {
	if t.IsZero() {
		return e.signed(0)
	}
	return e.signed(cmp.Or(t.UnixNano(), 1)) // the epoch itself is not "never"
}

func (d *decoder) time() time.Time {
	if nanos := d.signed(); nanos != 0 {
		return time.Unix(0, nanos)
	}
	return time.Time{}
}

func (e encoder) counts(counts map[ipam.Cause]uint64) encoder {
	e = e.number(uint64(len(counts)))
	for _, cause := range slices.Sorted(maps.Keys(counts)) {
		e = e.text(string(cause)).number(counts[cause])
	}
	return e
}

func (d *decoder) counts() (counts map[ipam.Cause]uint64) {
	for range d.length() {
		counts = added(counts, ipam.Cause(d.text()), d.number())
	}
	return counts
}
