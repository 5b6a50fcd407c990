package node_test

import "testing"

// The released build ignores the keys, as host-local does, and leaves what they have stored alone.
func releasedServesAfterPolicies(t *testing.T, n *Node, net Network) {
	net = probing(sticky(net))
	net.IPAM.ReuseDelay, net.IPAM.RequestOnly = "1h", []string{"10.0.0.200"}
	net.IPAM.Ranges = [][]Range{
		{{Subnet: large4, RangeEnd: "10.0.0.20"}, {Subnet: large4, RangeStart: "10.0.0.32", RangeEnd: "10.0.0.39", PodNamespaces: []string{"billing"}}},
		{{Subnet: large6}},
	}
	machineOn(t, n, net, "10.0.0.2/24")
	db, pay, dns := replicas(n, 2), podIn(n, "billing", "pay"), podRequesting(n, "10.0.0.200")
	had := net.MustAdd(db...)
	net.MustAdd(pay, dns)
	net.MustDel(db...)
	n.MustCLI("reserve", "pods", "--name", "vip")

	late := n.Pods(2)
	released(n, func() {
		net.MustCheck(pay, dns)
		net.MustAdd(late[0])
		requesting(net, had[2].String()).MustAdd(late[1]) // which is kept for db-1
		wantMention(t, n.MustCLI("history", "--json"), machineMAC)
		n.MustCLI("metrics")
		n.MustCLI("release", "vip")
		net.MustDel(dns)
	})
	wantBothToAgree(t, n, net, pay, late[0], late[1])

	db = replicas(n, 2)
	wantAddrs(t, net.MustAdd(db[0]), had[:2].String())
	net.MustAdd(db[1])
	wantDistinct(t, inKernel(db[0], db[1], pay, late[0], late[1]), 10)

	bare := n.Network("bare", "10.0.1.0/29")
	bare.IPAM.NoGateway = true
	first, second := n.Pod("first"), n.Pod("second")
	bare.MustAdd(first)
	released(n, func() { bare.MustAdd(second) })
	wantBothToAgree(t, n, bare, first, second)
}
