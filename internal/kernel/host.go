package kernel

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

const ownNamespace = "/proc/thread-self/ns/net"

// A Host is the network namespace that this process runs in. One that cannot
// read the kernel still works, and gives views that say so.
type Host struct {
	Node    ipam.Node
	OwnBoot bool // Node.Boot came from the kernel, not from a file bound over its own

	conn  *conn      // nil if there is no netlink
	self  *Namespace // nil if there is no /proc
	blind string     // why other namespaces cannot be read
}

// OpenHost connects to the kernel.
func OpenHost() *Host {
	h := &Host{}
	h.Node.Boot, h.OwnBoot = bootID()
	if h.self, _ = openNamespace(ownNamespace); h.self != nil {
		// Inode numbers are reused, but only once their namespace is gone.
		h.Node.Netns = 1<<63 | h.self.Inode
	}
	var err error
	if h.conn, err = dial(largeBuffer); err != nil {
		h.blind = err.Error()
		return h
	}
	if cookie, err := h.conn.cookie(); err == nil {
		h.Node.Netns = cookie
	}
	if err := h.conn.strict(); err != nil {
		h.blind = "reading other network namespaces needs Linux 4.20"
	} else if err := h.conn.do(nsidMessage(unix.RTM_NEWNSID, unix.NLM_F_ACK), ignore); errors.Is(err, unix.EPERM) {
		// That request is empty and does nothing, but its permission is checked first.
		h.blind = "reading other network namespaces needs CAP_NET_ADMIN"
	}
	return h
}

// Close releases the host's descriptors.
func (h *Host) Close() {
	if h.conn != nil {
		h.conn.close()
	}
	if h.self != nil {
		h.self.Close()
	}
}

// OpenNamespace fails if path does not lead to a network namespace.
func (h *Host) OpenNamespace(path string) (*Namespace, error) {
	// Look before opening, which is not harmless on a device.
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return nil, err
	} else if fs.Type != unix.NSFS_MAGIC {
		return nil, errNoNamespace
	}
	ns, err := openNamespace(path)
	if err == nil {
		ns.home = h.self
	}
	return ns, err
}

// Is reports whether ns is the host's own namespace.
func (h *Host) Is(ns *Namespace) bool {
	return h.self != nil && h.self.Inode == ns.Inode
}

// Identify returns the id by which the host knows ns, and gives it one if need be.
func (h *Host) Identify(ns *Namespace) (ipam.NSID, error) {
	if h.conn == nil {
		return ipam.NoNSID, errors.New(h.blind)
	}
	id, err := h.conn.assignNSID(ns.fd, ipam.NoNSID)
	if err != nil {
		return id, fmt.Errorf("give %s an nsid, which needs CAP_NET_ADMIN: %w", ns.Path, err)
	}
	return id, nil
}

// ownID is the id that the host gives itself. A sandbox's link leads to the
// node if it names that id, and the kernel would otherwise hand out a low one
// for the purpose, from among those of the pods.
const ownID = 1 << 30

// identifySelf returns the id by which the host knows itself, and gives it one if need be.
func (h *Host) identifySelf() ipam.NSID {
	if h.self == nil {
		return ipam.NoNSID
	}
	id, _ := h.conn.assignNSID(h.self.fd, ownID) // NoNSID on failure
	return id
}

// NSID returns the id by which the host knows ns, or NoNSID.
func (h *Host) NSID(ns *Namespace) ipam.NSID {
	if h.conn == nil || ns == nil {
		return ipam.NoNSID
	}
	id, _ := h.conn.nsid(ns.fd) // NoNSID on failure
	return id
}

// Limits says, in words, what this process cannot see or do.
func (h *Host) Limits() []string {
	var limits []string
	if h.blind != "" {
		limits = append(limits, h.blind)
	}
	if !hasCapability(unix.CAP_SYS_ADMIN) {
		limits = append(limits, "stamping a sandbox, and looking into one that has no nsid, need CAP_SYS_ADMIN")
	}
	if h.Node.Boot == "" {
		limits = append(limits, "telling one boot from the next needs "+bootIDFile)
	}
	return limits
}

func hasCapability(capability uint) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

const bootIDFile = "/proc/sys/kernel/random/boot_id"

// bootID returns "" if the id cannot be read. LXC and systemd-nspawn bind a
// file of their own over the kernel's.
func bootID() (id string, fromKernel bool) {
	fd, err := unix.Open(bootIDFile, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer unix.Close(fd)
	var buf [64]byte
	n, _ := unix.Read(fd, buf[:])
	id = strings.TrimSpace(string(buf[:max(n, 0)]))
	var fs unix.Statfs_t
	return id, id != "" && unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC
}

// bootTime returns the zero time on failure, so that nothing is older.
func bootTime(now time.Time) time.Time {
	var uptime unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	return now.Add(-time.Duration(uptime.Nano())).Round(0)
}

// Now reads the wall clock and the boot's.
func (h *Host) Now() ipam.Moment {
	var uptime unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return ipam.Moment{Wall: time.Now().Round(0)}
	}
	return ipam.Moment{Wall: time.Now().Round(0), Boot: h.Node.Boot, Uptime: time.Duration(uptime.Nano())}
}
