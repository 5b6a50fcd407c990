package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// find returns the first group of pattern in a file.
func (n node) find(path, pattern string) string {
	n.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(n.read(path))
	if match == nil {
		n.Fatalf("%s has nothing like %s", path, pattern)
	}
	return match[1]
}

// wantCollector checks that a command, run with only env set, reclaims a leak, and is silent when there is none.
func (n node) wantCollector(command string, env ...string) {
	n.Helper()
	collect := func() string {
		return n.sh(`cd / && env -i "${@:2}" /bin/sh -c "$1" 2>&1`, append([]string{command}, env...)...)
	}
	n.configure(hostLedger, "1.1.0")
	if said := collect(); said != "" {
		n.Errorf("before the first pod it said %q", said)
	}
	n.addPod(network, "living")
	leaked := n.leak()
	n.eventually(func() error { collect(); return n.reclaimed(leaked) })
	n.wantLeasesOf(n.leases()[0].ContainerID)
	if said := collect(); said != "" {
		n.Errorf("with nothing to do it said %q", said)
	}
}

func TestCronEntry(t *testing.T) {
	onNode(t, func(n node) {
		n.install()
		const entry = "../deploy/host-ledger.cron"
		n.wantCollector(n.find(entry, `(?m)^(?:[*/\d]+ ){5}root (.+)\n`), n.find(entry, `(?m)^(PATH=.+)`), "HOME=/root", "LOGNAME=root")
	})
}

func TestSystemdUnits(t *testing.T) {
	onNode(t, func(n node) {
		n.install()
		// A misspelt key is only a warning, so any output counts.
		if said := n.sh(`systemd-analyze verify --recursive-errors=no ../deploy/host-ledger-gc.{service,timer} 2>&1`); said != "" {
			n.Error(said)
		}
		n.wantCollector(n.find("../deploy/host-ledger-gc.service", `(?m)^ExecStart=(.+)`), "PATH=/usr/local/bin:/usr/bin")
	})
}

func TestCnitoolAsTheManualShowsIt(t *testing.T) {
	onNode(t, func(n node) {
		n.install()
		said := n.sh(n.find("../docs/install.md", "(?s)## Try it with cnitool\n.*?```sh\n(.*?)```"))
		if !strings.Contains(said, `"10.99.0.2/24"`) || !strings.Contains(said, "alive") {
			n.Errorf("the pod's address and its lease are missing from:\n%s", said)
		}
		n.wantLeasesOf()
	})
}

func (n node) wantFirstAddress(network, want string) {
	n.Helper()
	n.must(same(network, n.addressesIn(n.addPod(network, network)), []netip.Addr{netip.MustParseAddr(want)}))
}

func TestPTPAndMultusExamples(t *testing.T) {
	onNode(t, func(n node) {
		n.install()
		n.run("cp", "../deploy/examples/ptp.conflist", confDir)
		n.wantFirstAddress("routed", "10.23.0.10")

		var definition struct{ Spec struct{ Config string } }
		n.must(yaml.Unmarshal([]byte(n.read("../deploy/examples/multus.yaml")), &definition))
		n.write(confDir+"/storage.conf", definition.Spec.Config)
		n.sh(`ip link add eth1 up type veth peer name switch && ip link set switch up`)
		n.wantFirstAddress("storage", "192.0.2.64")
	})
}

// CI does not have flannel's plugin. This is the bridge config that it derives from the example and subnet.env.
func TestConfigThatFlannelDelegates(t *testing.T) {
	withControl(t, func(n node, ipam string) {
		var example struct {
			CNIVersion, Name string
			Plugins          []struct{ IPAM struct{ Type string } }
		}
		n.must(json.Unmarshal([]byte(strings.ReplaceAll(n.read("../deploy/examples/flannel.conflist"), hostLedger, ipam)), &example))
		n.write(confDir+"/delegate.conf", fmt.Sprintf(`{"cniVersion": %q, "name": %q, "type": "bridge", "mtu": 1450,
			"hairpinMode": true, "ipMasq": false, "isDefaultGateway": true, "isGateway": true, "ipam": {"type": %q,
			"ranges": [[{"subnet": "10.244.1.0/24"}], [{"subnet": "fd00:244:0:1::/64"}]],
			"routes": [{"dst": "10.244.0.0/16"}, {"dst": "fd00:244::/48"}]}}`, example.CNIVersion, example.Name, example.Plugins[0].IPAM.Type))
		n.addPod(example.Name, "a")
		n.loseState()
		n.addPod(example.Name, "b")
		n.wantPods(2, ipam)
	})
}

func TestRecoverLetsHostLocalTakeOverAfterALoss(t *testing.T) {
	onNode(t, func(n node) {
		n.install()
		n.configure(hostLedger, "1.1.0")
		n.addPod(network, "a")
		n.loseState()
		n.run(hostLedger, "recover")
		n.configure(hostLocal, "1.1.0")
		n.addPod(network, "b")
		n.wantPods(2, hostLedger)
	})
}
