package store

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// An OddEntry has a name that the store uses, but cannot be used as what the
// name says. The store works around it, and never removes it.
type OddEntry struct {
	Path    string
	Addr    netip.Addr // the address that it is named after and blocks, if any
	Problem string     // in words, such as "it is a folder"
	Err     error      // from reading it, if that failed
}

var (
	errNotFile  = errors.New("not a regular file")
	errDangling = errors.New("a link that leads nowhere")
)

// isOdd reports whether a read failed because of the entry itself, and not
// because it is missing or because this process cannot open any file just now.
func isOdd(err error) bool {
	return err != nil && !isAny(err, unix.ENOENT, unix.EBADF, unix.EMFILE, unix.ENFILE, unix.ENOMEM)
}

// refusesWrites reports whether opening for writing failed because of what the entry is.
func refusesWrites(err error) bool {
	return isAny(err, unix.ELOOP, unix.EISDIR, unix.ENXIO, unix.EACCES, unix.EPERM, unix.EUCLEAN)
}

// refusesRemoval reports whether an entry is a folder, immutable, a mount point or corrupt.
func refusesRemoval(err error) bool {
	return isAny(err, unix.EISDIR, unix.EPERM, unix.EBUSY, unix.EUCLEAN)
}

func isAny(err error, causes ...unix.Errno) bool {
	var errno unix.Errno
	return errors.As(err, &errno) && slices.Contains(causes, errno)
}

// oddEntry describes an entry that could not be read.
func (s *Store) oddEntry(name string, addr netip.Addr, err error) OddEntry {
	failure := err
	if pathErr := (*fs.PathError)(nil); errors.As(failure, &pathErr) {
		failure = pathErr.Err
	}
	problem := "it cannot be read: " + failure.Error()
	if st, err := s.dir.stat(name, unix.AT_SYMLINK_NOFOLLOW); err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		problem = "it is " + kindOf(st)
	}
	return OddEntry{s.dir.path(name), addr, problem, err}
}

func kindOf(st unix.Stat_t) string {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return "a plain file"
	case unix.S_IFDIR:
		return "a folder"
	case unix.S_IFLNK:
		return "a symbolic link"
	case unix.S_IFIFO:
		return "a FIFO"
	case unix.S_IFSOCK:
		return "a socket"
	}
	return "a device"
}

// OddEntries returns all the odd entries of the network in dir, by path. It
// takes no lock and changes nothing. A network with no folder has none.
func OddEntries(dir string) ([]OddEntry, error) {
	s, err := peek(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer s.Close()
	records, odd, err := s.Survey()
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		if problem := s.pinned(r.Addr.String()); problem != "" {
			odd = append(odd, OddEntry{Path: s.dir.path(r.Addr.String()), Addr: r.Addr, Problem: problem})
		}
	}
	names, err := s.dir.list(".")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if problem := s.problemWith(name); problem != "" {
			odd = append(odd, OddEntry{Path: s.dir.path(name), Problem: problem})
		}
	}
	slices.SortFunc(odd, func(a, b OddEntry) int { return strings.Compare(a.Path, b.Path) })
	return odd, nil
}

// problemWith says what is odd about an entry that is not a record, if anything.
func (s *Store) problemWith(name string) string {
	switch {
	case strings.HasPrefix(name, cursorPrefix):
		if _, err := s.readCursor(name); isOdd(err) {
			return s.oddEntry(name, netip.Addr{}, err).Problem
		}
		return s.pinned(name)
	case name == lockFile:
		if st, err := s.dir.stat(name, 0); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			return s.oddEntry(name, netip.Addr{}, errNotFile).Problem
		}
	case name == ledgerFolder:
		if _, err := s.dir.stat(name+"/.", 0); leadsNowhere(err) {
			return "it is not a folder, so the next ADD will rename it to " + displacedFile
		}
	case name == displacedFile:
		return "it had the name of the ledger's folder, and was renamed"
	}
	return ""
}

// pinned says why a file that can be read cannot be changed, where the kernel tells.
func (s *Store) pinned(name string) string {
	var st unix.Statx_t
	switch {
	case unix.Statx(s.dir.fd, name, unix.AT_SYMLINK_NOFOLLOW, 0, &st) != nil:
	case st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0:
		return "it cannot be removed or rewritten: see lsattr"
	case st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
		return "it cannot be removed: it is a mount point"
	}
	return ""
}
