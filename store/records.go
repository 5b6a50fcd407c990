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

// Records returns host-local's records, by ascending address. It passes over
// the odd entries that [Store.Survey] returns.
func (s *Store) Records() ([]ipam.Record, error) {
	records, _, err := s.Survey()
	return records, err
}

// Survey returns host-local's records, and the entries that have the name of
// one but cannot be read as one, each by ascending address.
func (s *Store) Survey() ([]ipam.Record, []OddEntry, error) {
	return s.survey(anyOwner)
}

func anyOwner(ipam.Owner) bool { return true }

// RecordsOf returns the records that name the attachment.
func (s *Store) RecordsOf(attachment ipam.Owner) ([]ipam.Record, error) {
	records, _, err := s.survey(func(o ipam.Owner) bool { return o.Covers(attachment) })
	return records, err
}

// PeekRecordsOf is RecordsOf for a caller that could not get the lock.
func PeekRecordsOf(path string, attachment ipam.Owner) ([]ipam.Record, error) {
	s, err := peek(path)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.RecordsOf(attachment)
}

// peek opens a folder for reading, without its lock.
func peek(path string) (*Store, error) {
	dir, err := openFolder(path)
	return &Store{options: Options{ReadOnly: true}, dir: dir}, err
}

func (s *Store) survey(want func(ipam.Owner) bool) (records []ipam.Record, odd []OddEntry, err error) {
	names, err := s.dir.list(".")
	if err != nil {
		return nil, nil, err
	}
	addrs := make([]netip.Addr, 0, len(names))
	for _, name := range names {
		if addr, err := netip.ParseAddr(name); err == nil && addr.WithZone("").Unmap().String() == name {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	for _, addr := range addrs {
		s.step()
		switch r, err := s.readRecord(addr, want); {
		case err == nil && r.Addr.IsValid():
			records = append(records, r)
		case isOdd(err):
			odd = append(odd, s.oddEntry(addr.String(), addr, err))
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return nil, nil, err
		}
	}
	return records, odd, nil
}

// Record returns the record of addr, if there is one. An odd entry is none.
func (s *Store) Record(addr netip.Addr) (ipam.Record, bool, error) {
	r, err := s.readRecord(addr, anyOwner)
	if isOdd(err) || errors.Is(err, fs.ErrNotExist) {
		return ipam.Record{}, false, nil
	}
	return r, err == nil, err
}

// readRecord returns the zero record if its owner is not wanted.
func (s *Store) readRecord(addr netip.Addr, want func(ipam.Owner) bool) (r ipam.Record, err error) {
	name := addr.String()
	err = s.read(name, 0, func(fd int, content []byte) error {
		owner := parseRecord(content)
		if !want(owner) {
			return nil
		}
		st, err := s.statFile(fd, name)
		if err != nil {
			return err
		}
		_, unmarked := unix.Fgetxattr(fd, reservedAttr, nil)
		r = ipam.Record{Addr: addr, Owner: owner, Written: time.Unix(st.Mtim.Unix()), Reserved: unmarked == nil}
		return nil
	})
	return r, err
}

// read passes the start of a file to use. It tries twice, so that a passing
// error of the disk does not make an odd entry of a sound one.
func (s *Store) read(name string, flags int, use func(fd int, content []byte) error) error {
	err := s.readOnce(name, flags, use)
	if isOdd(err) {
		err = s.readOnce(name, flags, use)
	}
	return err
}

func (s *Store) readOnce(name string, flags int, use func(fd int, content []byte) error) error {
	fd, err := s.dir.openFD(name, unix.O_RDONLY|flags)
	if errors.Is(err, fs.ErrNotExist) && s.dir.hasLink(name) {
		return s.dir.wrap("open", name, errDangling)
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	if s.buf == nil {
		s.buf = make([]byte, maxRecord)
	}
	n, err := unix.Pread(fd, s.buf, 0)
	if err != nil {
		return s.dir.wrap("read", name, err)
	}
	return use(fd, s.buf[:n])
}

// statFile fails unless fd is a regular file.
func (s *Store) statFile(fd int, name string) (st unix.Stat_t, err error) {
	if err = unix.Fstat(fd, &st); err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errNotFile
	}
	return st, s.dir.wrap("stat", name, err)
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
	switch {
	case err == nil, isOdd(err):
		return true, nil
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	}
	return false, err
}

// WriteRecords writes a record for each of the lease's addresses. Those of a
// lease that is Reserved are marked and synced, because no stamp stands behind
// them. An odd entry is left as it is: it keeps host-local off its address too.
//
// A record gets the time of its lease. After a slow commit it would
// otherwise look like one that host-local has written since, and outlast the lease.
func (s *Store) WriteRecords(l ipam.Lease) error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	for _, addr := range l.Addrs {
		s.step()
		if err := s.overwrite(addr.String(), formatRecord(l.Owner), l.Reserved); err != nil {
			return err
		}
		s.dir.date(addr.String(), l.Since)
	}
	if l.Reserved {
		return s.SyncRecords()
	}
	return nil
}

// overwrite replaces a file's content in place. Truncating to nothing first
// would need a new block, and would make ext4 flush the file on close.
func (s *Store) overwrite(name string, content []byte, reserved bool) error {
	fd, err := s.dir.openFD(name, unix.O_WRONLY|unix.O_CREAT|unix.O_NOFOLLOW)
	if err != nil {
		if refusesWrites(err) && s.dir.has(name) {
			return nil
		}
		return err
	}
	defer unix.Close(fd)
	st, err := s.statFile(fd, name)
	if errors.Is(err, errNotFile) {
		return nil
	} else if err != nil {
		return err
	}
	if reserved {
		_ = unix.Fsetxattr(fd, reservedAttr, []byte{'1'}, 0) // not every filesystem has attributes
	}
	n, err := unix.Pwrite(fd, content, 0)
	if err == nil && n < len(content) {
		err = io.ErrShortWrite
	}
	if err == nil && st.Size > int64(n) {
		err = unix.Ftruncate(fd, int64(n))
	}
	if err != nil || !reserved {
		return s.dir.wrap("write", name, err)
	}
	return s.dir.wrap("sync", name, unix.Fsync(fd))
}

// DeleteRecords removes the records of the addresses, and syncs nothing. An
// entry that cannot be removed stays, and [Store.Occupied] goes on reporting it.
func (s *Store) DeleteRecords(addrs ...netip.Addr) error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	for _, addr := range addrs {
		s.step()
		if err := s.dir.remove(addr.String()); err != nil && !refusesRemoval(err) {
			return err
		}
	}
	return nil
}

// SyncRecords makes the removal of records durable, whichever call removed them.
func (s *Store) SyncRecords() error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	return s.dir.sync(".")
}

// RemoveRecords removes the records of the leases' addresses, durably. It syncs
// even for a lease with no address left: a call that was killed may have removed them.
func (s *Store) RemoveRecords(leases ...ipam.Lease) error {
	for _, l := range leases {
		if err := s.DeleteRecords(l.Addrs...); err != nil {
			return err
		}
	}
	if len(leases) == 0 {
		return nil
	}
	return s.SyncRecords()
}

// Cursors returns where round-robin stopped in each of n range sets. A file
// that is missing, garbled or odd gives the zero address.
func (s *Store) Cursors(n int) ([]netip.Addr, error) {
	cursors := make([]netip.Addr, max(0, n))
	for set := range cursors {
		var err error
		if cursors[set], err = s.readCursor(cursorName(set)); err != nil && !isOdd(err) && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return cursors, nil
}

func cursorName(set int) string { return cursorPrefix + strconv.Itoa(set) }

// readCursor follows no link, since WriteCursor does not.
func (s *Store) readCursor(name string) (cursor netip.Addr, err error) {
	err = s.read(name, unix.O_NOFOLLOW, func(_ int, content []byte) error {
		cursor, _ = netip.ParseAddr(parseRecord(content).ContainerID)
		return nil
	})
	return cursor, err
}

// WriteCursor notes where round-robin stopped in a range set. An odd entry is
// left as it is.
func (s *Store) WriteCursor(set int, addr netip.Addr) error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	return s.overwrite(cursorName(set), []byte(addr.String()), false)
}
