package kernel

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

// pinFolders returns where runtimes pin their sandboxes' namespaces.
func pinFolders() []string {
	if target, _ := filepath.EvalSymlinks("/var/run"); target == "/run" {
		return []string{"/run/netns", "/run/docker/netns"}
	}
	return []string{"/run/netns", "/var/run/netns", "/run/docker/netns"}
}

// search finds namespaces by path, and reports whether the pinned ones are in
// sight. It is for sandboxes that nothing gave an id, such as a macvlan pod that
// host-local served, and for a path by which to stamp one.
func (h *Host) search() (paths map[ipam.NSID]string, seesPins bool) {
	paths = map[ipam.NSID]string{}
	h.eachByPath(func(ns *Namespace, pinned bool) {
		if pinned || h.isNeighbour(ns) {
			id, _ := h.Identify(ns) // NoNSID on failure
			paths[id], seesPins = ns.Path, seesPins || pinned
		}
	})
	delete(paths, ipam.NoNSID)
	return paths, seesPins || slices.ContainsFunc(pinFolders(), isEmptyFolder)
}

func isEmptyFolder(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}

// Locate returns a path to each sandbox that has one in sight, so that an
// operator can find it.
func Locate() map[ipam.NSID]string {
	h := OpenHost()
	defer h.Close()
	paths := map[ipam.NSID]string{}
	h.eachByPath(func(ns *Namespace, _ bool) { paths[h.NSID(ns)] = ns.Path })
	delete(paths, ipam.NoNSID)
	return paths
}

// eachByPath visits every namespace in sight but the host's, once: the pinned
// ones first, then those of processes.
func (h *Host) eachByPath(visit func(ns *Namespace, pinned bool)) {
	seen := map[uint64]bool{}
	try := func(path string, pinned bool) {
		var st unix.Stat_t
		if unix.Stat(path, &st) != nil || seen[st.Ino] {
			return
		}
		if ns, err := h.OpenNamespace(path); err == nil {
			defer ns.Close()
			seen[ns.Inode] = true
			if !h.Is(ns) {
				visit(ns, pinned)
			}
		}
	}
	for _, folder := range pinFolders() {
		for _, name := range namesIn(folder) {
			try(folder+"/"+name, true)
		}
	}
	for _, name := range namesIn("/proc") {
		if '0' <= name[0] && name[0] <= '9' {
			try("/proc/"+name+"/ns/net", false)
		}
	}
}

func namesIn(folder string) []string {
	f, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(-1)
	return names
}

// isNeighbour reports whether ns has an id or a link that leads to the host.
// The pods of a cluster nested in a pod have neither, and must not eat the pool.
func (h *Host) isNeighbour(ns *Namespace) bool {
	if h.NSID(ns) != ipam.NoNSID {
		return true
	}
	c, err := ns.inside()
	if err != nil || h.self == nil {
		return false
	}
	peers, _ := c.peers() // listing them gives each an id there
	host, _ := c.nsid(h.self.fd)
	return slices.Contains(peers, host)
}

// follow notes in the view where a lease's path leads, if to a sandbox. It
// returns that sandbox's id, and gives it one if identify is set.
func (h *Host) follow(v *ipam.View, path string, identify bool) ipam.NSID {
	ns, err := h.OpenNamespace(path)
	if os.IsPermission(err) {
		v.Paths[path] = ipam.NoNSID
	}
	if err != nil {
		return ipam.NoNSID
	}
	defer ns.Close()
	if h.Is(ns) {
		return ipam.NoNSID
	}
	if identify {
		_, _ = h.Identify(ns) // it stays without one on failure
	}
	v.Paths[path], v.Cookies[path] = h.NSID(ns), ns.Cookie()
	return v.Paths[path]
}
