package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// A folder is an open directory. Working through its descriptor keeps a call
// inside the directory whose lock it holds, even if another takes its path.
type folder struct {
	name string
	fd   int
}

// noFolder is one that is not open. Every use of it fails.
var noFolder = folder{fd: -1}

func openFolder(path string) (folder, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return noFolder, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return folder{path, fd}, nil
}

func (d *folder) close() {
	if d.isOpen() {
		_ = unix.Close(d.fd)
		d.fd = noFolder.fd
	}
}

func (d folder) isOpen() bool { return d.name != "" && d.fd != noFolder.fd }

func (d folder) path(name string) string {
	return filepath.Join(d.name, name)
}

func (d folder) wrap(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: d.path(name), Err: err}
}

// date sets a file's modification time, where that is allowed.
func (d folder) date(name string, when time.Time) {
	if stamp, err := unix.TimeToTimespec(when); err == nil && !when.IsZero() {
		_ = unix.UtimesNanoAt(d.fd, name, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
	}
}

// openFD never blocks, whatever has been put in a file's place.
func (d folder) openFD(name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(d.fd, name, flags|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0o600)
		if !errors.Is(err, unix.EINTR) {
			return fd, d.wrap("open", name, err)
		}
	}
}

func (d folder) open(name string, flags int) (*os.File, error) {
	fd, err := d.openFD(name, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), d.path(name)), nil
}

func (d folder) stat(name string, flags int) (unix.Stat_t, error) {
	var st unix.Stat_t
	err := unix.Fstatat(d.fd, name, &st, flags)
	return st, d.wrap("stat", name, err)
}

func (d folder) has(name string) bool {
	_, err := d.stat(name, unix.AT_SYMLINK_NOFOLLOW)
	return err == nil
}

func (d folder) hasLink(name string) bool {
	st, err := d.stat(name, unix.AT_SYMLINK_NOFOLLOW)
	return err == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK
}

// remove succeeds if there is no such file.
func (d folder) remove(name string) error {
	if err := unix.Unlinkat(d.fd, name, 0); !errors.Is(err, unix.ENOENT) {
		return d.wrap("remove", name, err)
	}
	return nil
}

func (d folder) rename(from, to string) error {
	return d.wrap("rename", from, unix.Renameat(d.fd, from, d.fd, to))
}

func (d folder) list(name string) ([]string, error) {
	f, err := d.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

func (d folder) sync(name string) error {
	f, err := d.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer f.Close()
	// Some filesystems have no way to sync a directory, and say so.
	if err := f.Sync(); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// syncAncestors makes the path to the folder durable. An ancestor that this
// process cannot open or sync is not one that a call has just created.
func (d folder) syncAncestors() {
	here, err := d.stat(".", 0)
	for up := ".."; err == nil; up += "/.." {
		var parent unix.Stat_t
		if parent, err = d.stat(up, 0); err != nil || parent.Dev != here.Dev || parent.Ino == here.Ino {
			return
		}
		here, err = parent, d.sync(up)
	}
}
