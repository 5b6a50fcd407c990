package cnicache_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/host-ledger/host-ledger/internal/cnicache"
	"github.com/host-ledger/host-ledger/ipam"
)

const (
	config = `{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"answer"}]}`
	result = `{"cniVersion":"1.0.0","ips":[{"address":"10.0.0.2/24"},{"address":"fd00::2/64"}]}`
)

var (
	owner = ipam.Owner{ContainerID: "c1", IfName: "eth0"}
	entry = cnicache.Entry{Network: "pods", Owner: owner, Netns: "/run/netns/a", Config: []byte(config), Result: []byte(result)}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runtime returns libcni with an empty cache, and a network whose plugin answers with result.
func runtime(t *testing.T) (cnicache.Cache, *libcni.CNIConfig, *libcni.NetworkConfigList) {
	t.Helper()
	bin, dir := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(bin, "answer"), []byte("#!/bin/sh\ncat >/dev/null\necho '"+result+"'\n"), 0o755))
	list, err := libcni.NetworkConfFromBytes([]byte(config))
	must(t, err)
	return cnicache.Cache(dir), libcni.NewCNIConfigWithCacheDir([]string{bin}, dir, nil), list
}

func TestReadsWhatLibcniWrites(t *testing.T) {
	cache, cni, list := runtime(t)
	if _, found := cache.Lookup("pods", owner); found {
		t.Error("found an entry in an empty cache")
	}
	_, err := cni.AddNetworkList(context.Background(), list, &libcni.RuntimeConf{
		ContainerID: "c1", IfName: "eth0", NetNS: "/run/netns/a",
		Args: [][2]string{{"K8S_POD_NAME", "web"}, {"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", "shop"}},
	})
	must(t, err)
	want := entry
	want.Pod = "shop/web"
	got, found := cache.Lookup("pods", owner)
	if !found || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(cache.Entries(), []cnicache.Entry{want}) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if addrs := fmt.Sprint(got.Addrs()); addrs != "[10.0.0.2 fd00::2]" {
		t.Errorf("its addresses are %s", addrs)
	}
}

func TestWritesWhatLibcniWrites(t *testing.T) {
	cache, cni, list := runtime(t)
	rt := &libcni.RuntimeConf{ContainerID: "c1", IfName: "eth0", NetNS: "/run/netns/a"}
	_, err := cni.AddNetworkList(context.Background(), list, rt)
	must(t, err)
	path, err := cache.Path("pods", owner)
	must(t, err)
	want, err := os.ReadFile(path)
	must(t, err)

	must(t, os.RemoveAll(string(cache)))
	must(t, cache.Restore(entry))
	if got, _ := os.ReadFile(path); string(got) != string(want) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if names, _ := os.ReadDir(cache.Results()); len(names) != 1 {
		t.Errorf("the folder holds %v", names)
	}
	if attachments, err := cni.GetCachedAttachments("c1"); err != nil || len(attachments) != 1 {
		t.Errorf("libcni finds %v, %v", attachments, err)
	}
}

func TestRestoreReplacesOnlyWhatIsTorn(t *testing.T) {
	for content, kept := range map[string]bool{
		"":                           false,
		"\x00\x00\x00":               false,
		`{"kind":"cniCacheV1","cont`: false,
		`{"kind":"cniCacheV1"}`:      false,
		`{}`:                         false,
		result:                       true,
		`{"kind":"cniCacheV2"}`:      true,
		`{"kind":"cniCacheV1","containerId":"c1","ifName":"eth0","networkName":"pods","config":"e30=","result":{}}`: true,
	} {
		cache := cnicache.Cache(t.TempDir())
		path, _ := cache.Path("pods", owner)
		must(t, os.Mkdir(cache.Results(), 0o700))
		must(t, os.WriteFile(path, []byte(content), 0o600))
		must(t, cache.Restore(entry))
		after, _ := os.ReadFile(path)
		if condition, _ := cache.Examine("pods", owner); (string(after) == content) != kept || condition != cnicache.Whole {
			t.Errorf("%q became %q", content, after)
		}
	}
}

func TestLookupOfOddEntries(t *testing.T) {
	cache := cnicache.Cache(t.TempDir())
	other := entry
	other.Network, other.Owner.ContainerID = "pods-a", "b"
	must(t, cache.Restore(other))
	must(t, os.WriteFile(cache.Results()+"/pods-torn-eth0", nil, 0o600))
	must(t, syscall.Mkfifo(cache.Results()+"/pods-pipe-eth0", 0o600))
	for id, want := range map[string]bool{"torn": true, "pipe": true, "a-b": false, "../x": false, "": false, strings.Repeat("a", 255): false} {
		if got, found := cache.Lookup("pods", ipam.Owner{ContainerID: id, IfName: "eth0"}); found != want || got.Netns != "" {
			t.Errorf("%q: got %+v, %v", id, got, found)
		}
	}
	other.Owner.IfName = "/../../escaped"
	if cache.Restore(other) == nil {
		t.Error("wrote an entry for an interface with a slash in its name")
	}
}
