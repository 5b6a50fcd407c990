package ipam

import "testing"

func TestRangeSetsOverlap(t *testing.T) {
	between := func(first, last string) Range { return Range{Span: Span{ip(first), ip(last)}} }
	set := RangeSet{between(".10", ".19"), between(".30", ".39")}
	for other, want := range map[Range]bool{
		between(".20", ".29"):   false,
		between(".20", ".30"):   true,
		between(".19", ".29"):   true,
		between(".1", ".99"):    true,
		between("::10", "::39"): false,
	} {
		if got := set.Overlaps(RangeSet{other}); got != want {
			t.Errorf("%v: got %v", other, got)
		}
	}
}

func TestOnlyPTPCallsIPAMFirst(t *testing.T) {
	for plugin, want := range map[string]bool{"ptp": true, "bridge": false, "macvlan": false, "": false} {
		if got := (Wiring{Plugin: plugin}).CallsIPAMFirst(); got != want {
			t.Errorf("%q: got %v", plugin, got)
		}
	}
}

func TestRefuseRepeat(t *testing.T) {
	tests := []struct {
		name, held, wanted string
		want               string
	}{
		{"the first set's address is named", "::4 .4", "", "failed to allocate for range 0: 10.0.0.4 has been allocated to vip, duplicate allocation is not allowed (why)"},
		{"it has one in the second set only", "::4", "", "failed to allocate for range 1: fd00::4 has been allocated to vip, duplicate allocation is not allowed (why)"},
		{"its range has left the config", "10.9.0.4", "10.9.0.4", "failed to allocate for range 0: 10.9.0.4 has been allocated to vip, duplicate allocation is not allowed (why)"},
		{"it requests what it has", ".4", ".4", "failed to allocate for range 0: requested IP address 10.0.0.4 is not available in range set 10.0.0.1-10.0.0.6 (why)"},
		{"a lease with no address", "", "", "failed to allocate for range 0: invalid IP has been allocated to vip, duplicate allocation is not allowed (why)"},
	}
	for _, tt := range tests {
		r := given{dualStack}.scene().pool.RefuseRepeat(reserved(script, tt.held).Lease, ips(tt.wanted))
		if r.Detail = "why"; r.Error() != tt.want {
			t.Errorf("%s: got %q", tt.name, r)
		}
	}
}
