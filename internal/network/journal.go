package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/internal/logfile"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// kubelet tries a refused pod again every few seconds, for as long as it takes.
// So that this does not push the leases' events out of the history, a refusal
// is held against the latest events, of which it may make up only a part.
const (
	latestEvents  = 64
	mostRefusals  = latestEvents / 4
	refusalMemory = time.Hour // older refusals do not count
)

// noteRefusal counts a refusal, and adds it to the history if it is news.
func noteRefusal(tx *store.Tx, asker ipam.Lease, r *ipam.Refusal) {
	tx.CountRefusal(r.Cause)
	if refusal := refusalOf(asker, r); isNews(refusal, tx.LastEvents(latestEvents)) {
		tx.Apply(refusal.Change)
	}
}

// refusalOf describes an ADD that has failed. Only an ipam.Refusal has a cause.
func refusalOf(asker ipam.Lease, failure error) store.Event {
	c := ipam.Change{Action: ipam.Refused, Lease: ipam.Lease{Owner: asker.Owner, Pod: asker.Pod}, Reason: failure.Error()}
	if r := (*ipam.Refusal)(nil); errors.As(failure, &r) {
		c.Cause = r.Cause
	}
	return store.Event{Time: time.Now(), Change: c}
}

func isNews(refusal store.Event, latest []store.Event) bool {
	recent := slices.DeleteFunc(slices.Clone(latest), func(e store.Event) bool {
		return e.Action != ipam.Refused || refusal.Time.Sub(e.Time).Abs() > refusalMemory
	})
	repeats := slices.ContainsFunc(recent, func(e store.Event) bool {
		return e.Cause == refusal.Cause && sameAsker(e.Lease, refusal.Lease)
	})
	return !repeats && len(recent) < mostRefusals
}

// sameAsker goes by the pod's name where there is one, since each try has a new sandbox.
func sameAsker(a, b ipam.Lease) bool {
	if a.Pod != "" {
		return a.Pod == b.Pod
	}
	return a.Owner == b.Owner
}

// lossIn reports whether a plan shows that the network's state was lost: the
// ledger has never held a lease, and yet there are stamps that no record matches.
// A first start finds no stamps, and a switch from host-local finds the records.
func (s *Snapshot) lossIn(plan ipam.Plan) (ipam.Change, bool) {
	if c := s.State.Counts; c.Allocations+c.Imports+c.Adoptions > 0 {
		return ipam.Change{}, false
	}
	recorded := map[netip.Addr]bool{}
	for _, r := range s.Records {
		recorded[r.Addr] = true
	}
	survivors := map[ipam.Owner]bool{}
	for _, c := range plan.Changes {
		if c.Action == ipam.Adopt && c.Lease.Evidence.Stamped && !recorded[c.Lease.Addrs[0]] {
			survivors[c.Lease.Owner] = true
		}
	}
	reason := fmt.Sprintf("the ledger and the records were gone (running pods found by their stamps: %d)", len(survivors))
	return ipam.Change{Action: ipam.Loss, Reason: reason}, len(survivors) > 0
}

// A journal is what a call has to tell the log.
type journal struct{ events []store.Event }

// listener keeps the committed events, if there is a log. That has each refusal
// from the ADD's own outcome instead, since the history leaves some out.
func (c *call) listener() func(store.Event) {
	if c.LogFile == "" {
		return nil
	}
	return func(e store.Event) {
		if e.Action != ipam.Refused {
			c.journal.events = append(c.journal.events, e)
		}
	}
}

func (c *call) hearFailure(req AddRequest, failure error) {
	if failure != nil && c.LogFile != "" {
		c.journal.events = append(c.journal.events, refusalOf(ipam.Lease{Owner: req.Owner, Pod: req.Pod}, failure))
	}
}

// writeLog runs once the lock is released, so a slow log keeps no other call waiting.
func (c *call) writeLog() {
	if len(c.journal.events) == 0 {
		return
	}
	if err := logfile.Append(c.LogFile, c.Name, c.journal.events); err != nil {
		c.warn("ipam.logFile: %v", err)
	}
}

// FindsLoss reports whether the pass is the first to see that the network's state was lost.
func (r *Report) FindsLoss() bool {
	return slices.ContainsFunc(r.Changes, func(c ipam.Change) bool { return c.Action == ipam.Loss })
}
