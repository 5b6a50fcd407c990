package netconf

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// Args is what CNI_ARGS says.
type Args struct {
	IP  netip.Addr // zero if none is requested
	Pod string     // "namespace/name"
}

// ParseArgs reads CNI_ARGS as host-local does: unknown keys need
// IgnoreUnknown, and the pod's keys count as unknown.
func ParseArgs(text string) (Args, error) {
	if text == "" {
		return Args{}, nil
	}
	var (
		args            Args
		namespace, name string
		unknown         []string
		ignoreUnknown   types.UnmarshallableBool
	)
	for pair := range strings.SplitSeq(text, ";") {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || strings.Contains(value, "=") {
			return Args{}, badArgs("ARGS: invalid pair %s", Quote(pair))
		}
		var err error
		switch key {
		case "IgnoreUnknown":
			err = ignoreUnknown.UnmarshalText([]byte(value))
		case "IP":
			args.IP = netip.Addr{}
			if value != "" {
				args.IP, err = parseRequest(value)
			}
		case "K8S_POD_NAMESPACE":
			namespace, unknown = value, append(unknown, pair)
		case "K8S_POD_NAME":
			name, unknown = value, append(unknown, pair)
		default:
			unknown = append(unknown, pair)
		}
		if err != nil {
			return Args{}, badArgs("ARGS: error parsing value of pair %s: %s", Quote(pair), Clip(err.Error()))
		}
	}
	if len(unknown) > 0 && !ignoreUnknown {
		return Args{}, badArgs("ARGS: unknown args %s", Clip(fmt.Sprintf("%q", unknown)))
	}
	if len(namespace) > MaxName || len(name) > MaxName {
		return Args{}, badArgs("ARGS: K8S_POD_NAMESPACE %s or K8S_POD_NAME %s is over the limit of %d bytes", Quote(namespace), Quote(name), MaxName)
	}
	args.Pod = name
	if namespace != "" && name != "" {
		args.Pod = namespace + "/" + name
	}
	return args, nil
}

func badArgs(format string, args ...any) error {
	return newError(types.ErrInvalidEnvironmentVariables, format+" (CNI_ARGS)", args...)
}

// Requested returns the addresses that an ADD asks for, once it is sure that
// an empty pool could grant them.
func (c Config) Requested(args Args) ([]netip.Addr, error) {
	if len(c.Pool.Sets) == 0 {
		return nil, invalid("no IP ranges specified (ipam.subnet, ipam.ranges or runtimeConfig.ipRanges)")
	}
	rest := slices.Clone(c.Wanted)
	if args.IP.IsValid() {
		rest = slices.Insert(rest, 0, args.IP)
	}
	var wanted []netip.Addr
	for i := range c.Pool.Sets {
		at := slices.IndexFunc(rest, func(addr netip.Addr) bool {
			set, _ := c.Pool.RangeOf(addr)
			return set == i
		})
		if at < 0 {
			continue
		}
		addr := rest[at]
		if c.Pool.IsGateway(addr) {
			return nil, invalid("failed to allocate for range %d: requested ip %s is subnet's gateway", i, addr)
		}
		wanted, rest = append(wanted, addr), slices.DeleteFunc(rest, func(a netip.Addr) bool { return a == addr })
	}
	if len(rest) > 0 {
		slices.SortFunc(rest, netip.Addr.Compare)
		return nil, invalid("failed to allocate all requested IPs: %s (each must lie in a range set, and one set grants one)",
			Clip(strings.Trim(fmt.Sprint(slices.Compact(rest)), "[]")))
	}
	return wanted, nil
}
