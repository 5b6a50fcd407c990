package kernel

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

// stampLockWait bounds the wait for a namespace's lock, which any process in
// the pod can take.
const stampLockWait = time.Second

var errNoNamespace = errors.New("not a network namespace")

// A Namespace is an open network namespace, which lives at least until Close.
type Namespace struct {
	Inode uint64
	path  string
	fd    int
	home  *Namespace // the host's
	conn  *conn      // a socket inside it, opened on first use
}

func openNamespace(path string) (*Namespace, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	kind, err := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE) // unknown before Linux 4.11
	if err == nil && kind != unix.CLONE_NEWNET || unix.Fstat(fd, &st) != nil {
		_ = unix.Close(fd)
		return nil, errNoNamespace
	}
	return &Namespace{Inode: st.Ino, path: path, fd: fd}, nil
}

// Close lets go of the namespace.
func (ns *Namespace) Close() {
	if ns.conn != nil {
		ns.conn.close()
	}
	_ = unix.Close(ns.fd)
}

// inside returns a socket in the namespace. A socket stays where it was
// opened, so a thread needs to be there for that one call only.
func (ns *Namespace) inside() (*conn, error) {
	if ns.conn != nil {
		return ns.conn, nil
	}
	if err := ns.dialInside(); err != nil {
		return nil, fmt.Errorf("enter %s, which needs CAP_SYS_ADMIN: %w", ns.path, err)
	}
	return ns.conn, nil
}

func (ns *Namespace) dialInside() error {
	// Entering its own namespace shows that this thread would be let back in.
	if ns.home == nil || unix.Setns(ns.home.fd, unix.CLONE_NEWNET) != nil {
		done := make(chan error)
		go func() {
			runtime.LockOSThread() // for good, so the thread ends with this goroutine
			done <- ns.moveAndDial()
		}()
		return <-done
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := ns.moveAndDial()
	if err := unix.Setns(ns.home.fd, unix.CLONE_NEWNET); err != nil {
		panic("kernel: stranded in a pod's namespace: " + err.Error())
	}
	return err
}

func (ns *Namespace) moveAndDial() (err error) {
	if err = unix.Setns(ns.fd, unix.CLONE_NEWNET); err == nil {
		ns.conn, err = dial(smallBuffer())
	}
	return err
}

// Addrs returns the addresses on one interface, or with ifName "" on all.
func (ns *Namespace) Addrs(ifName string) ([]netip.Addr, error) {
	c, err := ns.inside()
	if err != nil {
		return nil, err
	}
	var l link
	if ifName != "" {
		l, err = c.link(linkRequest(0, ipam.NoNSID).with(unix.IFLA_IFNAME, []byte(ifName+"\x00")), ipam.NoNSID)
		if errors.Is(err, unix.ENODEV) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	var addrs []netip.Addr
	err = c.eachAddr(ipam.NoNSID, bothFamilies, func(a ifAddr) {
		if ifName == "" || a.index == l.index {
			addrs = append(addrs, a.addr)
		}
	})
	return addrs, err
}

// Stamped returns the addresses that the namespace's stamp has for an attachment.
func (ns *Namespace) Stamped(network string, owner ipam.Owner) ([]netip.Addr, error) {
	c, err := ns.inside()
	if err != nil {
		return nil, err
	}
	alias, err := c.alias(ipam.NoNSID)
	stamps, _ := parseStamps(alias)
	if i := slices.IndexFunc(stamps, entryOf(network, owner)); i >= 0 {
		return stamps[i].Addrs, nil
	}
	return nil, err
}

// Stamp writes an entry, in place of any for the same interface and network.
// If it fails because the entry does not fit, the earlier one is gone too.
func (ns *Namespace) Stamp(entry ipam.Stamp) error {
	fits := true
	err := ns.edit(func(stamps []ipam.Stamp) []ipam.Stamp {
		others := slices.DeleteFunc(stamps, func(s ipam.Stamp) bool {
			return s.Network == entry.Network && s.Owner.IfName == entry.Owner.IfName
		})
		if fits = len(formatStamps(append(others, entry))) <= maxAlias; !fits {
			return others
		}
		return append(others, entry)
	})
	if err == nil && !fits {
		return fmt.Errorf("the stamp would exceed the kernel's %d bytes", maxAlias)
	}
	return err
}

// Unstamp takes an attachment's entry out, and reports whether there was one.
func (ns *Namespace) Unstamp(network string, owner ipam.Owner) (found bool, err error) {
	err = ns.edit(func(stamps []ipam.Stamp) []ipam.Stamp {
		found = slices.ContainsFunc(stamps, entryOf(network, owner))
		return slices.DeleteFunc(stamps, entryOf(network, owner))
	})
	if errors.Is(err, errForeignAlias) {
		return false, nil
	}
	return found && err == nil, err
}

func entryOf(network string, owner ipam.Owner) func(ipam.Stamp) bool {
	return func(s ipam.Stamp) bool { return s.Network == network && s.Owner == owner }
}

var errForeignAlias = errors.New("lo has somebody else's alias")

// edit rewrites the stamp under the namespace's lock, since calls for other
// networks may be editing it too.
func (ns *Namespace) edit(change func([]ipam.Stamp) []ipam.Stamp) error {
	c, err := ns.inside()
	if err != nil {
		return err
	}
	if err := ns.lock(); err != nil {
		return err
	}
	defer unix.Flock(ns.fd, unix.LOCK_UN) //nolint:errcheck // Close drops it too
	before, err := c.alias(ipam.NoNSID)
	if err != nil {
		return err
	}
	stamps, ours := parseStamps(before)
	if !ours {
		return errForeignAlias
	}
	if after := formatStamps(change(stamps)); after != before {
		return c.setAlias(after)
	}
	return nil
}

func (ns *Namespace) lock() error {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		err := unix.Flock(ns.fd, unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		if time.Since(start) > stampLockWait {
			return fmt.Errorf("another process keeps %s locked", ns.path)
		}
	}
}
