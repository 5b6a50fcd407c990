package store

import (
	"net/netip"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// latestKind is the key of [ipam.Ledger.Latest].
const latestKind = 'o'

// The tags inside a pool's rules.
const (
	requestOnlyTag tag = iota
	dedicationTag
	stickyTag
	reuseDelayTag
	probeTag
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
	return e.
		field(stickyTag, r.Sticky > 0, encoder{}.signed(int64(r.Sticky))).
		field(reuseDelayTag, r.ReuseDelay > 0, encoder{}.signed(int64(r.ReuseDelay))).
		field(probeTag, r.Probe > 0, encoder{}.signed(int64(r.Probe)).text(r.Wire))
}

func decodeRules(value decoder) (r ipam.Rules) {
	for t, d := range fields(value) {
		switch t {
		case requestOnlyTag:
			r.RequestOnly = append(r.RequestOnly, ipam.Span{First: d.addr(), Last: d.addr()})
		case dedicationTag:
			r.Dedicated = append(r.Dedicated, ipam.Dedication{First: d.addr(), PodNamespaces: list(&d, d.text)})
		case stickyTag:
			r.Sticky = time.Duration(d.signed())
		case reuseDelayTag:
			r.ReuseDelay = time.Duration(d.signed())
		case probeTag:
			r.Probe, r.Wire = time.Duration(d.signed()), d.text()
		}
	}
	return r
}

// storedRules returns those of the last ADD that knew of rules. It reads them once.
func (tx *Tx) storedRules() ipam.Rules {
	if tx.stored != nil {
		return *tx.stored
	}
	tx.stored = new(ipam.Rules)
	for t, d := range fields(tx.get(poolFactsKey())) {
		if t == rulesTag {
			*tx.stored = decodeRules(d)
		}
	}
	return *tx.stored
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
