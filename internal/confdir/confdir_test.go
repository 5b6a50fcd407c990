package confdir_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/host-ledger/host-ledger/internal/confdir"
)

const bridge = `{"type":"bridge","ipam":{"type":"host-ledger","subnet":"10.0.0.0/24"}}`

func read(t *testing.T, files map[string]string) (dir string, first confdir.File) {
	t.Helper()
	dir = t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(content), 0o644) != nil {
			t.Fatal("cannot write", path)
		}
	}
	found, err := confdir.Read(dir)
	if err != nil || len(found) != 1 {
		t.Fatalf("found %v, %v", found, err)
	}
	return dir, found[0]
}

func TestListsLoadAsInLibcni(t *testing.T) {
	for _, list := range []string{
		`{"name":"n","plugins":[` + bridge + `]}`,
		`{"name":"n"}`,
		`{"name":"n","plugins":[]}`,
		`{"name":"n","plugins":null}`,
		`{"name":"n","plugins":{}}`,
		`{"name":"n","plugins":[null]}`,
		`{"name":"n","plugins":[{"ipam":{}}]}`,
		`{"name":"n","plugins":[{"type":"bridge","ipam":"host-ledger"}]}`,
		`{"name":"n","loadOnlyInlinedPlugins":true}`,
		`{"name":"n","loadOnlyInlinedPlugins":"True","plugins":[` + bridge + `]}`,
		`{"name":"n","loadOnlyInlinedPlugins":false,"plugins":[` + bridge + `]}`,
		`{"name":"n","loadOnlyInlinedPlugins":"yes","plugins":[` + bridge + `]}`,
		`{"name":"n","disableCheck":1,"plugins":[` + bridge + `]}`,
		`{"name":"n","cniVersion":1.0,"plugins":[` + bridge + `]}`,
		`{"name":"n","cniVersions":"1.0.0","plugins":[` + bridge + `]}`,
		`{"name":7,"plugins":[` + bridge + `]}`,
		`{"plugins":[` + bridge + `]}`,
		`[]`, `null`, ``,
	} {
		for _, subfolder := range []map[string]string{{}, {"n/a.conf": bridge, "n/b.json": bridge}, {"n/a.conf": "{"}} {
			subfolder["n.conflist"] = list
			dir, got := read(t, subfolder)
			want, err := libcni.NetworkConfFromFile(filepath.Join(dir, "n.conflist"))
			if (err == nil) != (got.Err == nil) || err == nil && len(got.Plugins) != len(want.Plugins) {
				t.Errorf("%v: got %d plugins, %v; libcni has %v", subfolder, len(got.Plugins), got.Err, err)
			}
			if got.Err != nil && !strings.Contains(got.Err.Error(), dir) {
				t.Errorf("%v names no file", got.Err)
			}
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	_, f := read(t, map[string]string{"a.conf": "\ufeff{\r\n\t\"name\": \"n\",\r\n" + bridge[1:] + "\r\n\r\n"})
	if f.Err != nil || len(f.Plugins) != 1 || f.Plugins[0].Config.Pool.Sets[0].String() != "10.0.0.1-10.0.0.254" {
		t.Errorf("with a byte-order mark and CRLF: %+v", f)
	}
	for content, want := range map[string]string{
		`{"name":"n","type":"a","ipam":{"type":"host-ledger","dataDir":7}}`: "ipam.dataDir",
		"\xff\xfe{\x00}\x00":          "UTF-16",
		"{\n// a comment\n}":          "line 2: invalid character '/'",
		`{"name":"../x","type":"a"}`:  `invalid characters found in network name "../x"`,
		`{"name":"n","type":["a"]}`:   "type cannot be a JSON array",
		strings.Repeat(" ", 16<<20+1): "over the limit of 16 MiB",
	} {
		if _, f := read(t, map[string]string{"a.conf": content}); f.Err == nil || !strings.Contains(f.Err.Error(), want) {
			t.Errorf("got %v, want %q", f.Err, want)
		}
	}
}

func TestAPipeDoesNotBlock(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, "a.conf"), 0o600); err != nil {
		t.Fatal(err)
	}
	if files, err := confdir.Read(dir); err != nil || files[0].Err == nil || !strings.Contains(files[0].Err.Error(), "not a regular file") {
		t.Errorf("got %+v, %v", files, err)
	}
}
