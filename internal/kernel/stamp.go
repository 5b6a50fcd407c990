package kernel

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/host-ledger/host-ledger/ipam"
)

// A stamp is words with one space between them: the version, then each
// container's ID followed by its entries.
//
//	host-ledger/1 4f0c…9a pods/eth0/10.0.0.2,fd00::2 storage/net1/10.9.0.7
//
// CNI allows neither a slash nor a space in any of the names.
const (
	stampVersion = "host-ledger/1"
	maxAlias     = 255
)

// parseStamps returns the well-formed entries of an alias, and whether the
// alias is ours to edit. A later version's is not.
func parseStamps(alias string) (stamps []ipam.Stamp, ours bool) {
	version, rest, _ := strings.Cut(alias, " ")
	if version != stampVersion {
		return nil, alias == ""
	}
	var containerID string
	for word := range strings.SplitSeq(rest, " ") {
		if !strings.Contains(word, "/") {
			containerID = word
		} else if s, ok := parseEntry(containerID, word); ok {
			stamps = append(stamps, s)
		}
	}
	return stamps, true
}

func parseEntry(containerID, word string) (ipam.Stamp, bool) {
	network, rest, _ := strings.Cut(word, "/")
	ifName, addrs, _ := strings.Cut(rest, "/")
	s := ipam.Stamp{Owner: ipam.Owner{ContainerID: containerID, IfName: ifName}, Network: network}
	for text := range strings.SplitSeq(addrs, ",") {
		addr, err := netip.ParseAddr(text)
		if err != nil || addr.Zone() != "" || addr.Is4In6() || addr.String() != text || slices.Contains(s.Addrs, addr) {
			return s, false
		}
		s.Addrs = append(s.Addrs, addr)
	}
	return s, ipam.ValidName(containerID) && ipam.ValidName(network) &&
		ifName != "" && len(ifName) < 16 && !strings.ContainsAny(ifName, "\x00\t\r\n")
}

func formatStamps(stamps []ipam.Stamp) string {
	if len(stamps) == 0 {
		return ""
	}
	alias := append(make([]byte, 0, maxAlias), stampVersion...)
	for i, s := range stamps {
		if i == 0 || stamps[i-1].Owner.ContainerID != s.Owner.ContainerID {
			alias = append(alias, " "+s.Owner.ContainerID...)
		}
		alias = append(alias, " "+s.Network+"/"+s.Owner.IfName...)
		separator := byte('/')
		for _, addr := range s.Addrs {
			alias, separator = addr.AppendTo(append(alias, separator)), ','
		}
	}
	return string(alias)
}
