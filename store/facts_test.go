package store

import (
	"bytes"
	"errors"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// withFacts returns a lease that has every fact.
func withFacts() ipam.Lease {
	l := leaseNumber(1)
	l.Origin, l.OfSandbox, l.Claimed = ipam.Adopted, true, l.Addrs[1:]
	l.Evidence.Cookie, l.Evidence.Spilled, l.Evidence.LocalBoot = 1<<63|42, true, true
	return l
}

func poolWithFacts() ipam.Pool {
	addr := leaseNumber(1).Addrs[0]
	return ipam.Pool{
		Sets:    []ipam.RangeSet{{{Span: ipam.Span{First: addr, Last: addr}, Subnet: netip.PrefixFrom(addr, 32)}}},
		Reclaim: ipam.ReclaimProven, Wiring: ipam.Wiring{Plugin: "bridge", Bridge: "cni0"},
	}
}

var roster = ipam.Roster{
	{Node: ipam.Node{Boot: "stand-in", Netns: 5}, First: 1, Last: 1, At: time.Unix(1_700_000_000, 0)},
	{Node: ipam.Node{Boot: "boot", Netns: 1 << 63}, LocalBoot: true, First: 2, Last: 300, At: time.Unix(1_700_000_060, 7)},
}

func storeWithFacts(t *testing.T) *Store {
	s := newStore(t)
	transact(t, s, func(tx *Tx) {
		tx.Apply(ipam.Change{Action: ipam.Adopt, Lease: withFacts()})
		tx.SetPool(poolWithFacts())
		tx.State.Nodes = roster
	})
	return s
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestFactsComeBackWhole(t *testing.T) {
	transact(t, storeWithFacts(t), func(tx *Tx) {
		wantEqual(t, tx.Leases(), []ipam.Lease{withFacts()})
		wantEqual(t, tx.Pool(), poolWithFacts())
		wantEqual(t, tx.State.Nodes, roster)
	})
}

func TestAnEarlierReleaseTakesASpilledLeaseForUnstamped(t *testing.T) {
	transact(t, storeWithFacts(t), func(tx *Tx) {
		key, want := leaseKey(withFacts()), leaseNumber(1)
		want.Evidence.Stamped = false
		wantEqual(t, decodeLease(key, tx.get(key)), want)
	})
}

func TestFactsAreVoidOnceAnEarlierReleaseChangesTheirValue(t *testing.T) {
	lease, pool := leaseNumber(1), ipam.Pool{Sets: poolWithFacts().Sets, LiveCheck: ipam.CheckOff}
	transact(t, storeWithFacts(t), func(tx *Tx) {
		tx.put(leaseKey(lease), encodeLease(lease))
		tx.put(poolKey(), encodePool(pool))
		wantEqual(t, tx.Leases(), []ipam.Lease{lease})
		wantEqual(t, tx.Pool(), pool)
	})
}

func TestFactsEndWithTheirLease(t *testing.T) {
	l := withFacts()
	for name, end := range map[string]func(*Tx){
		"by this release": func(tx *Tx) { tx.Apply(ipam.Change{Action: ipam.Release, Lease: l, Cause: ipam.Deleted}) },
		"by an earlier one": func(tx *Tx) {
			tx.delete(leaseKey(l))
			tx.delete(addrKey(l.Addrs[0]))
			tx.delete(addrKey(l.Addrs[1]))
			tx.Leases()
		},
	} {
		s := storeWithFacts(t)
		transact(t, s, end)
		transact(t, s, func(tx *Tx) {
			if tx.get(leaseFactsKey(leaseKey(l))) != nil {
				t.Errorf("ended %s, it leaves its facts", name)
			}
		})
	}
}

func TestALaterReleasesFactsArePassedOver(t *testing.T) {
	transact(t, storeWithFacts(t), func(tx *Tx) {
		for _, key := range [][]byte{leaseFactsKey(leaseKey(withFacts())), poolFactsKey(), rosterKey()} {
			tx.put(key, encoder(bytes.Clone(tx.get(key))).field(1000, true, encoder("new")))
		}
		wantEqual(t, tx.Leases(), []ipam.Lease{withFacts()})
		wantEqual(t, tx.Pool(), poolWithFacts())
		wantEqual(t, decodeRoster(tx.get(rosterKey())), roster)
	})
}

func FuzzRoster(f *testing.F) {
	f.Add([]byte(encodeRoster(roster)))
	f.Fuzz(func(t *testing.T, value []byte) {
		var once []byte
		if err := catch(func() { once = encodeRoster(decodeRoster(value)) }); err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
		if twice := encodeRoster(decodeRoster(once)); !bytes.Equal(once, twice) {
			t.Errorf("%x reads back as %x", once, twice)
		}
	})
}
