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
func (h *Host) StartScan(grants []ipam.Grant) *Scan {
	s := &Scan{listed: make(chan struct{}), background: make(chan findings, 1)}
	for _, g := range grants {
		if family := familyOf(g.Addr); !slices.Contains(s.families, family) {
			s.families = append(s.families, family)
		}
	}
	go func() {
		if s.view = h.startView(); s.view.Blind == "" {
			s.ids, s.err = h.conn.nsids()
			self := h.NSID(h.self)
			s.ids = slices.DeleteFunc(s.ids, func(id ipam.NSID) bool { return id == self })
		}
		close(s.listed)
		s.background <- s.read()
	}()
	return s
}

// Finish shares in the work that is left, and returns the part of a view that bears on the grants.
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
	for f.err == nil {
		i := int(s.next.Add(1)) - 1
		if i >= len(s.ids) {
			break
		}
		sandbox := ipam.Sandbox{NSID: s.ids[i]}
		if sandbox.Addrs, err = c.appendAddrs(nil, sandbox.NSID, s.families); err == nil || errors.Is(err, errInterrupted) {
			err = c.readStamp(sandbox.NSID, &sandbox)
		}
		if err == nil {
			f.sandboxes = append(f.sandboxes, sandbox)
		} else if !gone(err) && !errors.Is(err, unix.EACCES) {
			f.err = fmt.Errorf("read network namespace %d: %w", sandbox.NSID, err)
		}
	}
	return f
}

func familyOf(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}
