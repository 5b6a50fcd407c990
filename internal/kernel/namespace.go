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
	Path  string // by which it was opened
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
	return &Namespace{Inode: st.Ino, Path: path, fd: fd}, nil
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
		return nil, fmt.Errorf("enter %s, which needs CAP_SYS_ADMIN: %w", ns.Path, err)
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

// Cookie returns the number that no other namespace has in this boot, or zero if it cannot be read.
func (ns *Namespace) Cookie() uint64 {
	c, err := ns.inside()
	if err != nil {
		return 0
	}
	cookie, _ := c.cookie()
	return cookie
}

// Has reports whether the namespace is known to have an interface.
func (ns *Namespace) Has(ifName string) bool {
	_, err := ns.link(ifName)
	return err == nil
}

func (ns *Namespace) link(ifName string) (link, error) {
	c, err := ns.inside()
	if err != nil {
		return link{}, err
	}
	return c.link(linkRequest(0, ipam.NoNSID).with(unix.IFLA_IFNAME, []byte(ifName+"\x00")), ipam.NoNSID)
}

// Addrs returns the addresses on an interface, and fails if there is no such interface.
func (ns *Namespace) Addrs(ifName string) ([]netip.Addr, error) {
	l, err := ns.link(ifName)
	if err != nil {
		return nil, err
	}
	var addrs []netip.Addr
	err = ns.conn.eachAddr(ipam.NoNSID, bothFamilies, func(a ifAddr) {
		if a.index == l.index {
			addrs = append(addrs, a.addr)
		}
	})
	return addrs, err
}

// Stamps returns the entries of the namespace's stamp that have addresses.
func (ns *Namespace) Stamps() ([]ipam.Stamp, error) {
	c, err := ns.inside()
	if err != nil {
		return nil, err
	}
	var s ipam.Sandbox
	lo, err := c.lo(ipam.NoNSID)
	stamp{lo.alias, lo.altNames}.addTo(&s)
	return s.Stamps, err
}

// Stamp writes an attachment's entry, in place of its earlier one, and the name
// of its pod if there is room. An entry with no addresses is a mark, which takes
// the place of none. Stamp reports whether the entry is in lo's alternative names.
func (ns *Namespace) Stamp(entry ipam.Stamp, pod string) (spilled bool, err error) {
	err = ns.edit(func(s *stamp) (err error) {
		spilled, err = s.put(entry, pod)
		return err
	})
	if errors.Is(err, errAltNames) && !spilled {
		// The pod's name alone needed them.
		err = ns.edit(func(s *stamp) (err error) {
			spilled, err = s.put(entry, "")
			return err
		})
	}
	return spilled && err == nil, err
}

// MarkDeleted leaves the mark of an attachment that has given its addresses
// up. It goes in the alternative names, so that the alias is as any DEL leaves it.
func (ns *Namespace) MarkDeleted(network string, owner ipam.Owner) error {
	return ns.edit(func(s *stamp) error {
		items := parseItems(s.names)
		container := containerItem(owner.ContainerID, "", items)
		if !s.add(container, entryItem(ipam.Stamp{Owner: owner, Network: network}, container, items)) {
			return errStampFull
		}
		return nil
	})
}

// Unstamp takes an attachment's entry or mark out, and reports whether there was one.
func (ns *Namespace) Unstamp(network string, owner ipam.Owner) (found bool, err error) {
	err = ns.edit(func(s *stamp) error {
		found = s.remove(network, owner)
		return nil
	})
	return found && err == nil, err
}

var errAltNames = errors.New("lo cannot be given alternative names, which needs Linux 5.5")

// edit changes the stamp under the namespace's lock, since calls for other
// networks may be editing it too. It adds before it takes away, so that a
// reader never misses an entry that is being replaced.
func (ns *Namespace) edit(change func(*stamp) error) error {
	c, err := ns.inside()
	if err != nil {
		return err
	}
	if err := ns.lock(); err != nil {
		return err
	}
	defer unix.Flock(ns.fd, unix.LOCK_UN) //nolint:errcheck // Close drops it too
	lo, err := c.lo(ipam.NoNSID)
	if err != nil {
		return err
	}
	s := stamp{lo.alias, slices.Clone(lo.altNames)}
	if err := change(&s); err != nil {
		return err
	}
	if err := c.changeAltNames(unix.RTM_NEWLINKPROP, without(s.names, lo.altNames)); err != nil {
		return fmt.Errorf("%w: %w", errAltNames, err)
	}
	if s.alias != lo.alias {
		if err := c.setAlias(s.alias); err != nil {
			return err
		}
	}
	return c.changeAltNames(unix.RTM_DELLINKPROP, without(lo.altNames, s.names))
}

func (ns *Namespace) lock() error {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		err := unix.Flock(ns.fd, unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		if time.Since(start) > stampLockWait {
			return fmt.Errorf("another process keeps %s locked", ns.Path)
		}
	}
}
