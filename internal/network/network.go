// Package network holds the use cases, written once for the plugin and for
// the operator's tool: add, delete, check, reconcile and inspect.
package network

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"

	"github.com/host-ledger/host-ledger/internal/cnicache"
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
	// Gone, if set, reports whether nobody is left to hear the answer.
	Gone func() bool
	// OnProgress, if set, hears that a long call is not stuck. Any goroutine may call it.
	OnProgress func()
}

// An Attachment is what a CNI call is about.
type Attachment struct {
	Owner    ipam.Owner
	Netns    string // CNI_NETNS
	NamesPod bool   // CNI_ARGS does
}

// A call is one use of a network.
type call struct {
	Network
	host    *kernel.Host
	opened  []*kernel.Namespace
	journal *journal
	limited bool // it has set the process's memory limit

	Attachment
	sandbox   *kernel.Namespace // nil unless the call is about a real one
	adding    bool              // it is an ADD
	intruding bool              // into an interface that is not its own
	newNode   bool              // it is a call that only a node makes
}

func (n Network) begin() *call {
	return &call{Network: n, host: kernel.OpenHost(), journal: new(journal)}
}

// enter opens the attachment's sandbox, if it has one. It reports whether the
// path leads to the node's own namespace instead.
func (c *call) enter(a Attachment) (isNode bool) {
	c.Attachment = a
	ns := c.openNamespace(a.Netns)
	if ns != nil && c.host.Is(ns) {
		return true
	}
	c.sandbox = ns
	return false
}

// openNamespace returns nil if path leads to none. It stays open until the call ends.
func (c *call) openNamespace(path string) *kernel.Namespace {
	ns, err := c.host.OpenNamespace(path)
	if err != nil {
		return nil
	}
	c.opened = append(c.opened, ns)
	return ns
}

func (c *call) end() {
	for _, ns := range c.opened {
		ns.Close()
	}
	c.host.Close()
	c.liftMemoryLimit()
	c.writeLog()
}

func (c *call) warn(format string, args ...any) {
	if c.Warn != nil {
		c.Warn(fmt.Sprintf(format, args...))
	}
}

func (n Network) abandoned() bool { return n.Gone != nil && n.Gone() }

// askNode returns a way to ask how the node uses an address. It adds its failures to err.
func (c *call) askNode(err *error) func(netip.Addr) ipam.NodeUse {
	node := c.host.NodeAddrs()
	return func(addr netip.Addr) ipam.NodeUse {
		use, failure := node.Use(addr)
		*err = errors.Join(*err, failure)
		return use
	}
}

// watched reports whether there is a sandbox to stamp and to find again.
func (c *call) watched() bool { return c.sandbox != nil && c.Pool.LiveCheck != ipam.CheckOff }

// signs gathers what the call shows of who made it. The slow ones are looked
// for only if the others do not tell.
func (c *call) signs() ipam.Signs {
	s := ipam.Signs{Owner: c.Owner, NamesPod: c.NamesPod}
	if c.sandbox == nil {
		s.DeadEnd = c.Netns
	}
	if !s.OfSandbox() {
		s.Interface = c.sandbox != nil && c.sandbox.Has(c.Owner.IfName)
		_, s.Cached = cnicache.Find(c.Name, c.Owner)
	}
	return s
}

// stamped returns the addresses that the sandbox's stamp has for the attachment.
func (c *call) stamped() []netip.Addr {
	if !c.watched() {
		return nil
	}
	stamps, _ := c.sandbox.Stamps() // none on failure
	for _, s := range stamps {
		if s.Network == c.Name && s.Owner == c.Owner {
			return s.Addrs
		}
	}
	return nil
}

// unstamp takes the attachment's entry out of a namespace, and reports whether it did.
func (c *call) unstamp(ns *kernel.Namespace) bool {
	found, err := ns.Unstamp(c.Name, c.Owner)
	if err != nil {
		c.warn("could not remove the stamp: %v", err)
	}
	return found
}

// pool completes the config's pool from the one that the ledger remembers.
func (c *call) pool(remembered ipam.Pool) ipam.Pool {
	pool := c.Pool
	if len(pool.Sets) == 0 {
		pool.Sets, pool.Exclude, pool.Rules = remembered.Sets, remembered.Exclude, remembered.Rules
		pool.Wiring = cmp.Or(remembered.Wiring, pool.Wiring)
	}
	pool.Wiring = cmp.Or(pool.Wiring, remembered.Wiring)
	pool.LiveCheck = cmp.Or(pool.LiveCheck, remembered.LiveCheck)
	pool.Reclaim = cmp.Or(pool.Reclaim, remembered.Reclaim)
	return pool
}

// place says from where a view was taken, and reports whether the call begins a node's turn.
func (c *call) place(view *ipam.View, state store.State) (newTurn bool) {
	view.Local = kernel.Local(c.Dir())
	view.LocalBoot = view.Local && c.host.OwnBoot
	return view.Among(callsIn(state).Roster(), c.newNode)
}

// attend notes a node's call in the ledger, and returns a view that has nothing
// but its place. A call that begins a turn is committed even if it changes no lease.
func (c *call) attend(tx *store.Tx) *ipam.View {
	view := c.host.EmptyView()
	if c.place(view, tx.State) {
		tx.Touch()
	}
	setCalls(&tx.State, callsIn(tx.State).With(view))
	return view
}

// overdue reports whether the ledger has yet to be reconciled from here.
func (c *call) overdue(state store.State) bool { return callsIn(state).Overdue(c.host.Node, c.newNode) }

func callsIn(s store.State) ipam.Calls {
	return ipam.Calls{Nodes: s.Nodes, Home: s.Home, LastPass: s.LastPass}
}

func setCalls(s *store.State, c ipam.Calls) {
	s.Nodes, s.Home, s.LastPass = c.Nodes, c.Home, c.LastPass
}

// open takes the network's lock.
func (c *call) open(readOnly bool) (*store.Store, error) {
	return store.OpenWith(c.Dir(), store.Options{
		ReadOnly: readOnly, Unsynced: c.Unsynced, Patience: c.LockTimeout, Gone: c.Gone, OnProgress: c.OnProgress, OnEvent: c.listener(),
		Rules: c.Pool.Rules, Clock: c.host.Now,
	})
}

// maxRestarts bounds how often a call starts over because its folder was deleted under it.
const maxRestarts = 20

// withLedger runs fn under the network's lock. If fn finds the ledger missing
// or damaged, or the folder gone, it is run again on a new one.
func (c *call) withLedger(fn func(*store.Store) error) error {
	for restarts := 0; ; restarts++ {
		st, err := c.open(false)
		if err != nil {
			return err
		}
		if err = fn(st); needsLedger(err) {
			if err = c.createLedger(st, err); err == nil {
				err = fn(st)
			}
		}
		st.Close()
		folderWent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrNoLedger)
		if !folderWent || restarts == maxRestarts {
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
