//go:build vm

package vm_test

import (
	"testing"

	"github.com/vishvananda/netlink"
)

// The other tests have stand-ins for these devices, which not every kernel offers.
func TestAddressesOnAVRFAndADummyDevice(t *testing.T) {
	newMachine(t).boot("boot", func(t *testing.T, n *Node) {
		add := func(link netlink.Link, cidrs ...string) {
			n.Must(netlink.LinkAdd(link))
			n.Must(netlink.LinkSetUp(link))
			for _, cidr := range cidrs {
				addr, err := netlink.ParseAddr(cidr)
				n.Must(err)
				n.Must(netlink.AddrAdd(link, addr))
			}
		}
		vrf := &netlink.Vrf{LinkAttrs: netlink.LinkAttrs{Name: "blue"}, Table: 10}
		add(vrf, "10.0.1.2/32")
		add(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "in-blue", MasterIndex: vrf.Index}, PeerName: "peer"}, "10.0.1.3/32")
		add(&netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Name: "kube-ipvs0"}}, "10.0.1.4/32")

		net := bridged(n, "pods", "10.0.1.0/29")
		wantAddrs(t, "the first pod", net.MustAdd(newPod(n)), "10.0.1.5")
		for addr, granted := range map[string]bool{"10.0.1.2": false, "10.0.1.3": false, "10.0.1.4": true} {
			pod := newPod(n)
			pod.Args += ";IP=" + addr
			if reply := net.Add(pod); (reply.Err == nil) != granted {
				t.Errorf("a request for %s: %v", addr, reply.Output)
			}
		}
	})
}
