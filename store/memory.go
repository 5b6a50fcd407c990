package store

import (
	"net/netip"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
)

// An address has one memory at most, which the next replaces. An ADD leaves it
// where it is, to spare the commit a page: a memory says nothing while its
// address is leased. A tenant's entry lists the addresses that it has, or has
// had, and is checked against their leases and memories whenever it is read.
const (
	memoryKind = 'v'
	tenantKind = 'w'
)

// The tags inside a memory.
const (
	wallTag tag = iota
	uptimeTag
	tenantTag
	neighbourTag
)

const (
	// forgetEvery is how many addresses are taken between two rounds of forgetting.
	forgetEvery = 4096
	// mostTenancies is how many leases' worth of addresses a tenant's entry lists.
	mostTenancies = 4
)

func memoryKey(addr netip.Addr) []byte { return encoder{memoryKind}.addr(addr) }
func tenantKey(t ipam.Tenant) []byte   { return encoder{tenantKind}.tenant(t) }

func (e encoder) tenant(t ipam.Tenant) encoder { return e.text(t.Name).text(t.IfName) }
func (d *decoder) tenant() ipam.Tenant         { return ipam.Tenant{Name: d.text(), IfName: d.text()} }

func encodeMemory(m ipam.Memory) []byte {
	return make(encoder, 0, 128).
		field(wallTag, true, encoder{}.time(m.At.Wall)).
		field(uptimeTag, m.At.Boot != "", encoder{}.text(m.At.Boot).signed(int64(m.At.Uptime))).
		field(tenantTag, m.Tenant.Name != "", encoder{}.tenant(m.Tenant)).
		field(neighbourTag, m.Neighbour != "", encoder(m.Neighbour))
}

func decodeMemory(addr netip.Addr, value []byte) ipam.Memory {
	m := ipam.Memory{Addr: addr}
	for t, d := range fields(value) {
		switch t {
		case wallTag:
			m.At.Wall = d.time()
		case uptimeTag:
			m.At.Boot, m.At.Uptime = d.text(), time.Duration(d.signed())
		case tenantTag:
			m.Tenant = d.tenant()
		case neighbourTag:
			m.Neighbour = string(d)
		}
	}
	return m
}

// rules returns those by which the transaction remembers: the caller's if they
// need memories, and otherwise those of the last ADD.
func (tx *Tx) rules() ipam.Rules {
	if given := tx.store.options.Rules; given.Remembers() {
		return given
	}
	return tx.storedRules()
}

// now is the same for a whole transaction, so that what ends together is equally old.
func (tx *Tx) now() ipam.Moment {
	if !tx.moment.Wall.IsZero() {
		return tx.moment
	}
	if tx.moment.Wall = time.Now(); tx.store.options.Clock != nil {
		tx.moment = tx.store.options.Clock()
	}
	return tx.moment
}

// Past returns what the ledger remembers, for an ADD by the tenant.
func (tx *Tx) Past(tenant ipam.Tenant) ipam.Past {
	past := ipam.Past{Now: tx.now(), Recall: tx.recall}
	if tx.rules().Sticky > 0 {
		_, past.Own, past.Namesakes = tx.tenancy(tenant)
	}
	return past
}

// KnowsTenants reports whether Past finds the leases of a tenant. It does from
// the first ADD that has sticky set.
func (tx *Tx) KnowsTenants() bool { return tx.storedRules().Sticky > 0 }

// Memories returns all that there are, by address.
func (tx *Tx) Memories() (memories []ipam.Memory) {
	tx.each(memoryKind, func(key, value []byte) {
		k := decoder(key[1:])
		memories = append(memories, decodeMemory(k.addr(), value))
	})
	return memories
}

// Remember stores memories in place of their addresses' earlier ones. One that
// defers nothing only removes that.
func (tx *Tx) Remember(memories ...ipam.Memory) {
	for _, m := range memories {
		if why, _ := tx.rules().Defers(m, tx.now()); why == "" {
			tx.delete(memoryKey(m.Addr))
		} else {
			tx.put(memoryKey(m.Addr), encodeMemory(m))
		}
	}
}

func (tx *Tx) recall(addr netip.Addr) ipam.Memory {
	if value := tx.get(memoryKey(addr)); value != nil {
		return decodeMemory(addr, value)
	}
	return ipam.Memory{}
}

// rememberChange follows a change to the leases.
func (tx *Tx) rememberChange(c ipam.Change) {
	rules := tx.rules()
	if !rules.Remembers() {
		return
	}
	tx.Remember(c.Memories(tx.now())...)
	if rules.Sticky > 0 {
		tx.listTenant(c.Lease)
	}
}

// tenancy returns the addresses in a tenant's entry that are still its own, and
// the memories and leases that make them so.
func (tx *Tx) tenancy(tenant ipam.Tenant) (addrs []netip.Addr, memories []ipam.Memory, leases []ipam.Lease) {
	d := decoder(tx.get(tenantKey(tenant)))
	if d == nil {
		return nil, nil, nil
	}
	for _, addr := range d.addrs() {
		if l, leased := tx.LeaseAt(addr); leased && l.Tenant() == tenant {
			addrs, leases = append(addrs, addr), append(leases, l)
		} else if m := tx.recall(addr); !leased && m.Tenant == tenant {
			addrs, memories = append(addrs, addr), append(memories, m)
		}
	}
	return addrs, memories, leases
}

// listTenant puts a lease's addresses at the head of its tenant's entry.
func (tx *Tx) listTenant(l ipam.Lease) {
	tenant := l.Tenant()
	if tenant.Name == "" {
		return
	}
	earlier, _, _ := tx.tenancy(tenant)
	addrs := slices.Concat(l.Addrs, slices.DeleteFunc(earlier, l.Holds))
	most := mostTenancies * max(len(l.Addrs), 2) // a part of a dual-stack lease can end alone
	tx.put(tenantKey(tenant), encoder{}.addrs(addrs[:min(len(addrs), most)]))
}

// changeRules brings the memories in line with an ADD's rules, before those are stored.
func (tx *Tx) changeRules(rules ipam.Rules) {
	stored := tx.storedRules()
	if stored.Remembers() && !rules.Remembers() {
		tx.forget(rules)
	}
	if stored.Sticky <= 0 && rules.Sticky > 0 {
		for _, l := range tx.Leases() {
			tx.listTenant(l)
		}
	}
}

// forgetIfDue keeps the memories bounded. That reads the whole ledger and may
// rewrite much of it, so it is seldom done, and never by a mere DEL, which must
// commit on a full disk.
func (tx *Tx) forgetIfDue() {
	if tx.State.Counts.taken()/forgetEvery != tx.takenBefore/forgetEvery && tx.rules().Remembers() {
		tx.forget(tx.rules())
	}
}

func (c Counts) taken() uint64 { return c.Allocations + c.Imports + c.Adoptions }

func (tx *Tx) forget(rules ipam.Rules) {
	for _, m := range rules.Forgettable(tx.Memories(), tx.now()) {
		tx.delete(memoryKey(m.Addr))
	}
	tx.each(tenantKind, func(key, _ []byte) {
		k := decoder(key[1:])
		if addrs, _, _ := tx.tenancy(k.tenant()); len(addrs) == 0 || rules.Sticky <= 0 {
			tx.delete(key)
		}
	})
}
