package store

import (
	"net/netip"

	"github.com/host-ledger/host-ledger/ipam"
)

// latestKind is the key of [ipam.Ledger.Latest].
const latestKind = 'o'

// The tags inside a pool's rules.
const (
	requestOnlyTag tag = iota
	dedicationTag
)

// encodeRules returns nothing for the zero value.
func encodeRules(r ipam.Rules) (e encoder) {
	for _, s := range r.RequestOnly {
		e = e.field(requestOnlyTag, true, encoder{}.addr(s.First).addr(s.Last))
	}
	for _, d := range r.Dedicated {
		value := encoder{}.addr(d.First).number(uint64(len(d.PodNamespaces)))
		for _, name := range d.PodNamespaces {
			value = value.text(name)
		}
		e = e.field(dedicationTag, true, value)
	}
	return e
}

func decodeRules(value decoder) (r ipam.Rules) {
	for t, d := range fields(value) {
		switch t {
		case requestOnlyTag:
			r.RequestOnly = append(r.RequestOnly, ipam.Span{First: d.addr(), Last: d.addr()})
		case dedicationTag:
			r.Dedicated = append(r.Dedicated, ipam.Dedication{First: d.addr(), PodNamespaces: list(&d, d.text)})
		}
	}
	return r
}

// Latest returns what SetLatest last stored.
func (tx *Tx) Latest() []netip.Addr {
	if d := decoder(tx.get([]byte{latestKind})); d != nil {
		return d.addrs()
	}
	return nil
}

// SetLatest stores the latest pick of each range, if there are any.
func (tx *Tx) SetLatest(picks []netip.Addr) {
	if len(picks) > 0 {
		tx.put([]byte{latestKind}, encoder{}.addrs(picks))
	}
}
