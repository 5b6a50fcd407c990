package hostledger

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/version"

	"github.com/host-ledger/host-ledger/ipam"
)

func TestResultIsTheLibrarysByteForByte(t *testing.T) {
	grant := func(cidr, gateway string) ipam.Grant {
		prefix := netip.MustParsePrefix(cidr)
		return ipam.Grant{Addr: prefix.Addr(), Subnet: prefix.Masked(), Gateway: netip.MustParseAddr(gateway)}
	}
	for _, routes := range []string{
		`null`,
		`[{"dst": "0.0.0.0/0"}, {"dst": "fd00:9::5/64", "gw": "fd00::1"}, {"dst": "::ffff:10.9.0.0/112", "gw": ""}]`,
		`[{"dst": "10.9.0.0/16", "mtu": 1400, "table": 0}]`,
	} {
		r := result{grants: []ipam.Grant{grant("fd00::2/64", "fe80::1"), grant("10.0.0.2/29", "10.0.0.1")}}
		if err := json.Unmarshal([]byte(routes), &r.routes); err != nil {
			t.Fatal(err)
		}
		for _, v := range version.All.SupportedVersions() {
			var got, want strings.Builder
			if err := errors.Join(r.printTo(&got, v), r.printByLibrary(&want, v)); err != nil || got.String() != want.String() {
				t.Errorf("version %s: %v\n got %s\nwant %s", v, err, &got, &want)
			}
		}
	}
}
