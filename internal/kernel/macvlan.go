package kernel

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

// A macvlan link gives its sandbox no nsid, and a search by path can miss that
// sandbox. But while the link is up, its parent receives frames for its MAC, and
// lists it among its own as `bridge fdb` shows.

// missesMacvlan reports whether the node receives for a MAC that no link in
// sight has. If it cannot tell, it says that it does.
func (c *conn) missesMacvlan(readings []reading) bool {
	extra, err := c.extraMACs()
	if err != nil {
		return true
	}
	own, _ := c.links(ipam.NoNSID) // one that is left out only adds to the doubt
	seen := map[string]bool{}
	for _, r := range slices.Concat(readings, []reading{{links: own}}) {
		for _, l := range r.links {
			seen[l.mac] = seen[l.mac] || r.err == nil // the view has no links of a sandbox that was read in part
		}
	}
	return slices.ContainsFunc(extra, func(mac string) bool { return !seen[mac] })
}

// extraMACs returns the unicast addresses that the socket's links receive for, beside their own.
func (c *conn) extraMACs() (macs []string, err error) {
	header := make([]byte, unix.SizeofNdMsg)
	header[0] = unix.AF_BRIDGE
	err = c.dump(request{kind: unix.RTM_GETNEIGH, body: header}, func(body []byte) error {
		if len(body) < unix.SizeofNdMsg {
			return errMalformed
		}
		var mac []byte
		for attr, value := range attrs(body, unix.SizeofNdMsg) {
			switch attr {
			case unix.NDA_LLADDR:
				mac = value
			case unix.NDA_DST:
				return nil // a tunnel's way to another machine
			}
		}
		state, flags := native.Uint16(body[8:]), body[10]
		if unicast := len(mac) > 0 && mac[0]&1 == 0; unicast && state == unix.NUD_PERMANENT && flags&unix.NTF_SELF != 0 {
			macs = append(macs, string(mac))
		}
		return nil
	})
	return macs, err
}
