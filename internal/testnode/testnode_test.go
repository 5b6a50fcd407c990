package testnode_test

import (
	"net"
	"os"
	"testing"

	"github.com/host-ledger/host-ledger/internal/testnode"
)

func TestMain(m *testing.M) { testnode.Main(m) }

func TestNodeStartsEmpty(t *testing.T) {
	testnode.Run(t, func(n *testnode.Node) {
		links, err := net.Interfaces()
		n.Must(err)
		state, err := os.ReadDir("/var/lib/cni")
		n.Must(err)
		if len(links) != 1 || len(state) != 0 || os.Getpid() != 1 {
			t.Errorf("links %v, state %v, PID %d", links, state, os.Getpid())
		}
	})
}

func TestPodsGetAddressesThroughEachMainPlugin(t *testing.T) {
	for _, main := range []testnode.Plugin{testnode.Bridge, testnode.PTP, testnode.Macvlan} {
		t.Run(string(main), func(t *testing.T) {
			t.Parallel()
			testnode.Run(t, func(n *testnode.Node) {
				network := n.Network("pods", "10.0.0.0/29", "fd00::/125").WithIPAM(testnode.HostLocal).Via(main)
				pod := n.Pod("web")
				addrs := network.MustAdd(pod)
				pod.Hide()
				if want := "10.0.0.2 fd00::2"; addrs.String() != want || pod.Addrs().String() != want {
					t.Errorf("result %v, kernel %v, want %s", addrs, pod.Addrs(), want)
				}
				if got := network.Records()[addrs[0]]; got != pod.Record() {
					t.Errorf("record %q, want %q", got, pod.Record())
				}
				if pod.Flush(); len(pod.Addrs()) != 0 {
					t.Errorf("left after a flush: %v", pod.Addrs())
				}
				pod.Destroy()
			})
		})
	}
}

func TestRebootChangesTheBootID(t *testing.T) {
	n := testnode.Attach(t)
	bootID := func() string {
		id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
		n.Must(err)
		return string(id)
	}
	pod, before := n.Pod("web"), bootID()
	n.Reboot()
	if after := bootID(); after == before || len(after) != len(before) {
		t.Errorf("boot id went from %q to %q", before, after)
	}
	if _, err := os.Stat(pod.NetNS); err == nil {
		t.Error("a pod outlived the reboot")
	}
}
