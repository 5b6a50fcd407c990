package netconf

import (
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/containernetworking/cni/pkg/types"
)

const maxResolvConf = 1 << 20

// DNS reads the file that resolvConf names, if it names one.
func (c Config) DNS() (types.DNS, error) {
	if c.ResolvConf == "" {
		return types.DNS{}, nil
	}
	failed := func(err error) (types.DNS, error) {
		return types.DNS{}, newError(types.ErrIOFailure, "%s (ipam.resolvConf)", Clip(err.Error()))
	}
	// Look before opening, which is not harmless on a device.
	if info, err := os.Stat(c.ResolvConf); err == nil && !info.Mode().IsRegular() {
		return types.DNS{}, invalid("ipam.resolvConf %s is not a regular file", Quote(c.ResolvConf))
	}
	f, err := os.OpenFile(c.ResolvConf, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return failed(err)
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxResolvConf+1))
	if err != nil {
		return failed(err)
	}
	if len(content) > maxResolvConf {
		return types.DNS{}, invalid("ipam.resolvConf %s is over the limit of 1 MiB", Quote(c.ResolvConf))
	}
	if strings.ContainsRune(string(content), 0) {
		return types.DNS{}, invalid("ipam.resolvConf %s is not UTF-8 text", Quote(c.ResolvConf))
	}
	return parseResolvConf(string(content)), nil
}

func parseResolvConf(text string) types.DNS {
	var dns types.DNS
	lineEnd := func(r rune) bool { return r == '\n' || r == '\r' }
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(text, byteOrderMark), lineEnd) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "nameserver":
			dns.Nameservers = append(dns.Nameservers, fields[1])
		case "domain":
			dns.Domain = fields[1]
		case "search":
			dns.Search = append(dns.Search, fields[1:]...)
		case "options":
			dns.Options = append(dns.Options, fields[1:]...)
		}
	}
	return dns
}
