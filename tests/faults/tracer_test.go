package faults

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/internal/testnode"
)

// The tracer holds the unmodified binary at each system call that touches a
// file, through a seccomp filter, and lets the test decide what the call does.
// Unlike strace's injection, it counts across threads.

// An op is a system call on the data directory.
type op struct {
	syscallKind
	path string
}

func (o op) String() string { return o.name + " " + o.path }

type syscallKind struct {
	name   string
	effect effect
}

type effect int

const (
	reads effect = iota
	writes
	syncs
)

// The first argument of each is a descriptor. That of a call ending in "at" is followed by a path.
var traced = map[int32]syscallKind{
	unix.SYS_OPENAT:     {"openat", reads},
	unix.SYS_PREAD64:    {"pread", reads},
	unix.SYS_GETDENTS64: {"getdents", reads},
	unix.SYS_WRITE:      {"write", writes},
	unix.SYS_PWRITE64:   {"pwrite", writes},
	unix.SYS_FTRUNCATE:  {"ftruncate", writes},
	unix.SYS_FALLOCATE:  {"fallocate", writes},
	unix.SYS_FSETXATTR:  {"fsetxattr", writes},
	unix.SYS_MKDIRAT:    {"mkdirat", writes},
	unix.SYS_UNLINKAT:   {"unlinkat", writes},
	sysRename:           {"renameat", writes},
	unix.SYS_FSYNC:      {"fsync", syncs},
	unix.SYS_FDATASYNC:  {"fdatasync", syncs},
	unix.SYS_SYNCFS:     {"syncfs", syncs},
}

// A ruling is what becomes of an op. The zero value lets it through.
type ruling struct {
	errno unix.Errno // fail with this
	skip  bool       // succeed with no effect
	kill  bool       // the process dies before it
}

const launcherArg = "launch-traced"

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == launcherArg {
		fmt.Fprintln(os.Stderr, "launching under the tracer:", launch(os.Args[2:]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// launch installs the filter, sends its listener to descriptor 3, and becomes argv.
func launch(argv []string) error {
	runtime.LockOSThread()
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for number := range traced {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(number), Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// With the second flag, a signal cannot restart a call that was counted already.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	if err := unix.Sendmsg(3, []byte{0}, unix.UnixRights(int(listener)), nil, 0); err != nil {
		return err
	}
	unix.CloseOnExec(3)
	return unix.Exec(argv[0], argv, os.Environ())
}

// A tracee is a running call whose ops are put to a judge.
type tracee struct {
	process *os.Process
	dataDir string
	judge   func(op) ruling
}

// trace makes a call, and asks judge about each sync and each other op in the data directory.
func (m *model) trace(call testnode.Call, judge func(op) ruling) testnode.Reply {
	m.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	m.must(err)
	defer unix.Close(pair[0])
	cmd := call.Under("/proc/self/exe", launcherArg).Cmd()
	cmd.ExtraFiles = []*os.File{os.NewFile(uintptr(pair[1]), "launcher")}
	process := testnode.Start(cmd)
	m.must(cmd.ExtraFiles[0].Close())
	listener, err := receiveFD(pair[0])
	if err != nil {
		testnode.Unavailable(m, fmt.Errorf("tracing needs Linux 5.19: %w: %v", err, process.Finish()))
	}
	t, served := tracee{cmd.Process, m.node.DataDir, judge}, make(chan error)
	go func() { served <- errors.Join(t.serve(listener), unix.Close(listener)) }()
	reply := process.Finish().Reply()
	m.must(<-served)
	return reply
}

func receiveFD(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil || n == 0 {
		return -1, errors.Join(errors.New("the launcher sent no listener"), err)
	}
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil {
		return -1, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return -1, err
	}
	return fds[0], nil
}

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id        uint64
	thread, _ uint32
	number, _ int32
	_         uint64
	args      [6]uint64
}

type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// serve answers notifications until the process has ended.
func (t tracee) serve(listener int) error {
	for {
		events := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, err := unix.Poll(events, -1)
		if err == nil && events[0].Revents&unix.POLLHUP != 0 {
			return nil
		}
		if err == nil {
			err = t.answer(listener)
		}
		// ENOENT: the call was interrupted, or its process killed.
		if err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
}

func (t tracee) answer(listener int) error {
	var n notification
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &n); err != nil {
		return err
	}
	var r ruling
	if o := n.op(); o.effect == syncs || strings.HasPrefix(o.path, t.dataDir) {
		r = t.judge(o)
	}
	reply := response{id: n.id, errno: -int32(r.errno)}
	switch r {
	case ruling{kill: true}:
		return t.process.Kill()
	case ruling{}:
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	return ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &reply)
}

// op names the call's file. The path is empty if its process has been killed meanwhile.
func (n notification) op() op {
	o := op{syscallKind: traced[n.number]}
	o.path, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", n.thread, int32(n.args[0])))
	if strings.HasSuffix(o.name, "at") {
		if name := n.text(n.args[1]); strings.HasPrefix(name, "/") {
			o.path = name
		} else {
			o.path += "/" + name
		}
	}
	if n.number == unix.SYS_OPENAT && n.args[2]&unix.O_CREAT != 0 {
		o.syscallKind = syscallKind{"create", writes}
	}
	return o
}

func (n notification) text(address uint64) string {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", n.thread))
	if err != nil {
		return ""
	}
	defer memory.Close()
	buf := make([]byte, unix.PathMax+1)
	_, _ = memory.ReadAt(buf[:unix.PathMax], int64(address)) // comes short at the end of a mapping
	return string(buf[:slices.Index(buf, 0)])
}

func ioctl[T any](fd int, request uintptr, arg *T) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}
