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

// search finds namespaces by path and returns their ids. It is for sandboxes
// that nothing gave one, such as a macvlan pod that host-local served. Whatever
// cannot be opened is passed over: a search by path never proves an absence.
func (h *Host) search() (ids []ipam.NSID) {
	h.eachByPath(func(ns *Namespace, pinned bool) {
		if pinned || h.isNeighbour(ns) {
			id, _ := h.Identify(ns) // NoNSID on failure
			ids = append(ids, id)
		}
	})
	return ids
}

// Locate returns a path to each sandbox that has one in sight, so that an
// operator can find it.
func Locate() map[ipam.NSID]string {
	h := OpenHost()
	defer h.Close()
	paths := map[ipam.NSID]string{}
	h.eachByPath(func(ns *Namespace, _ bool) { paths[h.NSID(ns)] = ns.path })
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
	peers, _ := c.peers(ipam.NoNSID) // listing them gives each an id there
	host, _ := c.nsid(h.self.fd)
	return slices.Contains(peers, host)
}

// identifyPath reports whether path leads to a sandbox, and gives its id if it can.
func (h *Host) identifyPath(path string) (ipam.NSID, bool) {
	if path == "" {
		return ipam.NoNSID, false
	}
	ns, err := h.OpenNamespace(path)
	if err != nil {
		return ipam.NoNSID, os.IsPermission(err)
	}
	defer ns.Close()
	if h.Is(ns) {
		return ipam.NoNSID, false
	}
	id, _ := h.Identify(ns) // NoNSID on failure
	return id, true
}
