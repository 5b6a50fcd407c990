package busy

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/internal/testnode"
)

// inMemory puts the data directory where files are cheap to make.
func inMemory(t *testing.T, n *Node) {
	n.DataDir = t.TempDir()
	n.Must(unix.Mount("tmpfs", n.DataDir, "tmpfs", 0, "nr_inodes=0"))
	t.Cleanup(func() { n.Must(unix.Unmount(n.DataDir, unix.MNT_DETACH)) })
}

// Processor time stands in for a count here. Ten times the records took 67
// times as long while the work grew with their square.
func TestAnImportGrowsWithTheRecords(t *testing.T) {
	onNode(t, func(n *Node) {
		inMemory(t, n)
		cost := func(name string, records int) time.Duration {
			net := n.Network(name, "10.0.0.0/14")
			writeRecords(n, net, "10.1.0.0", records)
			add := testnode.Start(net.Call(testnode.Add, n.Pod(name)).Cmd())
			wantSuccess(t, add.Finish().Reply())
			return add.ProcessState.UserTime() + add.ProcessState.SystemTime()
		}
		few, many := cost("few", 3000), cost("many", 30_000)
		if t.Logf("3,000 records take %v, and 30,000 take %v", few, many); many > 25*few {
			t.Error("that is far more than ten times as long")
		}
	})
}

func TestCallsGetThroughALongImport(t *testing.T) {
	onNode(t, func(n *Node) {
		const records = 100_000
		inMemory(t, n)
		net := n.Network("pods", "10.0.0.0/14")
		net.IPAM.LockTimeout = "1s"
		writeRecords(n, net, "10.1.0.0", records)
		first := testnode.Start(net.Call(testnode.Add, n.Pod("first")).Cmd())
		testnode.Eventually(t, "the import has begun", func() bool {
			_, err := os.Stat(net.LedgerPath())
			return err == nil
		})
		wantSuccess(t, net.Add(n.Pod("second")))
		wantSuccess(t, first.Finish().Reply())
		if got := len(n.List()); got != records+2 {
			t.Errorf("there are %d leases", got)
		}
	})
}
