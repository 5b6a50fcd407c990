package ipam

import "testing"

func TestAnAddClaimsNoInterfaceThatPTPHasYetToMake(t *testing.T) {
	tests := []struct {
		plugin string
		pod    namespace
		shut   bool
		addrs  string
	}{
		{"ptp", barePod(1, ".2"), true, ""},
		{"ptp", netns(1), false, ""},
		{"bridge", barePod(1, ".2"), false, ".2"},
	}
	for _, tt := range tests {
		if c := tt.pod.adds(alice).caller.OfAdd(Wiring{Plugin: tt.plugin}); c.Shut != tt.shut || spell(c.Addrs) != tt.addrs {
			t.Errorf("%s, with the links %v: got %+v", tt.plugin, tt.pod.Links, c)
		}
	}
}
