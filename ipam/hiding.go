package ipam

import (
	"net/netip"
	"slices"
)

// A VM or a user-space stack takes a pod's address off its interface. What is
// left is a hiding place: a link from a sandbox to this node that shows no
// routable address, and that no stamp accounts for.

// families is a set of IP versions.
type families uint8

const (
	ipv4 families = 1 << iota
	ipv6
)

func familiesOf(addrs []netip.Addr) (set families) {
	for _, addr := range addrs {
		if addr.Is4() {
			set |= ipv4
		} else {
			set |= ipv6
		}
	}
	return set
}

func (l Link) shows() families { return familiesOf(only(l.Addrs, netip.Addr.IsGlobalUnicast)) }

// hidingPlaces holds, for each link that may be one, the families that it
// shows. Some stacks take only the IPv4 address.
type hidingPlaces []families

// couldHide reports whether the lease's addresses may be behind one of the links.
func (places hidingPlaces) couldHide(l Lease) bool {
	return slices.ContainsFunc(places, func(shown families) bool { return shown&familiesOf(l.Addrs) == 0 })
}

func (j *Judge) hidingPlacesIn(s Sandbox) (places hidingPlaces) {
	attachments := j.view.attachments(s)
	for _, link := range s.Links {
		accounted := slices.ContainsFunc(attachments, func(o Owner) bool { return o.IfName == link.Name })
		if !accounted && !j.servesOthers(link.Port) {
			places = append(places, link.shows())
		}
	}
	return places
}

func (j *Judge) hidingPlacesOnNode() (places hidingPlaces) {
	for _, s := range j.view.Sandboxes {
		places = append(places, j.hidingPlacesIn(s)...)
	}
	if j.view.Missed {
		places = append(places, 0) // a link that was not found shows nothing
	}
	slices.Sort(places)
	return slices.Compact(places)
}

// servesOthers reports whether a port is known not to serve the pool's subnets.
func (j *Judge) servesOthers(port Port) bool {
	if port.Outward {
		return true
	}
	if len(j.pool.Sets) == 0 || j.bridges[port.Bridge] || slices.ContainsFunc(port.Addrs, j.pool.reachedBy) {
		return false
	}
	hasSubnet := slices.ContainsFunc(port.Addrs, func(p netip.Prefix) bool { return p.Addr().IsGlobalUnicast() && !p.IsSingleIP() })
	if port.Bridge == "" || j.pool.Wiring.Plugin == "" {
		return hasSubnet
	}
	// A bridge can carry a subnet in which the node has no address, so only the config can rule it out.
	return j.pool.Wiring.madeOfVeths()
}

// ownBridges returns the bridge that the config names, and those that have one of the pool's pods.
func (j *Judge) ownBridges() map[string]bool {
	bridges := map[string]bool{j.pool.Wiring.Bridge: true}
	for _, s := range j.view.Sandboxes {
		for _, link := range s.Links {
			if j.stampedOn(s, link) || slices.ContainsFunc(link.Addrs, j.pool.Contains) {
				bridges[link.Port.Bridge] = true
			}
		}
	}
	delete(bridges, "")
	return bridges
}

// stampedOn reports whether a link is that of one of this network's attachments.
func (j *Judge) stampedOn(s Sandbox, link Link) bool {
	return slices.ContainsFunc(s.Stamps, func(st Stamp) bool { return st.Network == j.network && st.Owner.IfName == link.Name })
}

// reachedBy reports whether an address of the node's is a gateway of the pool, or lies in one of its subnets.
func (p Pool) reachedBy(own netip.Prefix) bool {
	return slices.ContainsFunc(slices.Concat(p.Sets...), func(r Range) bool { return r.Gateway == own.Addr() || r.Subnet.Overlaps(own) })
}

func (w Wiring) madeOfVeths() bool { return w.Plugin == "bridge" || w.Plugin == "ptp" }

// traceless reports whether the pods' links sit on one of the node's, which shows nothing of them.
func (w Wiring) traceless() bool { return w.Plugin == "ipvlan" || w.Plugin == "vlan" }

// seesEveryLink reports whether a hiding place of this network's would be in
// the view. A veth shows in the node. Other links show only from inside a
// sandbox, and SR-IOV or vhost-user pods have no link to the node at all.
func (j *Judge) seesEveryLink() bool {
	searched := j.view.Searched
	if c := j.view.Caller; c != nil && c.HasInterface {
		// The others are linked and pinned as the caller is.
		s, _ := j.view.sandbox(c.NSID)
		if searched = s.Path != ""; !s.hasLink(c.Owner.IfName) {
			return false
		}
	}
	w := j.pool.Wiring
	if w.Plugin == "" || w.madeOfVeths() {
		return true
	}
	if w.MadeOfMacvlans() || w.traceless() {
		return searched
	}
	// Of any other plugin, its pods tell.
	return slices.ContainsFunc(j.view.Sandboxes, func(s Sandbox) bool {
		return slices.ContainsFunc(s.Links, func(l Link) bool { return l.Port.Veth && slices.ContainsFunc(l.Addrs, j.pool.Contains) })
	})
}
