package bench

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/internal/testnode"
)

// A contest is one row of the table.
type contest struct {
	name         string
	run          func(testnode.Network) time.Duration
	ours, theirs samples
}

type samples []time.Duration

// at returns a quantile in milliseconds.
func (s samples) at(quantile float64) float64 {
	slices.Sort(s)
	return s[int(quantile*float64(len(s)))].Seconds() * 1000
}

// timed runs a call as a runtime does, from before the fork until after the exit.
func (s *scene) timed(call testnode.Call) time.Duration {
	cmd := call.Cmd()
	start := time.Now()
	output, err := cmd.CombinedOutput()
	elapsed := time.Since(start)
	if err != nil {
		s.Errorf("%v %v: %v: %s", call.Argv, call.Env, err, output)
	}
	return elapsed
}

// compare gives the plugins turns at each contest, and changes who goes first every round.
func (s *scene) compare(rounds int, contests ...*contest) {
	const warmUp = 3
	var floor samples
	unix.Sync()
	for round := range warmUp + rounds {
		for _, c := range contests {
			turns := []func(){
				func() { c.ours = append(c.ours, c.run(s.ours)) },
				func() { c.theirs = append(c.theirs, c.run(s.theirs)) },
			}
			turns[round%2]()
			turns[1-round%2]()
		}
		floor = append(floor, s.timed(testnode.Call{Argv: []string{testnode.Plugin("empty").Path()}}))
	}
	for _, c := range contests {
		ours, theirs := c.ours[warmUp:], c.theirs[warmUp:]
		fmt.Printf("| %s | %s | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f |\n", s.name, c.name,
			ours.at(0.5), ours.at(0.99), theirs.at(0.5), theirs.at(0.99), ours.at(0.5)/theirs.at(0.5), floor[warmUp:].at(0.5))
	}
}

func (s *scene) memory() {
	pod := s.newcomers(1)[0]
	for _, verb := range []testnode.Verb{testnode.Add, testnode.Del} {
		fmt.Printf("| %s | %s | %.1f MiB | %.1f MiB |\n", s.name, verb, s.peak(s.ours.Call(verb, pod)), s.peak(s.theirs.Call(verb, pod)))
	}
	s.node.Must(os.RemoveAll(s.ours.LedgerPath()))
	fmt.Printf("| %s | ADD that rebuilds the ledger | %.1f MiB | |\n", s.name, s.peak(s.ours.Call(testnode.Add, pod)))
	s.ours.MustDel(pod)
}

// peak returns a call's largest resident size in MiB. It stops the process as
// it exits and asks /proc, because rusage would count this parent's memory too.
func (s *scene) peak(call testnode.Call) float64 {
	runtime.LockOSThread() // only the thread that started a tracee may steer it
	defer runtime.UnlockOSThread()
	cmd := call.Cmd()
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	s.node.Must(cmd.Start())
	pid := cmd.Process.Pid
	for status := unix.WaitStatus(0); status.TrapCause() != unix.PTRACE_EVENT_EXIT; {
		if status.Stopped() {
			s.node.Must(unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACEEXIT))
			s.node.Must(unix.PtraceCont(pid, 0))
		}
		_, err := unix.Wait4(pid, &status, 0, nil)
		s.node.Must(err)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	s.node.Must(err)
	s.node.Must(unix.PtraceDetach(pid))
	s.node.Must(cmd.Wait())
	var kib float64
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &kib)
	s.node.Must(err)
	return kib / 1024
}
