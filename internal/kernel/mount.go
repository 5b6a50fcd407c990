package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// existingAncestor returns dir, or else the folder in which it would be created.
func existingAncestor(dir string) (string, error) {
	for {
		_, err := os.Stat(dir)
		if !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return dir, err
		}
		if _, err := os.Lstat(dir); err == nil {
			return "", fmt.Errorf("%s is a link to nothing", dir)
		}
		dir = filepath.Dir(dir)
	}
}

// CheckWritable returns why no file could be made in dir, which need not exist yet.
func CheckWritable(dir string) error {
	dir, err := existingAncestor(dir)
	if err != nil {
		return err
	}
	var st unix.Statfs_t
	if err = unix.Faccessat(unix.AT_FDCWD, dir+"/", unix.W_OK|unix.X_OK, unix.AT_EACCESS); err == nil {
		err = unix.Statfs(dir, &st)
	}
	if err == nil && (st.Blocks > 0 && st.Bfree == 0 || st.Files > 0 && st.Ffree == 0) {
		err = unix.ENOSPC
	}
	if err != nil {
		return &fs.PathError{Op: "write to", Path: dir, Err: err}
	}
	return nil
}

// Local reports whether dir is on a filesystem that only one kernel mounts at
// a time. dir need not exist yet.
func Local(dir string) bool {
	const zfs, bcachefs, ubifs, jffs2 = 0x2fc12fc1, 0xca451a4e, 0x24051905, 0x72b6
	var st unix.Statfs_t
	err := unix.Statfs(dir, &st)
	if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return Local(filepath.Dir(dir))
	}
	return err == nil && slices.Contains([]uint32{
		unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfs, bcachefs, ubifs, jffs2,
		unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
	}, uint32(st.Type))
}

// Volatility says why what is written to dir would not outlast a reboot or
// this container, or returns "" if it would. dir need not exist yet.
func Volatility(dir string) (string, error) {
	dir, err := existingAncestor(dir)
	if err != nil {
		return "", err
	}
	m, err := mountOf(dir)
	if err != nil {
		return "", fmt.Errorf("find the filesystem of %s: %w", dir, err)
	}
	return m.volatility(), nil
}

type mount struct {
	root, point, fsType, source string
}

// layerFolders are where runtimes keep writable layers that are no overlay:
// with the btrfs, vfs and native drivers.
var layerFolders = []string{"/btrfs/subvolumes/", "/vfs/dir/", "/io.containerd.snapshotter.v1."}

func (m mount) volatility() string {
	switch {
	case slices.Contains([]string{"tmpfs", "ramfs", "devtmpfs", "rootfs"}, m.fsType):
		return fmt.Sprintf("in memory (%s mounted on %s)", m.fsType, m.point)
	case strings.HasPrefix(m.source, "/dev/zram"), strings.HasPrefix(m.source, "/dev/ram"):
		return fmt.Sprintf("in memory (%s mounted on %s)", m.source, m.point)
	case slices.Contains([]string{"overlay", "aufs", "fuse.fuse-overlayfs"}, m.fsType),
		slices.ContainsFunc(layerFolders, func(f string) bool { return strings.Contains(m.root, f) }):
		return fmt.Sprintf("on a container's writable layer (%s mounted on %s)", m.fsType, m.point)
	}
	return ""
}

// mountOf asks the kernel which mount dir is on, so links and binds cannot mislead.
func mountOf(dir string) (mount, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return mount{}, err
	}
	defer unix.Close(fd)
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", fd))
	if err != nil {
		return mount{}, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return mount{}, err
	}
	_, id, _ := strings.Cut(string(info), "mnt_id:\t")
	id, _, _ = strings.Cut(id, "\n")
	for line := range strings.Lines(string(mounts)) {
		// "36 35 98:0 /root /point rw optional... - type source options"
		if before, after, _ := strings.Cut(line, " - "); strings.HasPrefix(line, id+" ") {
			if place, kind := strings.Split(before, " "), strings.Split(after, " "); len(place) > 4 && len(kind) > 1 {
				return mount{place[3], place[4], kind[0], kind[1]}, nil
			}
		}
	}
	return mountInChroot(fd)
}

// mountInChroot stands in for a mount that lies above this process's root, and so is not listed.
func mountInChroot(fd int) (mount, error) {
	var st unix.Statfs_t
	err := unix.Fstatfs(fd, &st)
	types := map[uint32]string{unix.TMPFS_MAGIC: "tmpfs", unix.RAMFS_MAGIC: "ramfs", unix.OVERLAYFS_SUPER_MAGIC: "overlay"}
	return mount{point: "/", fsType: types[uint32(st.Type)]}, err
}
