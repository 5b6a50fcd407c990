package ipam

import (
	"slices"
	"testing"
)

func TestFailedDel(t *testing.T) {
	const succeeds, fails = true, false
	held := func(l stored) *Lease { return &l.Lease }
	byScript, byRuntime := Signs{Owner: script}, Signs{Owner: alice}
	tests := []struct {
		name string
		del  FailedDel
		want bool
	}{
		{"a sandbox's lease, whatever its ID", FailedDel{Signs: byScript, Held: held(added(script, ".2", 1))}, succeeds},
		{"a reservation, whatever its ID", FailedDel{Signs: byRuntime, Held: held(reserved(alice, ".2"))}, fails},
		{"an earlier release's lease of a runtime", FailedDel{Signs: byRuntime, Held: held(added(alice, ".2", 1).byOldRelease())}, succeeds},
		{"an earlier release's lease of an agent", FailedDel{Signs: byScript, Held: held(added(script, ".2", 1).byOldRelease())}, fails},
		{"there is nothing to release", FailedDel{Signs: byScript}, succeeds},
		{"the lock is stuck, and a runtime calls", FailedDel{Signs: byRuntime, Unsure: true}, succeeds},
		{"the lock is stuck, and a script calls", FailedDel{Signs: byScript, Unsure: true}, fails},
		{"the lock is stuck, and CNI_ARGS names a pod", FailedDel{Signs: Signs{Owner: script, NamesPod: true}, Unsure: true}, succeeds},
		{"a runtime's record is left", FailedDel{Signs: byRuntime, Records: []Record{{Owner: alice}}}, succeeds},
		{"a script's record is left", FailedDel{Signs: byScript, Records: []Record{{Owner: script}}}, fails},
		{"a record has a reservation's mark", FailedDel{Signs: byRuntime, Records: []Record{{Owner: alice}, {Owner: alice, Reserved: true}}}, fails},
	}
	for _, tt := range tests {
		if got := tt.del.Succeeds(); got != tt.want {
			t.Errorf("%s: got %v", tt.name, got)
		}
	}
}

func TestEndedByDel(t *testing.T) {
	v4, v6, old := Record{Addr: ip(".2"), Owner: alice}, Record{Addr: ip("::2"), Owner: alice}, Record{Addr: ip(".3"), Owner: via(alice, "")}
	tests := []struct {
		name          string
		records, want []Record
	}{
		{"a second DEL", nil, nil},
		{"a dual-stack pod", []Record{v4, v6}, []Record{v4, v6}},
		{"a record from before host-local named interfaces", []Record{old}, []Record{old}},
		{"that may be another interface's, if this one has its own", []Record{old, v4}, []Record{v4}},
	}
	for _, tt := range tests {
		if got := EndedByDel(alice, tt.records); !slices.Equal(got, tt.want) {
			t.Errorf("%s: got %v, want %v", tt.name, got, tt.want)
		}
	}
}
