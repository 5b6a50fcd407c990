package ipam

import (
	"strings"
	"testing"
)

func TestKindBySigns(t *testing.T) {
	const sandbox, reservation = true, false
	tests := []struct {
		name  string
		signs Signs
		want  bool
	}{
		{"an agent with a throwaway namespace", Signs{Owner: script}, reservation},
		{"CNI_ARGS names a pod", Signs{Owner: script, NamesPod: true}, sandbox},
		{"a main plugin has made the interface", Signs{Owner: script, Interface: true}, sandbox},
		{"libcni has cached the attachment", Signs{Owner: script, Cached: true}, sandbox},
		{"a record that a power cut left empty", Signs{}, sandbox},
		{"a reservation's mark outranks every other sign", Signs{Owner: alice, Marked: true, NamesPod: true, Interface: true, Cached: true}, reservation},
		{"a script sends a runtime's ID and CNI_NETNS=dummy", Signs{Owner: alice, NamesPod: true, DeadEnd: "dummy"}, reservation},
		{"the pinned sandbox went before its ADD", Signs{Owner: alice, DeadEnd: "/run/netns/cni-1"}, sandbox},
		{"so did one under /var/run", Signs{Owner: alice, DeadEnd: "/var/run/netns/cni-1"}, sandbox},
		{"so did the sandbox's process", Signs{Owner: alice, DeadEnd: "//proc/4242/ns/net"}, sandbox},
		{"a path that only begins like a sandbox's", Signs{Owner: alice, DeadEnd: "/run/../dev/null"}, reservation},
		{"a script names a sandbox that is not there", Signs{Owner: script, DeadEnd: "/run/netns/none"}, reservation},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			// Deciding replaces whatever kind the lease had.
			l := tt.signs.Decided(Lease{OfSandbox: !tt.want, Reserved: tt.want})
			if l.OfSandbox != tt.want || l.Reserved == tt.want {
				t.Errorf("got OfSandbox %v and Reserved %v", l.OfSandbox, l.Reserved)
			}
		})
	}
}

func TestKindByContainerID(t *testing.T) {
	hex := strings.Repeat("0123456789abcdef", 4)
	generated := map[string]string{
		"containerd, CRI-O and podman": hex,
		"nerdctl":                      "default-" + hex,
		"nerdctl, in another's space":  "my-team.io-" + hex,
		"Nomad":                        "5f3a1c2e-9b7d-4e60-8a41-0c2d3e4f5a6b",
		"cnitool":                      "cnitool-" + hex[:20],
		"buildah":                      "buildah2837465912",
		"buildah, with a low number":   "buildah283746",
		"buildah, with a prefix":       "buildah-buildah2837465912",
		"BuildKit":                     "k3x9q0w7m2zr5t8v1b4n6c0yd",
	}
	chosen := map[string]string{
		"a virtual address":           "my-vip",
		"a numbered agent":            "ingress-worker-1",
		"a digest cut short":          hex[:63],
		"a digest and more":           hex + "0",
		"a digest with a suffix":      hex + "-vip",
		"64 letters":                  strings.Repeat("g", 64),
		"five words":                  "frontend-edge-zone-west-loadbalancer",
		"a name after cnitool's":      "cnitool-test",
		"20 hex digits":               hex[:20],
		"a numbered build machine":    "buildah12345",
		"a named build machine":       "buildahserver",
		"a ticket's number":           "2837465912",
		"a name of 25 letters":        "productioningressgateways",
		"a numbered name of 25":       "productioningressgateway1",
		"a name of 25 with dashes":    "k8s-ingress-gateway-south",
		"a short name with a numeral": "k8svip",
	}
	for name, id := range generated {
		if !(Signs{Owner: Owner{id, "eth0"}}).OfSandbox() {
			t.Errorf("%s: %s is taken for a reservation", name, id)
		}
	}
	for name, id := range chosen {
		if (Signs{Owner: Owner{id, "eth0"}}).OfSandbox() {
			t.Errorf("%s: %s is taken for a sandbox's", name, id)
		}
	}
}
