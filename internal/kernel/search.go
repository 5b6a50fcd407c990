package kernel

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

// pinFolders are where runtimes pin their sandboxes' namespaces.
var pinFolders = []string{"/run/netns", "/var/run/netns", "/run/docker/netns"}

// search finds namespaces by path and returns their ids. It is for sandboxes
// that nothing gave one, such as a macvlan pod that host-local served. Whatever
// cannot be opened is passed over: a search by path never proves an absence.
func (h *Host) search() (ids []ipam.NSID) {
	seen := map[uint64]bool{}
	visit := func(path string, counts func(*Namespace) bool) {
		var st unix.Stat_t
		if unix.Stat(path, &st) != nil || seen[st.Ino] {
			return
		}
		ns, err := h.OpenNamespace(path)
		if err != nil {
			return
		}
		defer ns.Close()
		if seen[ns.Inode] = true; !h.Is(ns) && counts(ns) {
			id, _ := h.Identify(ns) // NoNSID on failure
			ids = append(ids, id)
		}
	}
	for _, folder := range pinFolders {
		for _, name := range namesIn(folder) {
			visit(folder+"/"+name, func(*Namespace) bool { return true })
		}
	}
	for _, name := range namesIn("/proc") {
		if '0' <= name[0] && name[0] <= '9' {
			visit("/proc/"+name+"/ns/net", h.isNeighbour)
		}
	}
	return ids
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
