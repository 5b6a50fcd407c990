// Package network holds the use cases, written once for the plugin and for
// the operator's tool: add, delete, check, reconcile and inspect.
package network

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/host-ledger/host-ledger/internal/kernel"
	"github.com/host-ledger/host-ledger/internal/netconf"
	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// A Network is a config to act on. Whatever its Pool leaves out is taken from
// what the ledger remembers, so Name, DataDir and LockTimeout are enough.
type Network struct {
	netconf.Config
	// Warn hears of what did not stop a call, but an operator should know.
	Warn func(message string)
}

// An Attachment is what a CNI call is about.
type Attachment struct {
	Owner ipam.Owner
	Netns string // CNI_NETNS
}

// A call is one use of a network.
type call struct {
	Network
	host     *kernel.Host
	deadline time.Time // for all its waiting together

	owner   ipam.Owner
	path    string
	sandbox *kernel.Namespace // nil unless the call is about a real one
	adding  bool
}

func (n Network) begin() *call {
	return &call{Network: n, host: kernel.OpenHost(), deadline: time.Now().Add(n.LockTimeout)}
}

// enter opens the attachment's sandbox, if it has one. It reports whether the
// path leads to the node's own namespace instead.
func (c *call) enter(a Attachment) (isNode bool) {
	c.owner, c.path = a.Owner, a.Netns
	ns, err := c.host.OpenNamespace(a.Netns)
	if err != nil {
		return false
	}
	if c.host.Is(ns) {
		ns.Close()
		return true
	}
	c.sandbox = ns
	return false
}

func (c *call) end() {
	if c.sandbox != nil {
		c.sandbox.Close()
	}
	c.host.Close()
}

func (c *call) warn(format string, args ...any) {
	if c.Warn != nil {
		c.Warn(fmt.Sprintf(format, args...))
	}
}

// pool completes the config's pool from the one that the ledger remembers.
func (c *call) pool(remembered ipam.Pool) ipam.Pool {
	pool := c.Pool
	if len(pool.Sets) == 0 {
		pool.Sets, pool.Exclude = remembered.Sets, remembered.Exclude
	}
	if pool.LiveCheck == "" {
		pool.LiveCheck = remembered.LiveCheck
	}
	return pool
}

// node is where the call runs. With liveCheck off, only the boot matters.
func (c *call) node(check ipam.LiveCheck) ipam.Node {
	if check == ipam.CheckOff {
		return ipam.Node{Boot: c.host.Node.Boot}
	}
	return c.host.Node
}

// overdue reports whether the ledger is new, or has not been reconciled in this boot.
func (c *call) overdue(state store.State) bool {
	return state.LastPass.IsZero() || state.Home.Boot != c.host.Node.Boot
}

// maxRestarts bounds how often a call starts over because its folder was deleted under it.
const maxRestarts = 20

// withLedger runs fn under the network's lock. If fn finds the ledger missing
// or damaged, or the folder gone, it is run again on a new one.
func (c *call) withLedger(fn func(*store.Store) error) error {
	for restarts := 0; ; restarts++ {
		st, err := store.Open(c.Dir(), c.deadline)
		if err != nil {
			return err
		}
		if err = fn(st); needsLedger(err) {
			if err = c.createLedger(st, err); err == nil {
				err = fn(st)
			}
		}
		st.Close()
		if restarts == maxRestarts || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, store.ErrNoLedger) {
			return err
		}
	}
}

func needsLedger(err error) bool {
	return errors.Is(err, store.ErrNoLedger) || errors.Is(err, store.ErrDamaged)
}

func (c *call) createLedger(st *store.Store, cause error) error {
	if errors.Is(cause, store.ErrDamaged) {
		c.warn("%v; rebuilding it from the records and the kernel", cause)
	}
	return st.Create(cause)
}

// meansSandbox reports whether a path that leads to no namespace was meant
// to. Any other, such as "dummy", marks a plain reservation.
func meansSandbox(path string) bool {
	path = filepath.Clean(path)
	return slices.ContainsFunc([]string{"/run/", "/var/run/", "/proc/"}, func(prefix string) bool {
		return strings.HasPrefix(path, prefix)
	})
}
