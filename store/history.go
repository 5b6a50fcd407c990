package store

import (
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// note adds an event that changes no lease to the history.
// It keeps no address: every reader takes an event's addresses for its owner's.
func (tx *Tx) note(c ipam.Change) {
	c.Lease.Addrs = nil
	e := Event{time.Now(), c}
	tx.log(e)
	if c.Action == ipam.Loss {
		tx.put(lossKey(), encoder{}.field(foundTag, true, encoder{}.time(e.Time)))
	}
}

// LastLoss returns when the network's state was found lost, or the zero time.
// It outlasts the event in the history.
func (tx *Tx) LastLoss() time.Time {
	for t, d := range fields(tx.get(lossKey())) {
		if t == foundTag {
			return d.time()
		}
	}
	return time.Time{}
}

// LastEvents returns the newest events of the history, oldest first. Unlike
// Events, it reads only those.
func (tx *Tx) LastEvents(count uint64) (events []Event) {
	s := tx.State
	for n := s.nextEvent - min(count, s.nextEvent-s.firstEvent); n < s.nextEvent; n++ {
		value := tx.get(eventKey(n))
		if value == nil {
			damaged("the history lacks event %d", n)
		}
		events = append(events, decodeEvent(value))
	}
	return events
}

// publish tells of events that have been committed.
func (s *Store) publish(events []Event) {
	if s.options.OnEvent == nil {
		return
	}
	for _, e := range events {
		s.options.OnEvent(e)
	}
}
