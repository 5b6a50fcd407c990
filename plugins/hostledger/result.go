package hostledger

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/host-ledger/host-ledger/ipam"
)

// A result is the answer to an ADD.
type result struct {
	grants []ipam.Grant
	routes []*types.Route
	dns    types.DNS
}

// printTo writes the bytes that CNI's own types would. Reflecting over those
// is a twentieth of an ADD, so the usual results are spelt out here instead.
func (r result) printTo(w io.Writer, version string) error {
	unusual := func(route *types.Route) bool {
		return route.MTU != 0 || route.AdvMSS != 0 || route.Priority != 0 || route.Table != nil || route.Scope != nil
	}
	if version == "0.1.0" || version == "0.2.0" || !r.dns.IsEmpty() || slices.ContainsFunc(r.routes, unusual) {
		return r.printByLibrary(w, version)
	}
	var out bytes.Buffer
	if err := json.Indent(&out, []byte(r.compact(version)), "", "    "); err != nil {
		return err
	}
	_, err := out.WriteTo(w)
	return err
}

func (r result) compact(version string) string {
	old := strings.HasPrefix(version, "0.")
	var ips, routes []string
	for _, g := range r.grants {
		ip := `"address":"` + netip.PrefixFrom(g.Addr, g.Subnet.Bits()).String() + `"`
		if g.Gateway.IsValid() {
			ip += `,"gateway":"` + g.Gateway.String() + `"`
		}
		if old && g.Addr.Is4() {
			ip = `"version":"4",` + ip
		} else if old {
			ip = `"version":"6",` + ip
		}
		ips = append(ips, "{"+ip+"}")
	}
	for _, route := range r.routes {
		text := `"dst":"` + route.Dst.String() + `"`
		if len(route.GW) > 0 {
			text += `,"gw":"` + route.GW.String() + `"`
		}
		routes = append(routes, "{"+text+"}")
	}
	text := `"cniVersion":` + strconv.Quote(version) + `,"ips":[` + strings.Join(ips, ",") + "]"
	if routes != nil {
		text += `,"routes":[` + strings.Join(routes, ",") + "]"
	}
	if old {
		text += `,"dns":{}`
	}
	return "{" + text + "}"
}

func (r result) printByLibrary(w io.Writer, version string) error {
	newest := &current.Result{CNIVersion: current.ImplementedSpecVersion, Routes: r.routes, DNS: r.dns}
	for _, g := range r.grants {
		newest.IPs = append(newest.IPs, &current.IPConfig{
			Address: net.IPNet{IP: g.Addr.AsSlice(), Mask: net.CIDRMask(g.Subnet.Bits(), g.Addr.BitLen())},
			Gateway: g.Gateway.AsSlice(),
		})
	}
	converted, err := newest.GetAsVersion(version)
	if err != nil {
		return err
	}
	return converted.PrintTo(w)
}
