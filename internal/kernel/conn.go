// Package kernel reads what is live on the node, and writes the stamp. It
// speaks rtnetlink itself, because netlink libraries have no calls that take
// a target nsid. It reports facts, and leaves what they mean to package ipam.
package kernel

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel sizes a dump's datagrams, and zeroes them, by the largest read on
// the socket so far. A large buffer suits long dumps, and a small one many short ones.
const largeBuffer = 32 << 10

func smallBuffer() int { return min(unix.Getpagesize(), 8<<10) }

const dumpTries = 20

var errInterrupted = errors.New("it changed during every attempt to read it")

// A conn is an rtnetlink socket with one request in flight at most.
type conn struct {
	fd      int
	seq     uint32
	out, in []byte
}

// dial opens a socket in the calling thread's network namespace.
func dial(buffer int) (*conn, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("open a netlink socket", err)
	}
	return &conn{fd: fd, in: make([]byte, buffer)}, nil
}

// dialReader opens a socket for queries about other namespaces.
func dialReader(buffer int) (*conn, error) {
	c, err := dial(buffer)
	if err != nil {
		return nil, err
	}
	if err := c.strict(); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// strict has the kernel honour a target nsid in an address dump.
func (c *conn) strict() error {
	return unix.SetsockoptInt(c.fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1)
}

// cookie returns the number of the socket's namespace, which no other has in
// this boot. It needs Linux 5.14.
func (c *conn) cookie() (uint64, error) {
	return unix.GetsockoptUint64(c.fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
}

func (c *conn) close() { _ = unix.Close(c.fd) }

// do sends a request and passes each reply's body to visit, which must not keep it.
func (c *conn) do(req request, visit func(body []byte) error) error {
	c.seq++
	c.out = req.appendTo(c.out[:0], c.seq)
	if _, err := c.transfer(unix.SYS_SENDTO, c.out, 0); err != nil {
		return err
	}
	r := reply{seq: c.seq, visit: visit}
	for !r.done {
		if req.kind == unix.RTM_GETLINK {
			c.fitNext() // a link's message has no bound, and a pod can inflate its own
		}
		n, err := c.transfer(unix.SYS_RECVFROM, c.in, 0)
		if err != nil {
			return err
		}
		r.consume(c.in[:n])
	}
	return r.err
}

func (c *conn) fitNext() {
	if n, err := c.transfer(unix.SYS_RECVFROM, c.in[:1], unix.MSG_PEEK|unix.MSG_TRUNC); err == nil && n > len(c.in) {
		c.in = make([]byte, n)
	}
}

// dump repeats a dump until it is consistent. What visit saw of the earlier
// attempts was true too, so callers keep it.
func (c *conn) dump(req request, visit func(body []byte) error) (err error) {
	req.flags |= unix.NLM_F_DUMP
	for range dumpTries {
		if err = c.do(req, visit); !errors.Is(err, errInterrupted) {
			break
		}
	}
	return err
}

// transfer sends or receives a datagram. rtnetlink does its work within these
// calls, and may wait there for the kernel's networking lock.
func (c *conn) transfer(call uintptr, buf []byte, flags int) (int, error) {
	for {
		n, _, errno := unix.Syscall6(call, uintptr(c.fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), uintptr(flags), 0, 0)
		if errno == 0 {
			return int(n), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}
