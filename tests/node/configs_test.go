package node_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
)

var specVersions = []string{"0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}

// dice makes random configs. Pools are tiny, so that they wrap and fill.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func choose[T any](d dice, options ...T) T { return options[d.IntN(len(options))] }

// nth counts from a subnet's first address.
func nth(subnet string, offset int) string {
	addr := netip.MustParsePrefix(subnet).Addr()
	for range offset {
		addr = addr.Next()
	}
	return addr.String()
}

// rangeSets returns valid sets that do not overlap.
func (d dice) rangeSets() [][]Range {
	sets := make([][]Range, 1+d.IntN(3))
	for i := range sets {
		v6 := d.oneIn(2)
		for j := range choose(d, 1, 1, 2, 3) {
			sets[i] = append(sets[i], d.ranges(v6, 10*i+j)...)
		}
		d.Shuffle(len(sets[i]), func(a, b int) { sets[i][a], sets[i][b] = sets[i][b], sets[i][a] })
	}
	return sets
}

// ranges returns one or two ranges of a subnet. Their ends and gateways can be
// any of its addresses, the first and the last included.
func (d dice) ranges(v6 bool, id int) []Range {
	hostBits := choose(d, 2, 3, 3, 4)
	size := 1 << hostBits
	r := Range{Subnet: fmt.Sprintf("10.%d.0.%d/%d", id, choose(d, 0, 256-size), 32-hostBits)}
	if v6 {
		r.Subnet = fmt.Sprintf(choose(d, "fd00:%d::/%d", "FD00:%d:0::ff00/%d"), id, 128-hostBits)
	}
	if d.oneIn(3) {
		r.Gateway = nth(r.Subnet, d.IntN(size))
	}
	if d.oneIn(6) {
		low, high := r, r
		low.RangeEnd, high.RangeStart = nth(r.Subnet, size/2-1), nth(r.Subnet, size/2)
		high.Gateway = choose(d, r.Gateway, nth(r.Subnet, size/2-1))
		return []Range{low, high}
	}
	if d.oneIn(3) {
		r.RangeStart = nth(r.Subnet, d.IntN(size/2))
	}
	if d.oneIn(3) {
		r.RangeEnd = nth(r.Subnet, size/2+d.IntN(size/2))
	}
	return []Range{r}
}

// version returns one whose result has room for the sets: before 0.3.0, one address per family.
func (d dice) version(sets [][]Range) string {
	isV6 := func(set []Range) bool { return strings.Contains(set[0].Subnet, ":") }
	if len(sets) == 1 || len(sets) == 2 && isV6(sets[0]) != isV6(sets[1]) {
		return choose(d, "", "0.1.0", "0.2.0", choose(d, specVersions...))
	}
	return choose(d, specVersions[2:]...)
}

// spread puts the sets, in order, in the three places that a config has for them.
func (d dice) spread(net *Network, sets [][]Range) {
	net.RuntimeConfig.IPRanges, net.IPAM.Range = nil, Range{}
	if d.oneIn(4) {
		count := 1 + d.IntN(len(sets))
		net.RuntimeConfig.IPRanges, sets = sets[:count], sets[count:]
	}
	if len(sets) > 0 && len(sets[0]) == 1 && d.oneIn(2) {
		net.IPAM.Range, sets = sets[0][0], sets[1:]
	}
	net.IPAM.Ranges = sets
}

func (d dice) routes() []byte {
	routes := []string{
		`{"dst": "0.0.0.0/0"}`,
		`{"dst": "::/0", "gw": "FD00::1"}`,
		`{"dst": "192.0.2.7/24", "gw": "10.0.0.1"}`,
		`{"dst": "198.51.100.0/24", "mtu": 1400, "advmss": 1360, "priority": 7}`,
		`{"dst": "2001:db8::/32", "table": 0, "scope": 253, "unknown": true}`,
	}
	routes = slices.DeleteFunc(routes, func(string) bool { return d.oneIn(2) })
	return choose(d, nil, []byte("["+strings.Join(routes, ",")+"]"))
}

func (d dice) resolvConf() string {
	var text strings.Builder
	for range d.IntN(8) {
		text.WriteString(choose(d,
			"nameserver 192.0.2.53", "\tnameserver  fd00::53  # second", "nameserver", "nameserver not-an-address",
			"domain a.example", "domain b.example c.example", "search a.example b.example", "search <&>.example",
			"options ndots:5 rotate", "# nameserver 192.0.2.1", "; comment", "sortlist 192.0.2.0", "",
		) + choose(d, "\n", "\n", "\r\n"))
	}
	return text.String()
}

// spoil returns a copy of the sets with one fault in it.
func (d dice) spoil(sets [][]Range) [][]Range {
	sets = slices.Clone(sets)
	i := d.IntN(len(sets))
	sets[i] = slices.Clone(sets[i])
	r := &sets[i][d.IntN(len(sets[i]))]
	subnet := netip.MustParsePrefix(r.Subnet)
	choose(d,
		func() {
			r.Subnet = choose(d, "", "10.0.0.0", "10.0.0.0/33", "usePodCidr", "010.0.0.0/24", "fe80::%lo/64")
		},
		func() { r.Subnet = fmt.Sprint(subnet.Addr(), "/", subnet.Addr().BitLen()-d.IntN(2)) },
		func() { r.Subnet = fmt.Sprint(subnet.Addr().Next(), "/", subnet.Bits()) },
		func() { r.Subnet = "::ffff:10.200.0.0/120" },
		func() { r.RangeStart = choose(d, "192.0.2.1", "2001:db8::1", "first", "10.0.0.1/24") },
		func() { r.RangeEnd = choose(d, "192.0.2.1", "2001:db8::1", "last", "fe80::1%lo") },
		func() { r.RangeStart, r.RangeEnd = nth(r.Subnet, 2), nth(r.Subnet, 1) },
		func() { r.Gateway = choose(d, "gateway", "10.0.0") },
		func() { sets[i] = []Range{} },
		func() { sets[i] = append(sets[i], Range{Subnet: "192.0.2.0/24"}, Range{Subnet: "2001:db8::/64"}) },
		func() { sets[i] = append(sets[i], *r) },
		func() { sets = append(sets, []Range{*r}) },
	)()
	return sets
}
