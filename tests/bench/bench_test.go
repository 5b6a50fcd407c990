// Package bench times whole runs of host-ledger and of the real host-local, in
// turns, on one node. It prints the rows of the tables in docs/performance.md.
package bench

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/internal/testnode"
)

func TestMain(m *testing.M) { testnode.Main(m) }

var (
	ipv4      = []string{"10.1.0.0/16"}
	dualStack = []string{"10.1.0.0/16", "fd00:1::/64"}
)

// A scene is one network that both plugins serve, each from a data directory
// of its own, beside the same pods.
type scene struct {
	*testing.B
	node         *testnode.Node
	name         string
	ours, theirs testnode.Network
}

func newScene(b *testing.B, name string, subnets []string, pods int) *scene {
	n := testnode.Attach(b)
	s := &scene{B: b, node: n, name: name, ours: n.Network("pods", subnets...)}
	s.theirs = s.ours.WithIPAM(testnode.HostLocal)
	s.theirs.IPAM.DataDir = filepath.Join(b.TempDir(), "networks")
	var fs unix.Statfs_t
	if n.Must(unix.Statfs(b.TempDir(), &fs)); fs.Type == unix.TMPFS_MAGIC {
		b.Fatal("syncing costs nothing on tmpfs: set TMPDIR to a folder on a disk")
	}
	bridged := s.ours.Via(testnode.Bridge)
	// The next scene may have other subnets, and bridge would refuse to readdress this one.
	b.Cleanup(func() { n.Must(netlink.LinkDel(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridged.Bridge}})) })
	bridged.MustAdd(n.Pods(pods)...)
	n.Must(os.MkdirAll(s.theirs.Dir(), 0o755))
	for addr, content := range s.ours.Records() {
		s.writeRecord(s.theirs, addr, content)
	}
	return s
}

func (s *scene) writeRecord(w testnode.Network, addr netip.Addr, content string) {
	s.node.Must(os.WriteFile(filepath.Join(w.Dir(), addr.String()), []byte(content), 0o600))
}

// newcomers returns pods as bridge presents them to its IPAM: with a veth and no address.
func (s *scene) newcomers(count int) []*testnode.Pod {
	pods := s.node.Pods(count)
	for _, pod := range pods {
		s.ours.Via(testnode.Bridge).MustAdd(pod)
		pod.Flush()
		s.ours.MustDel(pod)
	}
	return pods
}

// lifeCycle times each call in a pod's life. containerd repeats DEL with no namespace.
func (s *scene) lifeCycle(rounds int) {
	pod := s.newcomers(1)[0]
	gone := *pod
	gone.NetNS = ""
	step := func(name string, verb testnode.Verb, pod *testnode.Pod) *contest {
		return &contest{name: name, run: func(w testnode.Network) time.Duration { return s.timed(w.Call(verb, pod)) }}
	}
	s.compare(rounds,
		step("ADD", testnode.Add, pod), step("CHECK", testnode.Check, pod), step("DEL", testnode.Del, pod),
		step("repeated DEL", testnode.Del, &gone), step("STATUS", testnode.Status, nil))
}

func BenchmarkPods(b *testing.B) {
	for _, family := range []struct {
		name    string
		subnets []string
	}{{"IPv4", ipv4}, {"dual-stack", dualStack}} {
		for _, pods := range []int{0, 110, 250, 1000} {
			b.Run(fmt.Sprintf("%s/%d", family.name, pods), func(b *testing.B) {
				newScene(b, fmt.Sprintf("%d pods, %s", pods, family.name), family.subnets, pods).lifeCycle(300)
			})
		}
	}
}

func BenchmarkLeases(b *testing.B) {
	for _, leases := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(leases), func(b *testing.B) {
			s := newScene(b, fmt.Sprintf("%d leases", leases), ipv4, 0)
			s.node.Must(os.MkdirAll(s.ours.Dir(), 0o755))
			for i, addr := 0, netip.MustParseAddr("10.1.128.0"); i < leases; i, addr = i+1, addr.Next() {
				record := fmt.Sprintf("%064x\r\neth0", i)
				s.writeRecord(s.ours, addr, record)
				s.writeRecord(s.theirs, addr, record)
			}
			s.lifeCycle(100)
			s.memory()
		})
	}
}

func BenchmarkNearlyFull(b *testing.B) {
	newScene(b, "252 pods of 253", []string{"10.1.0.0/24"}, 252).lifeCycle(300)
}

func BenchmarkBusyNode(b *testing.B) {
	s := newScene(b, "250 pods, IPv4", ipv4, 250)
	s.memory()
	s.afterLoss()
	s.burst(50)
}

func (s *scene) afterLoss() {
	pod := s.newcomers(1)[0]
	s.compare(30, &contest{name: "first ADD after a loss", run: func(w testnode.Network) time.Duration {
		if w.IPAM.Type == testnode.HostLocal {
			w.IPAM.DataDir += "-lost" // its records are needed again, and it would not rebuild them
		}
		s.node.Must(os.RemoveAll(w.IPAM.DataDir))
		unix.Sync()
		defer w.MustDel(pod)
		return s.timed(w.Call(testnode.Add, pod))
	}})
}

func (s *scene) burst(size int) {
	pods := s.newcomers(size)
	s.compare(20, &contest{name: fmt.Sprintf("%d parallel ADDs", size), run: func(w testnode.Network) time.Duration {
		defer w.MustDel(pods...)
		var calls sync.WaitGroup
		start := time.Now()
		for _, pod := range pods {
			calls.Go(func() { s.timed(w.Call(testnode.Add, pod)) })
		}
		calls.Wait()
		return time.Since(start)
	}})
}

func BenchmarkBusyDisk(b *testing.B) {
	s := newScene(b, "110 pods, disk busy", ipv4, 110)
	file, err := os.Create(filepath.Join(b.TempDir(), "load"))
	s.node.Must(err)
	defer file.Close()
	var writer sync.WaitGroup
	defer writer.Wait()
	stop := make(chan struct{})
	defer close(stop)
	writer.Go(func() { writeUntil(b, file, stop) })
	s.lifeCycle(100)
}

// writeUntil writes and syncs 32 MiB over and over, like an image being unpacked.
func writeUntil(b *testing.B, file *os.File, stop <-chan struct{}) {
	for block := make([]byte, 32<<20); ; {
		select {
		case <-stop:
			return
		default:
		}
		if _, err := file.WriteAt(block, 0); err != nil || file.Sync() != nil {
			b.Error("the load could not be written")
			return
		}
	}
}
