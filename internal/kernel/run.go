package kernel

import "golang.org/x/sys/unix"

// EndsWithSandboxes reports whether dir is on the tmpfs that holds the pods'
// network namespaces, which runtimes mount under /run/netns. It is then lost
// only when the pods are. dir need not exist yet.
func EndsWithSandboxes(dir string) bool {
	own, inMemory := tmpfsOf(dir)
	theirs, _ := tmpfsOf("/run/netns")
	return inMemory && own == theirs
}

// tmpfsOf returns the device number of the tmpfs that dir is on, or would be made on.
func tmpfsOf(dir string) (device uint64, found bool) {
	var (
		st unix.Stat_t
		fs unix.Statfs_t
	)
	dir, err := existingAncestor(dir)
	if err != nil || unix.Stat(dir, &st) != nil || unix.Statfs(dir, &fs) != nil {
		return 0, false
	}
	return st.Dev, fs.Type == unix.TMPFS_MAGIC
}

// Release returns the kernel's release, as uname -r prints it.
func Release() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}
