package store

import (
	"encoding/binary"
	"hash/fnv"
	"iter"

	"github.com/host-ledger/host-ledger/ipam"
)

// Facts are what the ledger has learnt to keep since its format was released.
// They stand under keys of their own, which earlier releases leave alone, as
// fields with a tag, which any release can pass over.
//
// An earlier release changes a lease or the pool without their facts. So those
// carry the fingerprint of the value that they belong to, and are void beside any other.
const (
	rosterKind     = 'j' // right behind the state, and written in its page
	lossKind       = 'k'
	leaseFactsKind = 'm'
	poolFactsKind  = 'q'
)

type tag uint64

// A tag keeps its meaning for good.
const (
	fingerprintTag tag = iota
	ofSandboxTag
	claimedTag
	cookieTag
	spilledTag
	localBootTag
	reclaimTag
	pluginTag
	bridgeTag
	presenceTag
	nodeTag
	turnsTag
	calledTag
	originTag
	foundTag
	rulesTag
)

func rosterKey() []byte    { return []byte{rosterKind} }
func lossKey() []byte      { return []byte{lossKind} }
func poolFactsKey() []byte { return []byte{poolFactsKind} }

func leaseFactsKey(leaseKey []byte) []byte {
	return append([]byte{leaseFactsKind}, leaseKey[1:]...)
}

// field appends a field. One that is not set is left out.
func (e encoder) field(t tag, set bool, value encoder) encoder {
	if !set {
		return e
	}
	return e.number(uint64(t)).text(string(value))
}

func fields(d decoder) iter.Seq2[tag, decoder] {
	return func(yield func(tag, decoder) bool) {
		for len(d) > 0 {
			if !yield(tag(d.number()), d.take(d.length())) {
				return
			}
		}
	}
}

// factsFor begins the facts of a value.
func factsFor(value []byte) encoder {
	h := fnv.New64a()
	h.Write(value)
	return encoder{}.field(fingerprintTag, true, binary.BigEndian.AppendUint64(nil, h.Sum64()))
}

// factsOf returns the stored facts if they are those of the value, and else none.
func factsOf(value, stored []byte) decoder {
	if head := factsFor(value); len(stored) >= len(head) && string(stored[:len(head)]) == string(head) {
		return stored
	}
	return nil
}

// putLease stores a lease under its key. Earlier releases read only the alias,
// and free a lease that is stamped or adopted if they find it neither there nor on
// an interface. So to them a spilled one is an ADD's that went unstamped.
func (tx *Tx) putLease(l ipam.Lease) {
	ev, origin, key := l.Evidence, l.Origin, leaseKey(l)
	if ev.Spilled {
		l.Evidence.Stamped, l.Origin = false, ipam.Allocated
	}
	value := encodeLease(l)
	tx.put(key, value)
	tx.put(leaseFactsKey(key), factsFor(value).
		field(ofSandboxTag, l.OfSandbox, nil).
		field(claimedTag, len(l.Claimed) > 0, encoder{}.addrs(l.Claimed)).
		field(cookieTag, ev.Cookie != 0, encoder{}.number(ev.Cookie)).
		field(spilledTag, ev.Spilled, nil).
		field(originTag, ev.Spilled, encoder(origin)).
		field(localBootTag, ev.LocalBoot, nil))
}

func (tx *Tx) deleteLease(l ipam.Lease) {
	tx.delete(leaseKey(l))
	tx.delete(leaseFactsKey(leaseKey(l)))
}

// lease decodes a lease with its facts.
func (tx *Tx) lease(key, value []byte) ipam.Lease {
	l := decodeLease(key, value)
	for t, d := range fields(factsOf(value, tx.get(leaseFactsKey(key)))) {
		switch t {
		case ofSandboxTag:
			l.OfSandbox = true
		case claimedTag:
			l.Claimed = d.addrs()
		case cookieTag:
			l.Evidence.Cookie = d.number()
		case spilledTag:
			l.Evidence.Stamped, l.Evidence.Spilled = true, true
		case originTag:
			l.Origin = ipam.Origin(d)
		case localBootTag:
			l.Evidence.LocalBoot = true
		}
	}
	return l
}

// dropOrphanFacts removes the facts of the leases that an earlier release has ended.
func (tx *Tx) dropOrphanFacts() {
	tx.each(leaseFactsKind, func(key, _ []byte) {
		if tx.get(append([]byte{leaseKind}, key[1:]...)) == nil {
			tx.delete(key)
		}
	})
}

func (tx *Tx) putPool(p ipam.Pool) {
	value, rules := encodePool(p), encodeRules(p.Rules)
	tx.put(poolKey(), value)
	tx.put(poolFactsKey(), factsFor(value).
		field(rulesTag, len(rules) > 0, rules).
		field(reclaimTag, p.Reclaim != "", encoder(p.Reclaim)).
		field(pluginTag, p.Wiring.Plugin != "", encoder(p.Wiring.Plugin)).
		field(bridgeTag, p.Wiring.Bridge != "", encoder(p.Wiring.Bridge)))
}

func (tx *Tx) pool(value []byte) ipam.Pool {
	p := decodePool(value)
	for t, d := range fields(factsOf(value, tx.get(poolFactsKey()))) {
		switch t {
		case rulesTag:
			p.Rules = decodeRules(d)
		case reclaimTag:
			p.Reclaim = ipam.Reclaim(d)
		case pluginTag:
			p.Wiring.Plugin = string(d)
		case bridgeTag:
			p.Wiring.Bridge = string(d)
		}
	}
	return p
}

func encodeRoster(roster ipam.Roster) (e encoder) {
	for _, p := range roster {
		e = e.field(presenceTag, true, encoder{}.
			field(nodeTag, true, encoder{}.node(p.Node)).
			field(localBootTag, p.LocalBoot, nil).
			field(turnsTag, true, encoder{}.number(p.First).number(p.Last)).
			field(calledTag, true, encoder{}.time(p.At)))
	}
	return e
}

func decodeRoster(value []byte) (roster ipam.Roster) {
	for t, d := range fields(value) {
		if t == presenceTag {
			roster = append(roster, decodePresence(d))
		}
	}
	return roster
}

func decodePresence(value decoder) (p ipam.Presence) {
	for t, d := range fields(value) {
		switch t {
		case nodeTag:
			p.Node = d.node()
		case localBootTag:
			p.LocalBoot = true
		case turnsTag:
			p.First, p.Last = d.number(), d.number()
		case calledTag:
			p.At = d.time()
		}
	}
	return p
}
