package confdir

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/host-ledger/host-ledger/internal/netconf"
)

// A Plugin is a main plugin that takes its addresses from host-ledger or host-local.
type Plugin struct {
	Path      string // of the file that it is in
	HostLocal bool   // its ipam.type, which host-ledger may be installed as
	// Config has no ranges if they come only with each call. If Err is set, it
	// holds no more than where the network's folder is, or nothing.
	Config netconf.Config
	Err    error
	// MoreRanges is set if the runtime may add ranges to those of Config.
	MoreRanges bool
	// UnknownKeys are the keys under "ipam" that are ignored, as paths.
	UnknownKeys []string
}

type object = map[string]json.RawMessage

type plugin struct {
	Name         string `json:"name"`
	Type         string `json:"type"`
	IPAM         object `json:"ipam"`
	Capabilities struct {
		IPRanges bool `json:"ipRanges"`
	} `json:"capabilities"`
}

func (p plugin) parse(network string) (parsed Plugin, ours bool) {
	var ipamType string
	_ = json.Unmarshal(p.IPAM["type"], &ipamType) // anything but a string is not ours
	if ipamType != "host-ledger" && ipamType != "host-local" {
		return Plugin{}, false
	}
	parsed = Plugin{HostLocal: ipamType == "host-local", MoreRanges: p.Capabilities.IPRanges, UnknownKeys: unknownKeys(p.IPAM)}
	// Calico puts the node's pod CIDR in place of this word before it delegates.
	maps.DeleteFunc(p.IPAM, func(_ string, value json.RawMessage) bool {
		return bytes.Contains(bytes.ToLower(value), []byte(`"usepodcidr`))
	})
	p.Name = network
	parsed.Config, parsed.Err = p.config()
	return parsed, true
}

func (p plugin) config() (netconf.Config, error) {
	data, err := json.Marshal(p)
	if err != nil {
		return netconf.Config{}, err
	}
	doc, err := netconf.Decode(data)
	if err != nil {
		return netconf.Config{}, err
	}
	conf, err := doc.Config()
	if err != nil {
		conf, _ = doc.Location() // err says more
		conf.Pool.LiveCheck = "" // the ledger's, rather than a guess
	}
	return conf, err
}

func rangeKeys() []string { return []string{"subnet", "rangeStart", "rangeEnd", "gateway"} }

// Keys returns every key that has a meaning under "ipam".
func Keys() []string {
	return append(rangeKeys(), "type", "name", "ranges", "routes", "dataDir", "resolvConf",
		"exclude", "liveCheck", "lockTimeout", "requirePersistent", "statusWhenFull")
}

func unknownKeys(keys object) []string {
	unknown := notAmong(Keys(), "ipam.", keys)
	var sets [][]object
	_ = json.Unmarshal(keys["ranges"], &sets) // the config's own error covers any other shape
	for _, r := range slices.Concat(sets...) {
		unknown = append(unknown, notAmong(rangeKeys(), "ipam.ranges.", r)...)
	}
	slices.Sort(unknown)
	return slices.Compact(unknown)
}

// notAmong ignores case, as the plugins' JSON decoder does.
func notAmong(known []string, prefix string, keys object) (unknown []string) {
	for key := range keys {
		if !slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, key) }) {
			unknown = append(unknown, prefix+key)
		}
	}
	return unknown
}
