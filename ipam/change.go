package ipam

// An Action is one kind of change to a network's state.
type Action string

// The actions. Plans hold all but Allocate, Rebuild, Loss and Refused, which only the history has.
const (
	Allocate     Action = "allocate"
	Import       Action = "import"
	Adopt        Action = "adopt"
	Release      Action = "release"
	Observe      Action = "observe" // the lease's evidence is brought up to date
	WriteRecord  Action = "write-record"
	RemoveRecord Action = "remove-record"
	Rebuild      Action = "rebuild" // a damaged ledger was set aside
	Loss         Action = "loss"    // the ledger and the records were found gone while pods ran
	Refused      Action = "refuse"  // an ADD failed
)

// A Cause says in one word why a lease was released or an ADD refused.
type Cause string

// The causes of a release.
const (
	Deleted    Cause = "del"        // by DEL
	Reclaimed  Cause = "dead"       // its sandbox is gone
	Unlisted   Cause = "cni-gc"     // a CNI GC did not list it
	Expired    Cause = "expired"    // unknown for longer than the operator allowed
	Manual     Cause = "manual"     // by the operator
	Superseded Cause = "superseded" // its record went, or names another owner
	Withdrawn  Cause = "withdrawn"  // its ADD took it back before answering
	Presumed   Cause = "presumed"   // it was presumed dead, and an ADD needed it
)

// The causes of a refusal.
const (
	Full        Cause = "full"
	Unavailable Cause = "unavailable"
	Duplicate   Cause = "duplicate"
	Proxied     Cause = "proxied" // a neighbour answers every probe
)

// A Change is one step of a plan, or of the history.
type Change struct {
	Action Action
	// Lease is the lease as it becomes. For a release or a record, it holds
	// just the addresses concerned.
	Lease  Lease
	Cause  Cause // of a release or a refusal
	Reason string
}
