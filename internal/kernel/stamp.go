package kernel

import (
	"errors"
	"slices"
	"strings"

	"github.com/host-ledger/host-ledger/ipam"
)

// A stamp is what a sandbox's lo bears: an entry for each attachment, and the
// names of its pods. An entry goes in the alias, which every release reads, and
// spills into the alternative names if that is full or somebody else's.
type stamp struct {
	alias string
	names []string // those of other programs too
}

var errStampFull = errors.New("the stamp has no room for it")

// addTo fills in what the stamp says of a sandbox.
func (s stamp) addTo(sandbox *ipam.Sandbox) {
	entries, _ := parseStamps(s.alias)
	inAlias := len(entries)
	items := parseItems(s.names)
	for _, it := range items {
		if entry, ok := it.entry(items); ok {
			entries = append(entries, entry)
		} else if id, pod, ok := it.container(); ok && pod != "" {
			if sandbox.Pods == nil {
				sandbox.Pods = map[string]string{}
			}
			sandbox.Pods[id] = pod
		}
	}
	for i, entry := range entries {
		if len(entry.Addrs) == 0 {
			sandbox.Marks = append(sandbox.Marks, entry.Owner)
			continue
		}
		if sandbox.Stamps = append(sandbox.Stamps, entry); i >= inAlias {
			sandbox.Spilled = append(sandbox.Spilled, entry)
		}
	}
}

// mayName rules a stamp out for an address without parsing it. An entry in the
// names can be cut in mid-address, so a stamp that has one is never ruled out.
func (s stamp) mayName(addr string) bool {
	isEntry := func(name string) bool { return strings.HasPrefix(name, namePrefix+"e") }
	return strings.Contains(s.alias, addr) || slices.ContainsFunc(s.names, isEntry)
}

func entryOf(network string, owner ipam.Owner) func(ipam.Stamp) bool {
	return func(s ipam.Stamp) bool { return s.Network == network && s.Owner == owner }
}

// put writes an attachment's entry in place of its own earlier one. No other
// entry moves, since its lease says where it is.
func (s *stamp) put(entry ipam.Stamp, pod string) (spilled bool, err error) {
	var before ipam.Sandbox
	s.addTo(&before)
	own := entryOf(entry.Network, entry.Owner)
	if i := slices.IndexFunc(before.Stamps, own); i >= 0 {
		if len(entry.Addrs) == 0 || slices.Equal(entry.Addrs, before.Stamps[i].Addrs) {
			return slices.ContainsFunc(before.Spilled, own), nil
		}
	}
	items := parseItems(s.names) // before any goes, since a new item must not take its names
	s.removeEntry(own)
	container := containerItem(entry.Owner.ContainerID, pod, items)
	entries, ours := parseStamps(s.alias)
	if alias := formatStamps(append(entries, entry)); ours && len(alias) <= maxAlias {
		s.alias = alias
		if pod != "" {
			s.add(container)
		}
		return false, nil
	}
	if s.add(container, entryItem(entry, container, items)) {
		return true, nil
	}
	if pod == "" {
		return false, errStampFull
	}
	return s.put(entry, "")
}

// add adds the items that are not there yet, all of them or none.
func (s *stamp) add(items ...item) (fit bool) {
	names := slices.Clone(s.names)
	for _, it := range items {
		names = append(names, without(it.names, names)...)
	}
	if fit = namesFit(names); fit {
		s.names = names
	}
	return fit
}

// remove takes out an attachment's entry, and with its container's last one the pod's name.
func (s *stamp) remove(network string, owner ipam.Owner) (found bool) {
	found = s.removeEntry(entryOf(network, owner))
	var left ipam.Sandbox
	s.addTo(&left)
	for _, entry := range left.Stamps {
		left.Marks = append(left.Marks, entry.Owner)
	}
	if !slices.ContainsFunc(left.Marks, func(o ipam.Owner) bool { return o.ContainerID == owner.ContainerID }) {
		s.names = without(s.names, containerItem(owner.ContainerID, "", parseItems(s.names)).names)
	}
	return found
}

func (s *stamp) removeEntry(is func(ipam.Stamp) bool) (found bool) {
	if entries, _ := parseStamps(s.alias); slices.ContainsFunc(entries, is) {
		s.alias, found = formatStamps(slices.DeleteFunc(entries, is)), true
	}
	items := parseItems(s.names)
	for _, it := range items {
		if entry, ok := it.entry(items); ok && is(entry) {
			s.names, found = without(s.names, it.names), true
		}
	}
	return found
}
