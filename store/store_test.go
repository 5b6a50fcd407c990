package store

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func openStore(tb testing.TB, dir string) *Store {
	tb.Helper()
	s, err := Open(dir, time.Now().Add(time.Minute))
	check(tb, err)
	tb.Cleanup(s.Close)
	return s
}

// newStore returns an empty ledger, which bbolt and the store both check when the test ends.
func newStore(t *testing.T) *Store {
	s := openStore(t, t.TempDir())
	check(t, s.Create(ErrNoLedger))
	t.Cleanup(func() {
		transact(t, s, func(tx *Tx) {
			tx.Leases()
			for err := range tx.bolt.Check() {
				t.Error(err)
			}
		})
	})
	return s
}

func transact(tb testing.TB, s *Store, fn func(*Tx)) {
	tb.Helper()
	check(tb, s.Transact(func(tx *Tx) error {
		fn(tx)
		return nil
	}))
}

func leaseNumber(n int) ipam.Lease {
	return ipam.Lease{
		Owner: ipam.Owner{ContainerID: fmt.Sprintf("%064x", rand.NewPCG(uint64(n), 0).Uint64()), IfName: "eth0"},
		Addrs: []netip.Addr{netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), netip.AddrFrom16([16]byte{0xfd, 13: byte(n >> 16), 14: byte(n >> 8), 15: byte(n)})},
		Pod:   fmt.Sprintf("default/web-%d", n), Origin: ipam.Allocated, Since: time.Unix(1_700_000_000+int64(n), 0),
		Evidence: ipam.Evidence{Node: ipam.Node{Boot: "boot", Netns: 1}, NSID: ipam.NSID(n), Inode: 4026531840, Path: "/run/netns/x", Stamped: true},
	}
}

func sorted(leases map[int]ipam.Lease) []ipam.Lease {
	return slices.SortedFunc(maps.Values(leases), func(a, b ipam.Lease) int { return a.Addrs[0].Compare(b.Addrs[0]) })
}

// Every commit is followed by checks of the pages, so this also shows that
// they accept whatever bbolt writes as the tree grows and shrinks.
func TestLedgerAgreesWithAMap(t *testing.T) {
	s, rng, model := newStore(t), rand.New(rand.NewPCG(1, 2)), map[int]ipam.Lease{}
	for round := range 300 {
		transact(t, s, func(tx *Tx) {
			for range rng.IntN(200) {
				n := rng.IntN(3000)
				l, held := tx.LeaseOf(leaseNumber(n).Owner)
				if !reflect.DeepEqual(l, model[n]) || held != tx.Leased(leaseNumber(n).Addrs[1]) {
					t.Fatalf("lease %d is %+v, want %+v", n, l, model[n])
				}
				if growing := round%100 < 40; held && (!growing || rng.IntN(4) == 0) {
					tx.Apply(ipam.Change{Action: ipam.Release, Lease: l, Cause: ipam.Deleted})
					delete(model, n)
				} else if !held && growing {
					model[n] = leaseNumber(n)
					tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: model[n]})
				}
			}
			if round%10 == 4 && !reflect.DeepEqual(tx.Leases(), sorted(model)) {
				t.Fatalf("round %d: the transaction does not see its own writes", round)
			}
		})
		if round%10 == 9 {
			want := sorted(model)
			transact(t, s, func(tx *Tx) {
				if got := tx.Leases(); !reflect.DeepEqual(got, want) {
					t.Fatalf("round %d: %d leases, want %d", round, len(got), len(want))
				}
			})
		}
	}
	transact(t, s, func(tx *Tx) {
		if n := len(tx.Events()); n > maxEvents || n < maxEvents-trimBatch {
			t.Errorf("the history has %d events", n)
		}
		if c := tx.State.Counts; c.Allocations-c.Releases[ipam.Deleted] != uint64(2*len(model)) {
			t.Errorf("the counts %+v do not add up to %d leases", c, len(model))
		}
	})
}

func TestFailedTransactionLeavesNothing(t *testing.T) {
	s, failure := newStore(t), errors.New("no")
	for name, end := range map[string]func() error{"error": func() error { return failure }, "panic": func() error { panic(failure) }} {
		err := s.Transact(func(tx *Tx) error {
			tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: leaseNumber(1)})
			return end()
		})
		if err == nil || errors.Is(err, ErrDamaged) {
			t.Errorf("%s: got %v, want an error that is not damage", name, err)
		}
		transact(t, s, func(tx *Tx) {
			if len(tx.Leases())+len(tx.Events()) > 0 {
				t.Errorf("%s: the change was kept", name)
			}
		})
	}
}

func TestAnAddressHasOneLease(t *testing.T) {
	s, first, second := newStore(t), leaseNumber(1), leaseNumber(2)
	second.Addrs = first.Addrs
	transact(t, s, func(tx *Tx) { tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: first}) })
	err := s.Transact(func(tx *Tx) error {
		tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: second})
		return nil
	})
	if err == nil {
		t.Error("two leases got one address")
	}
}

func TestWaiterDoesNotSettleForAnUnlinkedLock(t *testing.T) {
	dir := t.TempDir()
	first, result := openStore(t, dir), make(chan error)
	go func() {
		s, err := Open(dir, time.Now().Add(300*time.Millisecond))
		if err == nil {
			s.Close()
		}
		result <- err
	}()
	time.Sleep(50 * time.Millisecond) // if it is not queued by then, it meets the new lock at once
	replacement := openStore(t, filepath.Join(dir, "other"))
	check(t, os.Rename(replacement.dir.path(lockFile), first.dir.path(lockFile)))
	first.Close()
	if timeout := (*LockError)(nil); !errors.As(<-result, &timeout) || timeout.Holder != fmt.Sprint(os.Getpid()) {
		t.Errorf("got %v, want a timeout that names this process", timeout)
	}
}

func TestParseRecord(t *testing.T) {
	for content, want := range map[string]ipam.Owner{
		"abc\r\neth0":             {ContainerID: "abc", IfName: "eth0"},
		"\ufeffabc \neth0\r\n":    {ContainerID: "abc", IfName: "eth0"},
		"abc\n":                   {ContainerID: "abc"},
		"kept for the balancer\n": {ContainerID: "kept for the balancer"},
		"":                        {},
		"\x00\x00\x00":            {},
	} {
		if got := parseRecord([]byte(content)); got != want {
			t.Errorf("%q names %q, want %q", content, got, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, content := range []string{"abc\r\neth0", "abc", "", "\x00", "\ufeffa\nb\nc"} {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		owner := parseRecord(content)
		if again := parseRecord(formatRecord(owner)); again != owner || !owner.Known() && owner.IfName != "" {
			t.Errorf("%q names %q, but written again %q", content, owner, again)
		}
	})
}
