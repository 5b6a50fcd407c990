package store

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

var oddKinds = map[string]func(path string) error{
	"a link to itself":  func(path string) error { return os.Symlink(filepath.Base(path), path) },
	"a link to nothing": func(path string) error { return os.Symlink("no/such/file", path) },
	"a folder":          func(path string) error { return os.MkdirAll(path+"/inner", 0o700) },
	"a FIFO":            func(path string) error { return unix.Mkfifo(path, 0o600) },
	"a socket":          func(path string) error { return unix.Mknod(path, unix.S_IFSOCK|0o600, 0) },
	"a plain file":      func(path string) error { return os.WriteFile(path, []byte("notes"), 0o600) },
}

func TestOddEntryCostsAtMostItsAddress(t *testing.T) {
	blocked, other := leaseNumber(1), leaseNumber(2)
	record := blocked.Addrs[0].String()
	for name, sound := range map[string]string{
		record:        "a plain file",
		cursorName(0): "a plain file",
		lockFile:      "a plain file",
		ledgerFolder:  "a folder",
	} {
		for kind, put := range oddKinds {
			if kind == sound {
				continue
			}
			t.Run(name+" is "+kind, func(t *testing.T) {
				dir := t.TempDir()
				check(t, put(filepath.Join(dir, name)))
				wantListed(t, dir, name)
				check(t, CheckFormat(dir))
				s := openStore(t, dir)
				wantUsable(t, s, blocked, other)
				wantListed(t, dir, name)
				if name != record {
					return
				}
				_, odd, err := s.Survey()
				if check(t, err); len(odd) != 1 || odd[0].Addr != blocked.Addrs[0] {
					t.Errorf("the survey found %v", odd)
				}
				if occupied, err := s.Occupied(blocked.Addrs[0]); !occupied {
					t.Errorf("the address is not occupied: %v", err)
				}
			})
		}
	}
}

func wantListed(t *testing.T, dir, name string) {
	t.Helper()
	odd, err := OddEntries(dir)
	if check(t, err); len(odd) != 1 || !strings.HasPrefix(odd[0].Path, filepath.Join(dir, name)) {
		t.Errorf("the odd entries are %v, want %s", odd, name)
	}
}

// wantUsable does to a new store all that the calls do.
func wantUsable(t *testing.T, s *Store, blocked, other ipam.Lease) {
	t.Helper()
	missing := try(s, allocate(other))
	if !errors.Is(missing, ErrNoLedger) {
		t.Fatal(missing)
	}
	check(t, s.Create(missing))
	transact(t, s, allocate(other))
	check(t, errors.Join(s.WriteRecords(blocked), s.WriteRecords(other), s.WriteCursor(0, other.Addrs[0])))
	_, err := s.Cursors(1)
	check(t, err)
	_, _, err = s.Record(blocked.Addrs[0])
	check(t, err)
	records, err := s.RecordsOf(other.Owner)
	if check(t, err); len(records) != len(other.Addrs) {
		t.Errorf("the records of another are %v", records)
	}
	check(t, s.RemoveRecords(other))
	if _, err := OpenWith(s.dir.name, Options{}); !errors.As(err, new(*LockError)) {
		t.Errorf("a second opener got %v, want a timeout", err)
	}
}

func TestOddLedgerIsReplaced(t *testing.T) {
	for _, name := range []string{ledgerFile, draftFile} {
		for kind, put := range oddKinds {
			t.Run(name+" is "+kind, func(t *testing.T) {
				s := openStore(t, t.TempDir())
				check(t, os.Mkdir(s.dir.path(ledgerFolder), 0o700))
				check(t, put(s.dir.path(name)))
				check(t, CheckFormat(s.dir.name))
				check(t, s.Create(try(s, func(*Tx) {})))
				transact(t, s, allocate(leaseNumber(1)))
			})
		}
	}
}

func TestEntryThatCannotBeRemovedStays(t *testing.T) {
	s, stuck, other := newStore(t), netip.MustParseAddr("10.9.9.9"), leaseNumber(1)
	check(t, os.Mkdir(s.dir.path(stuck.String()), 0o700))
	check(t, s.WriteRecords(other))
	check(t, s.DeleteRecords(append([]netip.Addr{stuck}, other.Addrs...)...))
	if records, odd, err := s.Survey(); err != nil || len(records) != 0 || len(odd) != 1 {
		t.Errorf("left are the records %v and the odd entries %v: %v", records, odd, err)
	}
}
