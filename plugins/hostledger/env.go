package hostledger

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/internal/netconf"
	"github.com/host-ledger/host-ledger/internal/network"
	"github.com/host-ledger/host-ledger/ipam"
)

// env is the CNI variables of a call.
type env struct {
	network.Attachment
	command, args, path string
	override            bool
}

func readEnv() env {
	override := os.Getenv("CNI_NETNS_OVERRIDE")
	return env{
		Attachment: network.Attachment{
			Owner: ipam.Owner{ContainerID: os.Getenv("CNI_CONTAINERID"), IfName: os.Getenv("CNI_IFNAME")},
			Netns: os.Getenv("CNI_NETNS"),
		},
		command:  os.Getenv("CNI_COMMAND"),
		args:     os.Getenv("CNI_ARGS"),
		path:     os.Getenv("CNI_PATH"),
		override: override == "1" || strings.EqualFold(override, "true"),
	}
}

func badEnv(format string, args ...any) error {
	return types.NewError(types.ErrInvalidEnvironmentVariables, fmt.Sprintf(format, args...), "")
}

func (e env) check(v verb) error {
	if v.needsOwner {
		if err := checkOwner(e.Owner); err != nil {
			return err
		}
	}
	var missing []string
	require := func(name, value string, needed bool) {
		if needed && value == "" {
			missing = append(missing, name)
		}
	}
	require("CNI_CONTAINERID", e.Owner.ContainerID, v.needsOwner)
	require("CNI_NETNS", e.Netns, v.needsNetns)
	require("CNI_IFNAME", e.Owner.IfName, v.needsOwner)
	require("CNI_PATH", e.path, true)
	switch {
	case len(missing) > 0:
		return badEnv("required env variables [%s] missing", strings.Join(missing, ","))
	case !v.needsNetns: // a DEL after an ADD that broke a limit must succeed
	case len(e.Owner.ContainerID) > netconf.MaxName:
		return badEnv("CNI_CONTAINERID %s is over the limit of %d bytes", netconf.Quote(e.Owner.ContainerID), netconf.MaxName)
	case len(e.Netns) > unix.PathMax:
		return badEnv("CNI_NETNS %s is over the limit of %d bytes", netconf.Quote(e.Netns), unix.PathMax)
	}
	return nil
}

func checkOwner(o ipam.Owner) error {
	invalid := func(words, name, value string) error {
		return types.NewError(types.ErrInvalidEnvironmentVariables, words, name+": "+netconf.Quote(value))
	}
	switch {
	case o.ContainerID != "" && !ipam.ValidName(o.ContainerID):
		return invalid("invalid characters in containerID", "CNI_CONTAINERID", o.ContainerID)
	case len(o.IfName) >= unix.IFNAMSIZ:
		return invalid("interface name is too long", "interface name should be less than 16 characters; CNI_IFNAME", o.IfName)
	case o.IfName == "." || o.IfName == "..":
		return invalid("interface name is . or ..", "CNI_IFNAME", o.IfName)
	case strings.ContainsAny(o.IfName, "/:") || strings.ContainsFunc(o.IfName, unicode.IsSpace):
		return invalid("interface name contains / or : or whitespace characters", "CNI_IFNAME", o.IfName)
	}
	return nil
}
