package kernel

import "golang.org/x/sys/unix"

// EndsWithSandboxes reports whether dir is on the tmpfs at /run. Runtimes keep
// their own state there, and the mounts that hold the pods' network namespaces,
// so dir is lost only when the pods are. dir need not exist yet.
func EndsWithSandboxes(dir string) bool {
	const run = "/run"
	dir, err := existingAncestor(dir)
	if err != nil {
		return false
	}
	var (
		here, there unix.Stat_t
		fs          unix.Statfs_t
	)
	if unix.Stat(dir, &here) != nil || unix.Stat(run, &there) != nil || unix.Statfs(run, &fs) != nil {
		return false
	}
	return here.Dev == there.Dev && fs.Type == unix.TMPFS_MAGIC
}

// Release returns the kernel's release, as uname -r prints it.
func Release() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}
