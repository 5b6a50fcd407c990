// Package confdir reads a folder of network configs by libcni's rules, without
// libcni, whose imports every plugin call would pay for.
package confdir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/host-ledger/host-ledger/internal/netconf"
	"github.com/host-ledger/host-ledger/ipam"
)

// Default is where runtimes look for network configs unless told otherwise.
const Default = "/etc/cni/net.d"

// A File is one network's config.
type File struct {
	Path string
	Name string // of the network
	// Plugins holds the plugins whose IPAM is host-ledger or host-local.
	Plugins []Plugin
	// Slips names the keys that look misspelt, and are ignored, with their files.
	Slips []string
	// Err says why the file is of no use, and names it.
	Err error
}

// Read returns the configs in dir, in the order in which runtimes try them.
// Only a folder that cannot be listed is an error; a bad file carries its own.
func Read(dir string) ([]File, error) {
	paths, err := filesIn(dir, ".conf", ".conflist", ".json")
	files := make([]File, len(paths))
	for i, path := range paths {
		f := &files[i]
		if f.Path = path; filepath.Ext(path) == ".conflist" {
			f.Err = f.readList()
		} else {
			f.Err = f.readPlugin(path)
		}
		if f.Err != nil {
			f.Plugins = nil
		}
	}
	return files, err
}

func filesIn(dir string, extensions ...string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var paths []string
	for _, e := range entries {
		if !e.IsDir() && slices.Contains(extensions, filepath.Ext(e.Name())) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths, err
}

// A list is a .conflist. Some keys are here only to have their types checked.
type list struct {
	Name         string    `json:"name"`
	CNIVersion   string    `json:"cniVersion"`
	CNIVersions  []string  `json:"cniVersions"`
	DisableCheck looseBool `json:"disableCheck"`
	DisableGC    looseBool `json:"disableGC"`
	OnlyInlined  looseBool `json:"loadOnlyInlinedPlugins"`
	Plugins      inlined   `json:"plugins"`
}

// A looseBool may be written as a string too.
type looseBool bool

func (b *looseBool) UnmarshalJSON(data []byte) error {
	word := strings.ToLower(strings.Trim(string(data), `"`))
	if *b = word == "true"; !*b && word != "false" {
		return fmt.Errorf("%s is neither true nor false", netconf.Clip(string(data)))
	}
	return nil
}

// The inlined plugins may be absent, but not empty.
type inlined []plugin

func (i *inlined) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*[]plugin)(i))
	if err == nil && len(*i) == 0 {
		return errors.New("its list of plugins is empty")
	}
	return err
}

func (f *File) readList() (err error) {
	var l list
	if err := decodeFile(f.Path, &l); err != nil {
		return err
	}
	if err := f.setName(l.Name); err != nil {
		return err
	}
	for _, p := range l.Plugins {
		if err := f.add(f.Path, p); err != nil {
			return err
		}
	}
	more := 0
	if !l.OnlyInlined {
		more, err = f.readSubfolder()
	}
	if err == nil && len(l.Plugins)+more == 0 {
		return fmt.Errorf("%s: it has no plugins", f.Path)
	}
	return err
}

// readSubfolder adds the plugins from the folder named after the network, and counts them.
func (f *File) readSubfolder() (int, error) {
	paths, err := filesIn(filepath.Join(filepath.Dir(f.Path), f.Name), ".conf")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	for _, path := range paths {
		if err := f.readPlugin(path); err != nil {
			return 0, err
		}
	}
	return len(paths), nil
}

func (f *File) readPlugin(path string) error {
	var p plugin
	if err := decodeFile(path, &p); err != nil {
		return err
	}
	if path == f.Path {
		if err := f.setName(p.Name); err != nil {
			return err
		}
	}
	return f.add(path, p)
}

func (f *File) setName(name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%s: missing network name", f.Path)
	case !ipam.ValidName(name):
		return fmt.Errorf("%s: invalid characters found in network name %s", f.Path, netconf.Quote(name))
	}
	f.Name = name
	return nil
}

func (f *File) add(path string, p plugin) error {
	if p.Type == "" {
		return fmt.Errorf("%s: a plugin has no type", path)
	}
	for _, slip := range p.slips() {
		f.Slips = append(f.Slips, path+": "+slip)
	}
	parsed, ours := p.parse(f.Name)
	if ours && parsed.Config.Name == "" {
		return fmt.Errorf("%s: %w", path, parsed.Err) // not even its folder is known
	} else if ours {
		parsed.Path = path
		f.Plugins = append(f.Plugins, parsed)
	}
	return nil
}

func decodeFile[T any](path string, into *T) error {
	data, err := readFile(path)
	if err != nil {
		return err
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		return fmt.Errorf("%s: it is UTF-16, and must be UTF-8", path)
	}
	var (
		syntax *json.SyntaxError
		wrong  *json.UnmarshalTypeError
	)
	switch err := json.Unmarshal(data, into); {
	case errors.As(err, &syntax):
		return fmt.Errorf("%s: line %d: %w", path, 1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")), err)
	case errors.As(err, &wrong) && wrong.Field == "":
		return fmt.Errorf("%s: it holds a JSON %s, not an object", path, wrong.Value)
	case errors.As(err, &wrong):
		return fmt.Errorf("%s: %s cannot be a JSON %s", path, wrong.Field, wrong.Value)
	case err != nil:
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// readFile neither blocks on a pipe nor reads without end.
func readFile(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: it is not a regular file", path)
	}
	data, err := io.ReadAll(io.LimitReader(file, netconf.MaxConfig+1))
	if len(data) > netconf.MaxConfig {
		return nil, fmt.Errorf("%s: it is over the limit of 16 MiB", path)
	}
	return data, err
}
