package kernel

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

// A Scan finds who else has some granted addresses. Every ADD runs one, so it
// reads every stamp but only their families of addresses, and no links.
type Scan struct {
	caller   ipam.NSID
	addrs    []netip.Addr
	texts    []string // the addresses, as a stamp spells them
	families []uint8

	listed chan struct{} // closed once the three fields below are set
	view   *ipam.View
	ids    []ipam.NSID
	err    error

	next       atomic.Int32 // the index in ids that no reader has taken yet
	background chan findings
}

type findings struct {
	sandboxes []ipam.Sandbox
	err       error
}

// StartScan begins a scan in the background. The host must not be used until it is finished.
func (h *Host) StartScan(grants []ipam.Grant, caller ipam.NSID) *Scan {
	s := &Scan{caller: caller, listed: make(chan struct{}), background: make(chan findings, 1)}
	for _, g := range grants {
		s.addrs, s.texts = append(s.addrs, g.Addr), append(s.texts, g.Addr.String())
		if family := familyOf(g.Addr); !slices.Contains(s.families, family) {
			s.families = append(s.families, family)
		}
	}
	go func() {
		if s.view = h.startView(); s.view.Blind == "" && len(grants) > 0 {
			s.ids, s.err = h.conn.nsids()
			self := h.NSID(h.self)
			s.ids = slices.DeleteFunc(s.ids, func(id ipam.NSID) bool { return id == self })
		}
		close(s.listed)
		s.background <- s.read()
	}()
	return s
}

// Finish shares in the work that is left. It returns a view with the caller's
// sandbox, and with those that may have one of the addresses.
func (s *Scan) Finish() (*ipam.View, error) {
	<-s.listed
	mine, theirs := s.read(), <-s.background
	if err := errors.Join(s.err, mine.err, theirs.err); err != nil {
		return nil, err
	}
	s.view.Sandboxes = append(mine.sandboxes, theirs.sandboxes...) //nolint:gocritic // mine is not used again
	slices.SortFunc(s.view.Sandboxes, func(a, b ipam.Sandbox) int { return int(a.NSID - b.NSID) })
	return s.view, nil
}

// read takes namespaces off the list until it is empty.
func (s *Scan) read() (f findings) {
	if int(s.next.Load()) >= len(s.ids) {
		return f
	}
	c, err := dialReader(smallBuffer())
	if err != nil {
		return findings{err: err}
	}
	defer c.close()
	var addrs []netip.Addr
	note := func(a ifAddr) {
		if !a.addr.IsLoopback() {
			addrs = append(addrs, a.addr)
		}
	}
	for f.err == nil {
		i := int(s.next.Add(1)) - 1
		if i >= len(s.ids) {
			break
		}
		id := s.ids[i]
		addrs = addrs[:0]
		switch stamp, err := c.addrsThenStamp(id, s.families, note); {
		case gone(err), errors.Is(err, unix.EACCES):
		case err != nil && !errors.Is(err, errInterrupted):
			f.err = fmt.Errorf("read network namespace %d: %w", id, err)
		case id == s.caller || slices.ContainsFunc(addrs, s.seeks) || slices.ContainsFunc(s.texts, stamp.mayName):
			sandbox := ipam.Sandbox{NSID: id, Addrs: slices.Clone(addrs)}
			stamp.addTo(&sandbox)
			f.sandboxes = append(f.sandboxes, sandbox)
		}
	}
	return f
}

func (s *Scan) seeks(addr netip.Addr) bool { return slices.Contains(s.addrs, addr) }

func familyOf(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}
