package ipam

import (
	"regexp"
	"testing"
)

func TestOwnerCovers(t *testing.T) {
	tests := []struct {
		name                 string
		recorded, attachment Owner
		want                 bool
	}{
		{"itself", alice, alice, true},
		{"another interface of its container", alice, via(alice, "net1"), false},
		{"another container", alice, bob, false},
		{"an old record names no interface", via(alice, ""), via(alice, "net1"), true},
		{"an old record of another container", via(alice, ""), bob, false},
		{"two empty records", nobody, nobody, false},
	}
	for _, tt := range tests {
		if got := tt.recorded.Covers(tt.attachment); got != tt.want {
			t.Errorf("%s: got %v", tt.name, got)
		}
	}
}

func TestOwnerString(t *testing.T) {
	for o, want := range map[Owner]string{script: "vip/eth0", via(script, ""): "vip", nobody: "an unknown owner"} {
		if got := o.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOwnerOfRuntime(t *testing.T) {
	for o, want := range map[Owner]bool{alice: true, script: false, nobody: false, {ContainerID: "default-" + alice.ContainerID}: false} {
		if got := o.OfRuntime(); got != want {
			t.Errorf("%v: got %v", o, got)
		}
	}
}

func TestValidNameAgreesWithTheSpecification(t *testing.T) {
	spec := regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.\-]*$`)
	names := []string{""}
	for b := range 256 {
		c := string([]byte{byte(b)})
		names = append(names, c, c+"a", "a"+c)
	}
	for _, name := range names {
		if got := ValidName(name); got != spec.MatchString(name) {
			t.Errorf("%q: got %v", name, got)
		}
	}
}
