package kernel

import "github.com/host-ledger/host-ledger/ipam"

// Locate returns a path to each sandbox that has one in sight, so that an
// operator can find it. A pinned path is preferred to a process's.
func Locate() map[ipam.NSID]string {
	h := OpenHost()
	defer h.Close()
	paths := map[ipam.NSID]string{}
	note := func(path string) {
		if ns, err := OpenNamespace(path); err == nil {
			defer ns.Close()
			if id := h.NSID(ns); id != ipam.NoNSID && paths[id] == "" {
				paths[id] = path
			}
		}
	}
	for _, folder := range pinFolders {
		for _, name := range namesIn(folder) {
			note(folder + "/" + name)
		}
	}
	for _, name := range namesIn("/proc") {
		if '0' <= name[0] && name[0] <= '9' {
			note("/proc/" + name + "/ns/net")
		}
	}
	return paths
}
