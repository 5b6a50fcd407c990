package kernel

import (
	"errors"
	"net/netip"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

// Released stamps live as long as their pods: this text must always parse.
const goldenStamp = "host-ledger/1 4f0c pods/eth0/10.0.0.2,fd00::2 storage/net1/10.9.0.7 77aa pods/eth1/10.0.0.3"

func entry(id, network, ifName string, addrs ...string) ipam.Stamp {
	s := ipam.Stamp{Owner: ipam.Owner{ContainerID: id, IfName: ifName}, Network: network}
	for _, text := range addrs {
		s.Addrs = append(s.Addrs, netip.MustParseAddr(text))
	}
	return s
}

func TestParseStamps(t *testing.T) {
	all := []ipam.Stamp{entry("4f0c", "pods", "eth0", "10.0.0.2", "fd00::2"), entry("4f0c", "storage", "net1", "10.9.0.7"), entry("77aa", "pods", "eth1", "10.0.0.3")}
	tests := []struct {
		alias string
		want  []ipam.Stamp
		ours  bool
	}{
		{goldenStamp, all, true},
		{"", nil, true},
		{"my loopback", nil, false},
		{"host-ledger/2 4f0c pods/eth0/10.0.0.2", nil, false},
		{"host-ledger/1 pods/eth0/10.0.0.9 4f0c pods/eth0/10.0.0. storage/net1/10.9.0.7 ../eth0/10.0.0.4", all[1:2], true},
	}
	for _, tt := range tests {
		if got, ours := parseStamps(tt.alias); ours != tt.ours || !reflect.DeepEqual(got, tt.want) {
			t.Errorf("%q: got %v, %v", tt.alias, got, ours)
		}
	}
	if got := formatStamps(all); got != goldenStamp {
		t.Errorf("formatted as %q", got)
	}
}

func FuzzStamp(f *testing.F) {
	f.Add(goldenStamp)
	f.Add("host-ledger/1 a b/c/::ffff:1.2.3.4,, /")
	f.Fuzz(func(t *testing.T, alias string) {
		stamps, _ := parseStamps(alias)
		written := formatStamps(stamps)
		if again, ours := parseStamps(written); !ours || !reflect.DeepEqual(again, stamps) || len(written) > len(alias) {
			t.Errorf("%q is rewritten as %q", alias, written)
		}
	})
}

// datagram joins messages as the kernel would send them in answer to request 1.
func datagram(messages ...request) (buf []byte) {
	for _, m := range messages {
		buf = m.appendTo(buf, 1)
	}
	return buf
}

func addrReply(flags uint16, from ipam.NSID) request {
	m := addrRequest(unix.AF_INET, from).with(unix.IFA_ADDRESS, []byte{10, 0, 0, 1}).with(unix.IFA_LOCAL, []byte{10, 0, 0, 2})
	m.kind, m.flags = unix.RTM_NEWADDR, flags|unix.NLM_F_MULTI
	return m
}

func doneReply(errno unix.Errno) request {
	return request{kind: unix.NLMSG_DONE, body: native.AppendUint32(nil, uint32(-int32(errno)))}
}

func TestAddressDump(t *testing.T) {
	tests := []struct {
		name     string
		datagram []byte
		want     error
	}{
		{"whole", datagram(addrReply(0, 5), doneReply(0)), nil},
		{"answered for the node", datagram(addrReply(0, ipam.NoNSID), doneReply(0)), errNoEcho},
		{"interrupted", datagram(addrReply(unix.NLM_F_DUMP_INTR, 5), doneReply(0)), errInterrupted},
		{"namespace gone", datagram(doneReply(unix.EINVAL)), unix.EINVAL},
		{"cut short", datagram(addrReply(0, 5))[:20], errMalformed},
	}
	for _, tt := range tests {
		r := reply{seq: 1, visit: func(body []byte) error {
			a, err := parseAddr(body, 5)
			if err == nil && a.addr.String() != "10.0.0.2" {
				t.Errorf("%s: read %v, want the local address", tt.name, a.addr)
			}
			return err
		}}
		if r.consume(tt.datagram); !r.done || !errors.Is(r.err, tt.want) {
			t.Errorf("%s: done %v with %v, want %v", tt.name, r.done, r.err, tt.want)
		}
	}
}

// A kernel that ignores the target nsid answers with the node's own lo.
func TestALinkMustComeFromTheNamespaceThatWasAsked(t *testing.T) {
	for from, want := range map[ipam.NSID]error{5: nil, 6: errNoEcho, ipam.NoNSID: errNoEcho} {
		if _, err := parseLink(linkRequest(loopbackIndex, from).body, 5); !errors.Is(err, want) {
			t.Errorf("from %d: got %v, want %v", from, err, want)
		}
	}
}

func FuzzNetlinkReply(f *testing.F) {
	f.Add(datagram(addrReply(0, 5), doneReply(0)))
	f.Add(datagram(linkRequest(1, 5).with(unix.IFLA_IFALIAS, []byte(goldenStamp+"\x00")).withInt(unix.IFLA_LINK_NETNSID, 0)))
	f.Add(datagram(nsidMessage(unix.RTM_NEWNSID, 0).withInt(unix.NETNSA_NSID, 5)))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := reply{seq: 1, visit: func(body []byte) error {
			_, here := parseAddr(body, 5)
			_, there := parseAddr(body, 6)
			l, _ := parseLink(body, 5)
			if here == nil && there == nil || l.peer < ipam.NoNSID || parseNSID(body) < ipam.NoNSID {
				t.Errorf("%x is from two namespaces, or from an impossible one", body)
			}
			return nil
		}}
		r.consume(data)
	})
}

func TestVolatility(t *testing.T) {
	for m, volatile := range map[mount]bool{
		{"/", "/", "ext4", "/dev/sda1"}:                                      false,
		{"/var/lib/docker/volumes/cni/_data", "/data", "ext4", "/dev/sda1"}:  false,
		{"/var/lib/docker/btrfs/subvolumes/4f0c", "/", "btrfs", "/dev/sda1"}: true,
		{"/", "/var", "ext4", "/dev/zram0"}:                                  true,
		{"/", "/", "fuse.fuse-overlayfs", "fuse-overlayfs"}:                  true,
	} {
		if got := m.volatility(); (got != "") != volatile {
			t.Errorf("%v: got %q", m, got)
		}
	}
}
