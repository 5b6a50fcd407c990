package confdir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/host-ledger/host-ledger/internal/netconf"
)

// A Plugin is a main plugin that takes its addresses from host-ledger or host-local.
type Plugin struct {
	Path      string // of the file that it is in
	Type      string
	HostLocal bool // its ipam.type, which host-ledger may be installed as
	// Config has no ranges if they come only with each call. If Err is set, it
	// holds no more than where the network's folder is.
	Config netconf.Config
	Err    error
	// MoreRanges is set if the runtime may add ranges to those of Config.
	MoreRanges bool
}

type object = map[string]json.RawMessage

type plugin struct {
	Name         string `json:"name"`
	Type         string `json:"type"`
	IPAM         object `json:"ipam"`
	Capabilities struct {
		IPRanges bool `json:"ipRanges"`
	} `json:"capabilities"`

	keys object // all of them
}

func (p *plugin) UnmarshalJSON(data []byte) error {
	type fields plugin
	return cmp.Or(json.Unmarshal(data, &p.keys), json.Unmarshal(data, (*fields)(p)))
}

// typeOf returns "" for anything but a string.
func typeOf(ipam object) (ipamType string) {
	_ = json.Unmarshal(ipam["type"], &ipamType)
	return ipamType
}

func ourTypes() []string { return []string{"host-ledger", "host-local"} }

func isOurs(ipamType string) bool { return slices.Contains(ourTypes(), ipamType) }

func (p plugin) parse(network string) (parsed Plugin, ours bool) {
	ipamType := typeOf(p.IPAM)
	if !isOurs(ipamType) {
		return Plugin{}, false
	}
	parsed = Plugin{Type: p.Type, HostLocal: ipamType == "host-local", MoreRanges: p.Capabilities.IPRanges}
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
