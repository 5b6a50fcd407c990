package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/host-ledger/host-ledger/ipam"
)

var writeGolden = flag.Bool("write-golden", false, "add the golden ledger of a new format version")

func goldenPath(version int, suffix string) string {
	return fmt.Sprintf("../testdata/ledgers/v%d.%s", version, suffix)
}

func golden(tb testing.TB, version int) []byte {
	if native.Uint16([]byte{1, 0}) != 1 {
		tb.Skip("bbolt's files have the byte order of their machine, and the golden ones are little-endian")
	}
	content, err := os.ReadFile(goldenPath(version, "db"))
	check(tb, err)
	return content
}

func storeWith(tb testing.TB, ledger []byte) *Store {
	dir := tb.TempDir()
	check(tb, os.Mkdir(filepath.Join(dir, ledgerFolder), 0o700))
	check(tb, os.WriteFile(LedgerPath(dir), ledger, 0o600))
	return openStore(tb, dir)
}

// dump spells out all that a ledger holds, a record to a line.
func dump(s *Store) (text string, err error) {
	time.Local = time.UTC
	var out strings.Builder
	err = s.Transact(func(tx *Tx) error {
		lines := json.NewEncoder(&out)
		err := errors.Join(lines.Encode(tx.State), lines.Encode(tx.Pool()))
		for _, l := range tx.Leases() {
			err = errors.Join(err, lines.Encode(l))
		}
		for _, e := range tx.Events() {
			err = errors.Join(err, lines.Encode(e))
		}
		return err
	})
	return out.String(), err
}

// fill puts every kind of record and field in a ledger.
func fill(tx *Tx) {
	subnet := netip.MustParsePrefix("10.0.0.0/16")
	tx.SetPool(ipam.Pool{
		Sets:      []ipam.RangeSet{{{Span: ipam.SpanOf(subnet), Subnet: subnet, Gateway: subnet.Addr().Next()}}},
		Exclude:   ipam.Spans{ipam.SpanOf(netip.MustParsePrefix("10.0.9.0/24"))},
		LiveCheck: ipam.CheckNetwork,
	})
	tx.State.Home, tx.State.LastPass, tx.State.Counts.Passes = ipam.Node{Boot: "boot", Netns: 1}, time.Now(), 3
	tx.State.Cursors = []netip.Addr{{}, netip.MustParseAddr("fd00::7")}
	tx.CountRefusal(ipam.Full)
	for n := range 24 {
		c := ipam.Change{Action: ipam.Allocate, Lease: leaseNumber(n)}
		switch l := &c.Lease; n {
		case 1:
			l.Owner.ContainerID, l.Reserved, l.Evidence = "vip", true, ipam.Evidence{NSID: ipam.NoNSID}
		case 2:
			c.Action, c.Reason, l.Origin, l.Owner.IfName = ipam.Import, "a record", ipam.Imported, ""
		case 3:
			c.Action, c.Reason, l.Origin, l.Owner, l.Addrs = ipam.Adopt, "an address", ipam.Adopted, ipam.Owner{}, l.Addrs[:1]
		}
		tx.Apply(c)
	}
	tx.Apply(ipam.Change{Action: ipam.Release, Lease: leaseNumber(4), Cause: ipam.Reclaimed, Reason: "gone"})
}

func addGolden(t *testing.T) {
	if _, err := os.Stat(goldenPath(formatVersion, "db")); err == nil {
		t.Fatal("a golden ledger is never rewritten: raise formatVersion")
	}
	s := storeWith(t, nil)
	check(t, s.Create(fmt.Errorf("%w: an example", ErrDamaged)))
	transact(t, s, fill)
	var used int64
	transact(t, s, func(tx *Tx) { used = tx.bolt.Size() })
	text, err := dump(s)
	check(t, err)
	content, err := os.ReadFile(s.dir.path(ledgerFile))
	check(t, err)
	check(t, os.WriteFile(goldenPath(formatVersion, "db"), content[:used], 0o644))
	check(t, os.WriteFile(goldenPath(formatVersion, "jsonl"), []byte(text), 0o644))
}

func TestGoldenLedgersOpenWhole(t *testing.T) {
	if *writeGolden {
		addGolden(t)
	}
	for version := 1; version <= formatVersion; version++ {
		s := storeWith(t, golden(t, version))
		want, err := os.ReadFile(goldenPath(version, "jsonl"))
		check(t, err)
		if got, err := dump(s); err != nil || got != string(want) {
			t.Errorf("version %d: %v\n%s", version, err, got)
		}
		transact(t, s, func(tx *Tx) { tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: leaseNumber(99)}) })
	}
}

func TestNewerFormatIsNotDamage(t *testing.T) {
	s := storeWith(t, golden(t, formatVersion))
	db, err := bbolt.Open(s.dir.path(ledgerFile), 0, nil)
	check(t, err)
	check(t, db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket(bucketName(formatVersion + 1))
		return err
	}))
	check(t, db.Close())
	_, err = dump(s)
	for _, err := range []error{err, CheckFormat(s.dir.name)} {
		if !errors.Is(err, ErrNewerFormat) {
			t.Errorf("got %v, want %v", err, ErrNewerFormat)
		}
	}
}

// A ledger with one wrong byte either reads as before or is called damaged.
func TestEveryWrongByteIsHarmlessOrCaught(t *testing.T) {
	intact := golden(t, formatVersion)
	s := storeWith(t, intact)
	want, err := dump(s)
	check(t, err)
	file, err := os.OpenFile(s.dir.path(ledgerFile), os.O_WRONLY, 0)
	check(t, err)
	defer file.Close()
	caught := 0
	for at, b := range intact {
		if at%4096 >= 128 && at%7 != 0 {
			continue // all of the pages' heads, and a sample of the rest
		}
		s.closeLedger()
		_, err := file.WriteAt([]byte{b ^ 1<<(at%8)}, int64(at))
		check(t, err)
		if got, err := dump(s); errors.Is(err, ErrDamaged) {
			caught++
		} else if err != nil || got != want {
			t.Fatalf("byte %d: read wrongly, with error %v", at, err)
		}
		_, err = file.WriteAt([]byte{b}, int64(at))
		check(t, err)
	}
	if caught == 0 {
		t.Error("no damage was caught")
	}
}

func FuzzLedgerRecords(f *testing.F) {
	l := leaseNumber(1)
	f.Add(leaseKey(l), encodeLease(l))
	f.Add([]byte{}, encodeEvent(Event{l.Since, ipam.Change{Action: ipam.Release, Lease: l}}))
	f.Add([]byte{}, encodeState(State{Cursors: l.Addrs, Counts: Counts{Releases: map[ipam.Cause]uint64{ipam.Deleted: 1}}}))
	f.Add([]byte{}, encodePool(ipam.Pool{Sets: []ipam.RangeSet{{{Span: ipam.Span{First: l.Addrs[0], Last: l.Addrs[0]}}}}}))
	f.Fuzz(func(t *testing.T, key, value []byte) {
		for _, recode := range []func([]byte) []byte{
			func(v []byte) []byte { return encodeLease(decodeLease(key, v)) },
			func(v []byte) []byte { return encodeEvent(decodeEvent(v)) },
			func(v []byte) []byte { return encodeState(decodeState(v)) },
			func(v []byte) []byte { return encodePool(decodePool(v)) },
		} {
			var once []byte
			if err := catch(func() { once = recode(value) }); errors.Is(err, ErrDamaged) {
				continue
			} else if err != nil {
				t.Fatal(err)
			}
			if twice := recode(once); !bytes.Equal(once, twice) {
				t.Errorf("%x reads back as %x", once, twice)
			}
		}
	})
}

// The input is a patch to a golden ledger, since random bytes fail at the first checksum.
func FuzzLedgerPages(f *testing.F) {
	intact := golden(f, formatVersion)
	for at := 0; at < len(intact); at += 4096 {
		f.Add(uint32(at+8), []byte{branchKind, 0, 1, 0})
	}
	f.Fuzz(func(t *testing.T, at uint32, patch []byte) {
		file := bytes.Clone(intact)
		copy(file[int(at)%len(file):], patch)
		err := catch(func() {
			pages := openPages(bytes.NewReader(file), int64(len(file)))
			pages.checkPath(stateKey(), true)
			pages.checkAll()
		})
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}
