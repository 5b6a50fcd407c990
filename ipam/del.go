package ipam

import "slices"

// A FailedDel is what is known of a DEL that could not finish.
type FailedDel struct {
	Signs   Signs    // of the call
	Held    *Lease   // the attachment's, if the ledger showed one
	Records []Record // that name it
	Unsure  bool     // it may have a lease that neither the ledger nor a record could show
}

// Succeeds reports whether the DEL is answered with success all the same. It
// must not block a teardown, and a later pass frees what a sandbox leaves. No
// pass frees a reservation, so its owner gets the error and can try again.
func (d FailedDel) Succeeds() bool {
	if d.Held != nil && d.Held.Reserved != d.Held.OfSandbox {
		return d.Held.OfSandbox
	}
	if d.Held == nil && len(d.Records) == 0 && !d.Unsure {
		return true
	}
	d.Signs.Marked = slices.ContainsFunc(d.Records, func(r Record) bool { return r.Reserved })
	return d.Signs.OfSandbox()
}

// EndedByDel returns those of the records naming an attachment that its DEL
// removes. Like host-local, it takes those with a container ID alone only if
// none names the interface.
func EndedByDel(attachment Owner, records []Record) []Record {
	if exact := only(records, func(r Record) bool { return r.Owner == attachment }); len(exact) > 0 {
		return exact
	}
	return records
}
