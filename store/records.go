package store

import (
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

const (
	cursorPrefix = "last_reserved_ip."
	maxRecord    = 1024 // bytes of a file that are looked at

	// reservedAttr marks a plain reservation's record, so that a ledger rebuilt
	// from the records does not take it for a dead sandbox's.
	reservedAttr = "user.host-ledger.reserved"
)

// Records returns host-local's records, by ascending address.
func (s *Store) Records() ([]ipam.Record, error) {
	return s.records(func(ipam.Owner) bool { return true })
}

// RecordsOf returns the records that name the attachment.
func (s *Store) RecordsOf(attachment ipam.Owner) ([]ipam.Record, error) {
	return s.records(func(o ipam.Owner) bool { return o.Covers(attachment) })
}

// PeekRecordsOf is RecordsOf for a caller that could not get the lock.
func PeekRecordsOf(path string, attachment ipam.Owner) ([]ipam.Record, error) {
	dir, err := openFolder(path)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	return (&Store{dir: dir}).RecordsOf(attachment)
}

func (s *Store) records(want func(ipam.Owner) bool) ([]ipam.Record, error) {
	names, err := s.dir.list(".")
	if err != nil {
		return nil, err
	}
	var records []ipam.Record
	for _, name := range names {
		addr, err := netip.ParseAddr(name)
		if err != nil || addr.WithZone("").Unmap().String() != name {
			continue
		}
		if r, ok, err := s.record(addr, want); err != nil {
			return nil, err
		} else if ok {
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b ipam.Record) int { return a.Addr.Compare(b.Addr) })
	return records, nil
}

// Record returns the record of addr, if there is one.
func (s *Store) Record(addr netip.Addr) (ipam.Record, bool, error) {
	return s.record(addr, func(ipam.Owner) bool { return true })
}

func (s *Store) record(addr netip.Addr, want func(ipam.Owner) bool) (r ipam.Record, ok bool, err error) {
	name := addr.String()
	err = s.read(name, func(fd int, content []byte) error {
		var st unix.Stat_t
		if r.Owner = parseRecord(content); !want(r.Owner) {
			return nil
		}
		if err := unix.Fstat(fd, &st); err != nil {
			return s.dir.wrap("stat", name, err)
		}
		_, unmarked := unix.Fgetxattr(fd, reservedAttr, nil)
		r.Addr, r.Written, r.Reserved = addr, time.Unix(st.Mtim.Unix()), unmarked == nil
		ok = st.Mode&unix.S_IFMT == unix.S_IFREG
		return nil
	})
	return r, ok, err
}

// read passes the start of a file to use, unless there is no such file.
func (s *Store) read(name string, use func(fd int, content []byte) error) error {
	fd, err := s.dir.openFD(name, unix.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	if s.buf == nil {
		s.buf = make([]byte, maxRecord)
	}
	n, err := unix.Pread(fd, s.buf, 0)
	if errors.Is(err, unix.EISDIR) || errors.Is(err, unix.ESPIPE) {
		return nil
	} else if err != nil {
		return s.dir.wrap("read", name, err)
	}
	return use(fd, s.buf[:n])
}

// parseRecord reads "ID\r\nIFNAME", or an ID alone. Any other text is an owner
// too, since people reserve addresses by writing such files. Only what a power
// cut leaves, nothing or zeros, names nobody.
func parseRecord(content []byte) ipam.Owner {
	const blank = "\x00 \t\r\n\ufeff"
	text := strings.Trim(string(content), blank)
	id, ifName := text, ""
	if i := strings.IndexAny(text, "\r\n"); i >= 0 {
		id, ifName = strings.Trim(text[:i], blank), strings.Trim(text[i:], blank)
	}
	return ipam.Owner{ContainerID: id, IfName: ifName}
}

func formatRecord(o ipam.Owner) []byte {
	if o.IfName == "" {
		return []byte(o.ContainerID)
	}
	return []byte(o.ContainerID + "\r\n" + o.IfName)
}

// Occupied reports whether anything in the folder has the name of addr's record.
func (s *Store) Occupied(addr netip.Addr) (bool, error) {
	_, err := s.dir.stat(addr.String(), unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// WriteRecords writes a record for each of the lease's addresses. A
// reservation's are synced, because no stamp stands behind them.
func (s *Store) WriteRecords(l ipam.Lease) error {
	for _, addr := range l.Addrs {
		if err := s.writeRecord(addr.String(), l); err != nil {
			return err
		}
	}
	if l.Reserved {
		return s.dir.sync(".")
	}
	return nil
}

func (s *Store) writeRecord(name string, l ipam.Lease) error {
	fd, err := s.dir.openFD(name, unix.O_WRONLY|unix.O_CREAT|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if l.Reserved {
		_ = unix.Fsetxattr(fd, reservedAttr, []byte{'1'}, 0) // not every filesystem has attributes
	}
	if err := overwrite(fd, formatRecord(l.Owner)); err != nil || !l.Reserved {
		return s.dir.wrap("write", name, err)
	}
	return s.dir.wrap("sync", name, unix.Fsync(fd))
}

// overwrite replaces a file's content in place. Truncating to nothing first
// would need a new block, and would make ext4 flush the file on close.
func overwrite(fd int, content []byte) error {
	if n, err := unix.Pwrite(fd, content, 0); err != nil {
		return err
	} else if n < len(content) {
		return io.ErrShortWrite
	}
	if size, err := unix.Seek(fd, 0, io.SeekEnd); err != nil || size == int64(len(content)) {
		return err
	}
	return unix.Ftruncate(fd, int64(len(content)))
}

// RemoveRecords removes the records of the leases' addresses. If a power cut
// brought one back, the verdicts would clear only a runtime's or an empty one.
// For any other lease it syncs, even with no address left: a call that was
// killed may have removed them.
func (s *Store) RemoveRecords(leases ...ipam.Lease) error {
	durable := false
	for _, l := range leases {
		for _, addr := range l.Addrs {
			if err := s.dir.remove(addr.String()); err != nil {
				return err
			}
		}
		durable = durable || l.Reserved || l.Owner.Known() && !l.Owner.OfRuntime()
	}
	if durable {
		return s.dir.sync(".")
	}
	return nil
}

// Cursors returns where round-robin stopped in each of n range sets. A file
// that is missing or garbled gives the zero address.
func (s *Store) Cursors(n int) ([]netip.Addr, error) {
	cursors := make([]netip.Addr, n)
	for i := range cursors {
		err := s.read(cursorPrefix+strconv.Itoa(i), func(_ int, content []byte) error {
			cursors[i], _ = netip.ParseAddr(parseRecord(content).ContainerID)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return cursors, nil
}

// WriteCursor notes where round-robin stopped in a range set.
func (s *Store) WriteCursor(set int, addr netip.Addr) error {
	name := cursorPrefix + strconv.Itoa(set)
	fd, err := s.dir.openFD(name, unix.O_WRONLY|unix.O_CREAT|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return s.dir.wrap("write", name, overwrite(fd, []byte(addr.String())))
}
