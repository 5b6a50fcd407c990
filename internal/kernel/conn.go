// Package kernel reads what is live on the node, and writes the stamp. It
// speaks rtnetlink itself, because netlink libraries have no calls that take
// a target nsid and retry interrupted dumps out of sight.
package kernel

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// The kernel sizes a dump's datagrams by the largest read so far, up to this.
	bufferSize = 32 << 10
	dumpTries  = 20
)

var errInterrupted = errors.New("it changed during every attempt to read it")

// A conn is an rtnetlink socket with one request in flight at most.
type conn struct {
	fd      int
	seq     uint32
	out, in []byte
}

// dial opens a socket in the calling thread's network namespace.
func dial() (*conn, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("open a netlink socket", err)
	}
	return &conn{fd: fd, in: make([]byte, bufferSize)}, nil
}

func (c *conn) close() { _ = unix.Close(c.fd) }

// do sends a request and passes each reply's body to visit, which must not keep it.
func (c *conn) do(req request, visit func(body []byte) error) error {
	c.seq++
	c.out = req.appendTo(c.out[:0], c.seq)
	if _, err := retry(unix.Write, c.fd, c.out); err != nil {
		return err
	}
	r := reply{seq: c.seq, visit: visit}
	for !r.done {
		n, err := retry(unix.Read, c.fd, c.in)
		if err != nil {
			return err
		}
		r.consume(c.in[:n])
	}
	return r.err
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

func retry(call func(int, []byte) (int, error), fd int, buf []byte) (int, error) {
	for {
		if n, err := call(fd, buf); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
