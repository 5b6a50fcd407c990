package store

import (
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

func TestMemoriesAreBounded(t *testing.T) {
	s := newStore(t)
	now := ipam.Moment{Wall: time.Unix(1_700_000_000, 0), Boot: "boot"}
	s.options.Unsynced, s.options.Rules, s.options.Clock = true, ipam.Rules{Sticky: time.Hour}, func() ipam.Moment { return now }
	const batch = 512
	leases := 0
	churn := func(batches int) (memories, tenants int) {
		for range batches {
			now.Uptime += time.Second
			transact(t, s, func(tx *Tx) {
				for range batch {
					leases++
					tx.Apply(ipam.Change{Action: ipam.Allocate, Lease: leaseNumber(leases)})
					tx.Apply(ipam.Change{Action: ipam.Release, Lease: leaseNumber(leases), Cause: ipam.Deleted})
				}
			})
		}
		transact(t, s, func(tx *Tx) {
			memories = len(tx.Memories())
			tx.each(tenantKind, func(_, _ []byte) { tenants++ })
		})
		return memories, tenants
	}

	// Each lease has two addresses, so four batches make a round of forgetting.
	if memories, tenants := churn(20); memories != ipam.MostMemories || tenants != ipam.MostMemories/2 {
		t.Errorf("%d leases have left %d memories of %d tenants", leases, memories, tenants)
	}
	transact(t, s, func(tx *Tx) {
		if first, last := tx.Past(leaseNumber(1).Tenant()), tx.Past(leaseNumber(leases).Tenant()); len(first.Own) != 0 || len(last.Own) != 2 {
			t.Errorf("the first tenant has the memories %v, and the last %v", first.Own, last.Own)
		}
	})
	now.Uptime += time.Hour
	if memories, tenants := churn(4); memories != 4*2*batch || tenants != 4*batch {
		t.Errorf("an hour later there are %d memories of %d tenants", memories, tenants)
	}
}

func TestRulesAndMemoriesComeBackWhole(t *testing.T) {
	s, lease := newStore(t), leaseNumber(1)
	span := ipam.Span{First: lease.Addrs[0], Last: lease.Addrs[0]}
	rules := ipam.Rules{
		RequestOnly: ipam.Spans{span}, Dedicated: []ipam.Dedication{{First: span.First, PodNamespaces: []string{"a", "b"}}},
		Sticky: time.Hour, ReuseDelay: time.Minute, Probe: time.Second, Wire: "cni0",
	}
	at := ipam.Moment{Wall: time.Unix(1_700_000_000, 0), Boot: "boot", Uptime: time.Minute}
	s.options.Clock = func() ipam.Moment { return at }
	memories := []ipam.Memory{{Addr: lease.Addrs[0], At: at, Tenant: lease.Tenant()}, {Addr: lease.Addrs[1], At: at, Neighbour: "02:00:00:00:00:aa"}}
	transact(t, s, func(tx *Tx) {
		tx.SetPool(ipam.Pool{Sets: []ipam.RangeSet{{{Span: span, Subnet: netip.PrefixFrom(span.First, 32)}}}, Rules: rules})
		tx.Remember(memories...)
	})
	transact(t, s, func(tx *Tx) {
		if got := tx.Pool().Rules; !reflect.DeepEqual(got, rules) {
			t.Errorf("got the rules %+v, want %+v", got, rules)
		}
		if got := tx.Memories(); !reflect.DeepEqual(got, memories) {
			t.Errorf("got the memories %+v, want %+v", got, memories)
		}
	})
}
