package e2e

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

const (
	pauseImage  = "localhost/pause:latest"
	pluginImage = "localhost/host-ledger:latest"

	debianPlugins = "/usr/lib/cni"
)

type podman struct{ node }

func (n node) podman() podman {
	n.Helper()
	n.sh(`cd testdata && cp containers.conf storage.conf policy.json /etc/containers`)
	return podman{n}
}

func (p podman) pauseImage() string {
	p.Helper()
	p.sh(`tar -C ../bin -c pause | podman import --change 'ENTRYPOINT=["/pause"]' - "$1"`, pauseImage)
	return pauseImage
}

func (p podman) pluginImage() string {
	p.Helper()
	p.run("podman", "build", "-t", pluginImage, "-f", "../deploy/Containerfile", "../bin")
	return pluginImage
}

// createNetwork lets podman write its own config, which names host-local and Debian's other plugins.
func (p podman) createNetwork() {
	p.Helper()
	p.run("podman", "network", "create", "--subnet", "10.22.0.0/24", "--subnet", "fd00:22::/64", network)
	p.pauseImage()
}

func (p podman) start(flags ...string) (id string) {
	p.Helper()
	return p.run("podman", slices.Concat([]string{"run", "--detach", "--network", network}, flags, []string{pauseImage})...)
}

func (p podman) addressesOf(id string) []netip.Addr {
	p.Helper()
	return p.addressesIn(p.run("podman", "inspect", "--format", "{{.NetworkSettings.SandboxKey}}", id))
}

func TestPodmanLosesItsState(t *testing.T) {
	withControl(t, func(n node, ipam string) {
		if ipam == hostLedger {
			n.install("--as-host-local", "--bin-dir", debianPlugins)
		}
		p := n.podman()
		p.createNetwork()
		ids := []string{p.start(), p.start()}
		n.loseState()
		ids = append(ids, p.start(), p.start())

		n.wantPods(4, ipam)
		if ipam == hostLedger {
			n.wantLeasesOf(ids...)
			n.run("podman", "rm", "--force", "--all")
			n.wantLeasesOf()
		}
	})
}

func TestPodmanKeepsFixedAddresses(t *testing.T) {
	onNode(t, func(n node) {
		n.install()
		n.install("--as-host-local", "--bin-dir", debianPlugins)
		p := n.podman()
		p.createNetwork()
		const address = "10.22.0.50"
		fixed, free := p.start("--ip", address), p.start()

		_, err := n.try("podman", "run", "--rm", "--detach", "--network", network, "--ip", address, pauseImage)
		if err == nil || !strings.Contains(err.Error(), "requested IP address "+address+" is not available") {
			n.Errorf("a second container asked for %s: %v", address, err)
		}

		n.run("podman", "restart", fixed, free)
		n.must(same("after restart", p.addressesOf(fixed)[:1], []netip.Addr{netip.MustParseAddr(address)}))
		n.wantLeasesOf(fixed, free)

		before := slices.Concat(p.addressesOf(fixed), p.addressesOf(free))
		for range 2 {
			n.run("podman", "network", "reload", "--all")
			n.must(same("after reload", slices.Concat(p.addressesOf(fixed), p.addressesOf(free)), before))
			n.wantLeasesOf(fixed, free)
			n.loseState()
		}
	})
}

// The image stands in for a node's container: each run is that container recreated, and makes one reservation.
func TestNodeMountKeepsTheState(t *testing.T) {
	onNode(t, func(n node) {
		image := n.podman().pluginImage()
		var mount struct {
			Source, Destination string
			Options             []string
		}
		n.must(json.Unmarshal([]byte(n.read("../deploy/node-mount.json")), &mount))
		volume := "--volume=" + mount.Source + ":" + mount.Destination + ":" + strings.Join(mount.Options, ",")
		const add = `podman run --rm -i --network host --cap-add NET_ADMIN "$2" -e CNI_COMMAND=ADD -e CNI_CONTAINERID="$1" \
			-e CNI_NETNS=dummy -e CNI_IFNAME=eth0 -e CNI_PATH=/ "$0" <<<'{"cniVersion": "1.0.0", "name": "pods",
			"ipam": {"type": "host-ledger", "subnet": "10.22.0.0/24", "requirePersistent": true}}'`

		if _, err := n.try("bash", "-c", add, image, "a", "--tmpfs=/var"); err == nil || !strings.Contains(err.Error(), "requirePersistent") {
			n.Errorf("without the mount: %v", err)
		}
		for _, step := range [][2]string{{"a", "10.22.0.2/24"}, {"b", "10.22.0.3/24"}} {
			if result := n.run("bash", "-c", add, image, step[0], volume); !strings.Contains(result, step[1]) {
				n.Errorf("got %s, want %s", result, step[1])
			}
		}
	})
}
