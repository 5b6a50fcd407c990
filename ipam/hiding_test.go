package ipam

import (
	"net/netip"
	"testing"
)

// port is a veth that ends on a bridge, or on none, where the node has these addresses.
func port(bridge string, prefixes ...string) Port {
	p := Port{Veth: true, Bridge: bridge}
	for _, text := range prefixes {
		p.Addrs = append(p.Addrs, netip.MustParsePrefix(text))
	}
	return p
}

func TestHidingPlaces(t *testing.T) {
	vmOn := func(p Port) namespace { return netns(1).link("eth0", "", p) }
	var (
		docker0   = port("docker0", "172.17.0.1/16")
		outward   = Port{Veth: true, Outward: true}
		gatewayIs = func(text string) setting { return func(s *scene) { s.pool.Sets[0][0].Gateway = addr(text) } }
	)
	tests := []struct {
		name  string
		given given
		addrs string // of the lease
		want  bool
	}{
		{"an empty node", nil, ".2", false},
		{"a VM has taken the address", given{vmPod(1)}, ".2", true},
		{"an ordinary pod", given{barePod(1, ".3")}, ".2", false},
		{"one that shows IPv6 before IPv4", given{barePod(1, "::3 .3")}, "::2", false},
		{"a VM among ordinary pods", given{barePod(1, ".3"), vmPod(2), barePod(3, ".4")}, ".2", true},
		{"a namespace with no link to the node", given{netns(1)}, ".2", false},
		{"a link-local address is not routable", given{barePod(1, "fe80::1 169.254.0.1")}, ".2", true},
		{"a VM's pod has an address on some other interface", given{vmPod(1).with("192.168.0.5")}, ".2", true},
		{"or on another link to the node", given{vmPod(1).link("net1", "192.168.0.5", port("br1"))}, ".2", true},
		{"a stack has taken only the IPv4 address", given{barePod(1, "::3")}, ".2", true},
		{"which hides no IPv6 address", given{barePod(1, "::3")}, "::2", false},
		{"an IPv4 pod hides no dual-stack lease", given{barePod(1, ".3")}, ".2 ::2", false},
		{"nor does a dual-stack pod hide an IPv4 lease", given{barePod(1, ".3 ::3")}, ".2", false},
		{"a VM may have both addresses", given{vmPod(1)}, ".2 ::2", true},

		{"a stamp accounts for the link", given{vmPod(1).stamp(bob, ".3")}, ".2", false},
		{"so does another network's", given{vmPod(1).stampOf("other", bob, "10.9.0.3")}, ".2", false},
		{"but not another interface's", given{vmPod(1).stamp(via(bob, "net1"), ".3")}, ".2", true},
		{"an ADD in the queue has marked its sandbox", given{vmPod(1).mark(bob)}, ".2", false},
		{"this ADD could not mark its own", given{vmPod(1).adds(bob)}, ".2", false},
		{"this ADD accounts for no other sandbox", given{vmPod(1), vmPod(2).adds(bob)}, ".2", true},
		{"a CHECK accounts for nothing", given{vmPod(1).checks(bob)}, ".2", true},

		{"the namespace outside a node that is a container", given{vmOn(outward)}, ".2", false},
		{"a bridge that the config does not name", given{vmOn(port("br1"))}, ".2", false},
		{"any bridge, for ptp", given{mainPlugin("ptp"), vmOn(port("br1"))}, ".2", false},
		{"a bridge that has the subnet, though the config has moved on", given{vmOn(port("br1", "10.0.0.6/24"))}, ".2", true},
		{"a bridge that has a gateway outside the subnet", given{gatewayIs("10.7.0.1"), vmOn(port("br1", "10.7.0.1/24"))}, ".2", true},
		{"a bridge with one of the pool's addresses behind it", given{vmOn(port("br1")), netns(2).link("eth0", ".3", port("br1"))}, ".2", true},
		{"a bridge with a pod stamped for the network", given{vmOn(port("br1")), netns(2).link("eth0", "", port("br1")).stamp(bob, ".3")}, ".2", true},
		{"a bridge with a pod stamped for another", given{vmOn(port("br1")), netns(2).link("eth0", "", port("br1")).stampOf("other", bob, "10.9.0.3")}, ".2", false},
		{"a bridge with the second link of one of our pods", given{vmOn(port("br1")), runningPod(2, bob, ".3").link("net1", "10.9.0.3", port("br1"))}, ".2", false},
		{"any bridge, while the ranges are not known", given{noRanges, vmOn(docker0)}, ".2", true},
		{"any bridge, under a plugin that may use it", given{mainPlugin("ovs"), vmOn(docker0)}, ".2", true},
		{"a bridge with another subnet, where no plugin is known", given{mainPlugin(""), vmOn(docker0)}, ".2", false},
		{"a bridge with no address, where no plugin is known", given{mainPlugin(""), vmOn(port("br1", "fe80::1/64"))}, ".2", true},
		{"a routed veth", given{vmOn(port(""))}, ".2", true},
		{"a routed veth with a single address", given{vmOn(port("", "10.9.0.1/32"))}, ".2", true},
		{"a routed veth in another subnet", given{vmOn(port("", "10.9.0.1/30"))}, ".2", false},
		{"that too, where our own pods are routed", given{mainPlugin("ptp"), vmOn(port("", "10.9.0.1/30")), netns(2).link("eth0", ".3", port(""))}, ".2", false},
		{"a macvlan link", given{mainPlugin("macvlan"), vmOn(Port{})}, ".2", true},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got := tt.given.scene().judge().hiding.couldHide(imported(alice, tt.addrs).Lease); got != tt.want {
				t.Errorf("got %v", got)
			}
		})
	}
}

func TestSeesEveryLink(t *testing.T) {
	macvlanPod := netns(1).link("eth0", "", Port{})
	virtualFunction := netns(1).adds(bob)
	virtualFunction.caller.HasInterface = true
	tests := []struct {
		name  string
		given given
		want  bool
	}{
		{"bridge", nil, true},
		{"ptp, before it has made the interface", given{mainPlugin("ptp"), netns(1).adds(bob)}, true},
		{"no main plugin is known", given{mainPlugin("")}, true},
		{"and the caller is linked to the node", given{mainPlugin(""), vmPod(1).adds(bob)}, true},
		{"but the caller's interface does not lead there", given{mainPlugin(""), virtualFunction}, false},
		{"macvlan, with the pinned sandboxes in sight", given{mainPlugin("macvlan"), seesPins}, true},
		{"ipvlan too", given{mainPlugin("ipvlan"), seesPins}, true},
		{"macvlan, from a container that sees none", given{mainPlugin("macvlan")}, false},
		{"macvlan, and the search found the caller", given{mainPlugin("macvlan"), macvlanPod.pinned().adds(bob)}, true},
		{"macvlan, whose runtime pins its sandboxes elsewhere", given{mainPlugin("macvlan"), seesPins, macvlanPod.adds(bob)}, false},
		{"SR-IOV", given{mainPlugin("sriov"), seesPins, netns(1).with(".3")}, false},
		{"an unknown plugin whose pods have veths", given{mainPlugin("calico"), barePod(1, ".3")}, true},
		{"an unknown plugin beside another network's veths", given{mainPlugin("calico"), barePod(1, "10.9.0.3")}, false},
		{"an unknown plugin whose pods have other links", given{mainPlugin("macvtap"), netns(1).link("eth0", ".3", Port{})}, false},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got := tt.given.scene().judge().seesEveryLink(); got != tt.want {
				t.Errorf("got %v", got)
			}
		})
	}
}
