package ipam

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func ofPod(name string) setting { return func(s *scene) { s.pod = name } }

func requestOnly(first, last string) setting {
	return func(s *scene) { s.pool.RequestOnly = Spans{{ip(first), ip(last)}} }
}

// ranges replaces the IPv4 set with ranges of 10.0.0.0/24, each with the
// namespaces that it is dedicated to: ".2-.3", ".10-.11 shop bank".
func ranges(all ...string) setting {
	return func(s *scene) {
		s.pool.Sets[0] = nil
		for _, text := range all {
			words := strings.Fields(text)
			first, last, _ := strings.Cut(words[0], "-")
			s.pool.Sets[0] = append(s.pool.Sets[0], rangeOf("10.0.0.0/24", "10.0.0"+first, "10.0.0"+last))
			if len(words) > 1 {
				s.pool.Dedicated = append(s.pool.Dedicated, Dedication{ip(first), words[1:]})
			}
		}
	}
}

func lastPicked(addrs string) setting { return func(s *scene) { s.latest = ips(addrs) } }

var shopAndOthers = ranges(".2-.3", ".10-.12 shop")

func TestAddUnderRequestOnly(t *testing.T) {
	testAdds(t, []addTest{
		{"it is passed over", given{newPod, requestOnly(".2", ".3")}, "take .4"},
		{"it is requested", given{newPod, requestOnly(".2", ".3"), wanting(".3")}, "take .3"},
		{"outside the ranges", given{newPod, ranges(".2-.3"), requestOnly(".20", ".29"), wanting(".20")}, "take .20"},
		{"no other is left", given{newPod, requestOnly(".2", ".5"), othersHold(".6")}, "refuse: full"},
		{"nor is it taken from a presumed lease", given{newPod, requestOnly(".2", ".5"), othersHold(".6"), record(bob, ".2")}, "refuse: full"},
	})
}

func TestAddUnderPodNamespaces(t *testing.T) {
	shop, blog := given{newPod, shopAndOthers, ofPod("shop/web")}, given{newPod, shopAndOthers, ofPod("blog/web")}
	testAdds(t, []addTest{
		{"a pod of the namespace", shop, "take .10"},
		{"a pod of another", blog, "take .2"},
		{"a script", given{shopAndOthers}, "take .2"},
		{"its own range is full", given{shop, othersHold(".10 .11 .12")}, "refuse: full"},
		{"the open range is", given{blog, othersHold(".2 .3")}, "refuse: full"},
		{"it requests another's address", given{blog, wanting(".10")}, "refuse: unavailable"},
		{"which a presumed lease has", given{blog, wanting(".10"), record(bob, ".10")}, "refuse: unavailable"},
		{"round-robin last stopped in its range", given{shop, roundRobinAt(".11"), lastPicked(".10")}, "take .12"},
		{"or in another", given{shop, roundRobinAt(".2"), lastPicked(".10 .2")}, "take .11"},
	})
}

func TestEachRangeRemembersItsLatestPick(t *testing.T) {
	shop := given{newPod, shopAndOthers, ofPod("shop/web")}
	tests := []addTest{
		{"no range is dedicated", given{newPod}, ""},
		{"the first pick", shop, ".10"},
		{"a later one", given{shop, lastPicked(".2 .10")}, ".11 .2"},
		{"a range has left the config", given{shop, lastPicked("10.9.0.2")}, ".10"},
		{"a request-only address moves nothing", given{shop, lastPicked(".2 .10"), requestOnly(".12", ".12"), wanting(".12")}, ".2 .10"},
	}
	for _, tt := range tests {
		s := tt.given.scene()
		if d := s.add().Decide(s.ledger()); d.Step != Take || spell(d.Latest) != tt.want {
			t.Errorf("%s: %s, and stores %v", tt.name, decisionOf(d), d.Latest)
		}
	}
}

func TestARefusalNamesThePodsRanges(t *testing.T) {
	const full = "failed to allocate for range 0: no IP addresses available in range set: "
	tests := []addTest{
		{"its own is full", given{newPod, shopAndOthers, ofPod("shop/web"), othersHold(".2 .10 .11 .12")},
			full + `10.0.0.10-10.0.0.12 (leases: 3 alive, 0 unknown; podNamespaces leaves 10.0.0.10-10.0.0.12 for pods of namespace "shop")`},
		{"it has none", given{ranges(".10-.12 shop")},
			full + "10.0.0.10-10.0.0.12 (leases: 0 alive, 0 unknown; podNamespaces leaves no range for callers with no pod namespace)"},
		{"it requests another's address", given{newPod, shopAndOthers, ofPod("blog/web"), wanting(".10")},
			`(podNamespaces leaves 10.0.0.2-10.0.0.3 for pods of namespace "blog")`},
	}
	for _, tt := range tests {
		s := tt.given.scene()
		if d, _ := s.settle(t, s.add()); d.Step != Refuse || !strings.HasSuffix(d.Refusal.Error(), tt.want) {
			t.Errorf("%s: got %v", tt.name, d.Refusal)
		}
	}
}

func TestHosts(t *testing.T) {
	for subnet, want := range map[string]string{
		"10.0.0.0/30": ".1 .2", "10.0.0.0/31": ".0 .1", "10.0.0.1/32": ".1 .1",
		"fd00::/126": "::1 ::3", "fd00::2/127": "::2 ::3",
	} {
		if got := Hosts(netip.MustParsePrefix(subnet)); spell([]netip.Addr{got.First, got.Last}) != want {
			t.Errorf("%s: got %v", subnet, got)
		}
	}
}

func TestPortions(t *testing.T) {
	tests := []addTest{
		{"no range is dedicated", given{ranges(".2-.3")}, ""},
		{"one is", given{shopAndOthers}, "[shop] .10-.12; [] .2-.3"},
		{"all are", given{ranges(".2-.3 shop bank")}, "[bank shop] .2-.3"},
		{"two namespaces have one in common", given{ranges(".2-.3 shop bank", ".4-.5 shop")}, "[bank] .2-.3; [shop] .2-.3,.4-.5"},
	}
	for _, tt := range tests {
		var portions []string
		for _, p := range tt.given.scene().pool.Portions(0) {
			portions = append(portions, fmt.Sprint(p.PodNamespaces, " ", p.Ranges))
		}
		if got := strings.ReplaceAll(strings.Join(portions, "; "), "10.0.0", ""); got != tt.want {
			t.Errorf("%s: got %q", tt.name, got)
		}
	}
}

func TestTerms(t *testing.T) {
	const onRequest, forShop = "ipam.requestOnly keeps it for whoever requests it", "podNamespaces keeps it for the pods of shop"
	pool := given{ranges(".10-.12 shop", ".2-.3"), requestOnly(".12", ".21"), excluding(".21", ".21")}.scene().pool
	for addr, want := range map[string]string{".2": "", ".10": forShop, ".12": onRequest + "; " + forShop, ".20": onRequest, ".21": ""} {
		if got := pool.Terms(ip(addr)); got != want {
			t.Errorf("%s: got %q", addr, got)
		}
	}
}
