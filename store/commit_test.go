package store

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

func allocate(l ipam.Lease) func(*Tx) {
	return func(tx *Tx) { tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: l}) }
}

func release(l ipam.Lease) func(*Tx) {
	return func(tx *Tx) { tx.Apply(ipam.Change{Action: ipam.Release, Lease: l, Cause: ipam.Deleted}) }
}

func try(s *Store, fn func(*Tx)) error {
	return s.Transact(func(tx *Tx) error {
		fn(tx)
		return nil
	})
}

// contents returns all that is under dir: each entry's time, and a file's bytes.
func contents(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		check(t, err)
		if found[path] = info.ModTime().String(); info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			found[path] += string(content)
			return err
		}
		return nil
	}))
	return found
}

func writers(s *Store) map[string]func() error {
	held, other := leaseNumber(1), leaseNumber(2)
	return map[string]func() error{
		"Create":        func() error { return s.Create(ErrDamaged) },
		"Sync":          s.Sync,
		"SyncRecords":   s.SyncRecords,
		"WriteRecords":  func() error { return s.WriteRecords(other) },
		"RemoveRecords": func() error { return s.RemoveRecords(held) },
		"DeleteRecords": func() error { return s.DeleteRecords(held.Addrs...) },
		"WriteCursor":   func() error { return s.WriteCursor(0, other.Addrs[0]) },
		"Apply":         func() error { return try(s, allocate(other)) },
		"CountRefusal":  func() error { return try(s, func(tx *Tx) { tx.CountRefusal(ipam.Full) }) },
	}
}

func TestReadOnlyAndClosedStoresWriteNothing(t *testing.T) {
	dir := t.TempDir()
	closed := openStore(t, dir)
	check(t, closed.Create(ErrNoLedger))
	transact(t, closed, allocate(leaseNumber(1)))
	check(t, closed.WriteRecords(leaseNumber(1)))
	closed.Close()
	before := contents(t, dir)
	reader, err := OpenReadOnly(dir, time.Now())
	check(t, err)
	defer reader.Close()
	for kind, s := range map[string]*Store{"read-only": reader, "closed": closed} {
		for name, write := range writers(s) {
			if err := write(); err == nil || errors.Is(err, errPanic) {
				t.Errorf("%s on a %s store: got %v, want a refusal", name, kind, err)
			}
		}
		s.Busy(func() { time.Sleep(3 * signInterval) })
	}
	if !maps.Equal(contents(t, dir), before) {
		t.Error("the folder has changed")
	}
}

func TestMisuseIsAnError(t *testing.T) {
	if err := openStore(t, t.TempDir()).Sync(); !errors.Is(err, ErrNoLedger) {
		t.Errorf("Sync with no ledger: got %v", err)
	}
	s := newStore(t)
	check(t, s.Sync())
	for name, misuse := range map[string]func(*Tx) error{
		"a transaction in another": func(*Tx) error { return try(s, func(*Tx) {}) },
		"Create in a transaction":  func(*Tx) error { return s.Create(ErrNoLedger) },
		"a lease with no address": func(tx *Tx) error {
			allocate(leaseNumber(1).Only(func(netip.Addr) bool { return false }))(tx)
			return nil
		},
	} {
		if err := s.Transact(misuse); err == nil || errors.Is(err, errPanic) {
			t.Errorf("%s: got %v, want a refusal", name, err)
		}
	}
}

func TestTransactionThatChangesNothingCommitsNothing(t *testing.T) {
	s, l := newStore(t), leaseNumber(1)
	transact(t, s, allocate(l))
	before := contents(t, s.dir.path(ledgerFolder))
	for name, idle := range map[string]func(*Tx){
		"Touch":                (*Tx).Touch,
		"the same lease again": func(tx *Tx) { tx.Apply(ipam.Change{Action: ipam.Observe, Lease: l}) },
		"a key that comes and goes": func(tx *Tx) {
			tx.put([]byte("z"), nil)
			tx.delete([]byte("z"))
		},
	} {
		if transact(t, s, idle); !maps.Equal(contents(t, s.dir.path(ledgerFolder)), before) {
			t.Fatalf("%s: the ledger was written", name)
		}
	}
}

func importLeases(n int) func(*Tx) {
	return func(tx *Tx) {
		for i := range n {
			tx.Apply(ipam.Change{Action: ipam.Import, Lease: leaseNumber(i)})
		}
	}
}

// Unsorted, these would take bbolt minutes.
func TestOneTransactionTakesManyLeases(t *testing.T) {
	const n = 50_000
	s := newStore(t)
	transact(t, s, importLeases(n))
	transact(t, s, func(tx *Tx) {
		if leases, events := len(tx.Leases()), len(tx.Events()); leases != n || events > maxEvents {
			t.Errorf("%d leases and %d events", leases, events)
		}
	})
}

// tear returns a file in which each page is that of one of the versions. Half
// the time the meta pages are the newest and all others of one older version.
func tear(rng *rand.Rand, versions [][]byte) []byte {
	pageSize, newest := os.Getpagesize(), len(versions)-1
	torn := make([]byte, len(versions[newest]))
	metaAlone, from := rng.IntN(2) == 0, rng.IntN(len(versions))
	for at := 0; at < len(torn); at += pageSize {
		if !metaAlone {
			from = rng.IntN(len(versions))
		}
		version := versions[from]
		if metaAlone && at < 2*pageSize {
			version = versions[newest]
		}
		copy(torn[at:at+pageSize], version[min(at, len(version)):])
	}
	return torn
}

// A power cut leaves each page as it was at some time since the last sync.
func TestTornLedgerBringsNoReservationBack(t *testing.T) {
	s, err := OpenWith(t.TempDir(), Options{Unsynced: true})
	check(t, err)
	defer s.Close()
	check(t, s.Create(ErrNoLedger))
	var (
		rng       = rand.New(rand.NewPCG(3, 4))
		afterCut  = storeWith(t, nil)
		held      = map[int]bool{}
		versions  [][]byte
		nDamaged  int
		nReadable int
	)
	for range 400 {
		n := rng.IntN(12)
		l := leaseNumber(n)
		if l.Reserved = n < 4; held[n] {
			transact(t, s, release(l))
		} else {
			transact(t, s, allocate(l))
		}
		if held[n] = !held[n]; l.Reserved {
			versions = nil
		}
		version, err := os.ReadFile(s.dir.path(ledgerFile))
		check(t, err)
		versions = append(versions, version)

		torn := tear(rng, versions)
		afterCut.closeLedger()
		check(t, os.WriteFile(afterCut.dir.path(ledgerFile), torn, 0))
		err = try(afterCut, func(tx *Tx) {
			for _, l := range tx.Leases() {
				if l.Reserved && !held[int(l.Evidence.NSID)] {
					t.Fatalf("the reservation of %v has come back", l.Addrs)
				}
			}
		})
		if errors.Is(err, ErrDamaged) {
			nDamaged++
		} else if check(t, err); !bytes.Equal(torn, version) {
			nReadable++
		}
	}
	if nDamaged == 0 || nReadable == 0 {
		t.Errorf("of the torn ledgers %d were damaged and %d readable; want some of each", nDamaged, nReadable)
	}
}

func TestSyncTimeLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	took, err := SyncTime(dir)
	check(t, err)
	if entries, _ := os.ReadDir(dir); took <= 0 || len(entries) > 0 {
		t.Errorf("a sync took %v, and the folder has %v", took, entries)
	}
}
