// Package e2e runs the built plugin under real runtimes, each test on a throwaway node. Run it with `make e2e`.
package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	binDir  = "/opt/cni/bin"
	confDir = "/etc/cni/net.d"
	dataDir = "/var/lib/cni/networks"

	hostLedger = "host-ledger"
	hostLocal  = "host-local"

	// patience bounds every wait. Only a failing test spends it.
	patience = 2 * time.Minute
)

// A node is the machine that node.sh makes, seen from inside. It starts with the reference plugins installed.
type node struct {
	*testing.T
	scratch string
}

// onNode runs the test binary again on a new node, where the same call runs body.
func onNode(t *testing.T, body func(node)) {
	t.Helper()
	if scratch := os.Getenv("E2E_NODE"); scratch != "" {
		n := node{t, scratch}
		n.sh(`cd ../bin && cp bridge ptp macvlan loopback host-local "$1" && cp cnitool /usr/local/bin`, binDir)
		body(n)
		return
	}
	t.Parallel()
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command("./node.sh", t.TempDir(), os.Args[0], "-test.run", only, "-test.v", "-test.timeout", "10m")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	out, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" ")) {
		t.Fatalf("on the node: %v\n%s", err, out)
	}
	for _, logged := range regexp.MustCompile(`(?m)^ +\w+_test\.go:\d+: (.*)`).FindAllSubmatch(out, -1) {
		t.Logf("%s", logged[1])
	}
}

// withControl runs body on two nodes: one for host-ledger, and one for host-local to show the failure.
func withControl(t *testing.T, body func(n node, ipam string)) {
	t.Helper()
	t.Parallel()
	for _, ipam := range []string{hostLedger, hostLocal} {
		t.Run(ipam, func(t *testing.T) {
			onNode(t, func(n node) {
				if ipam == hostLedger {
					n.install()
				}
				body(n, ipam)
			})
		})
	}
}

// install follows the manual: make install, then the binary's own command.
func (n node) install(flags ...string) {
	n.Helper()
	n.run("make", "-C", "..", "--assume-old=build", "install")
	n.run(hostLedger, append([]string{"install"}, flags...)...)
}

func (n node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// try returns what a program prints. Its error holds what the program said on stderr.
func (n node) try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	cmd.WaitDelay = patience
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (n node) run(program string, args ...string) string {
	n.Helper()
	out, err := n.try(program, args...)
	n.must(err)
	return out
}

// sh runs a script that stops at its first failure, with args as $1 and so on.
func (n node) sh(script string, args ...string) string {
	n.Helper()
	return n.run("bash", append([]string{"-euo", "pipefail", "-c", script, "script"}, args...)...)
}

func (n node) read(path string) string {
	n.Helper()
	content, err := os.ReadFile(path)
	n.must(err)
	return string(content)
}

// write replaces a file in one step, because the daemons watch their folders.
func (n node) write(path, content string) {
	n.Helper()
	hidden := filepath.Join(filepath.Dir(path), ".new")
	n.must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.must(os.WriteFile(hidden, []byte(content), 0o644))
	n.must(os.Rename(hidden, path))
}

// eventually polls until check passes, and fails with its last error.
func (n node) eventually(check func() error) {
	n.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			n.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// daemon starts a program in a mount namespace of its own that shares the node's mounts, as a containerized
// service has. It returns the function that kills it. The end of its log is shown if the test fails.
func (n node) daemon(program string, args ...string) (kill func()) {
	n.Helper()
	log, err := os.CreateTemp(n.scratch, filepath.Base(program)+"-*.log")
	n.must(err)
	defer log.Close()
	cmd := exec.Command("unshare", append([]string{"--mount", "--propagation=unchanged", program}, args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	n.must(cmd.Start())
	n.Cleanup(func() {
		if n.Failed() {
			n.Logf("%s said:\n%s", program, n.run("tail", "-n", "40", log.Name()))
		}
	})
	return func() {
		n.must(cmd.Process.Kill())
		_ = cmd.Wait() // It reports the kill.
	}
}

// loseState leaves the node with an empty /var/lib/cni, as recreating its container does.
func (n node) loseState() {
	n.Helper()
	n.sh(`mount --bind "$(mktemp -d -p "$1")" /var/lib/cni`, n.scratch)
}
