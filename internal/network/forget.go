package network

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/host-ledger/host-ledger/ipam"
	"github.com/host-ledger/host-ledger/store"
)

// Forget hands the network to host-local: it runs a last pass, writes the
// records that the leases still lack, and then removes the ledger's folder.
func (n Network) Forget() (*Report, error) {
	report, err := n.Reconcile(ipam.Policy{})
	if err != nil {
		return nil, err
	}
	st, err := store.Open(n.Dir(), time.Now().Add(n.LockTimeout))
	if err != nil {
		return nil, err
	}
	defer st.Close()
	// A DEL may have come since the pass, and its record must not be written again.
	if err := st.Transact(func(tx *store.Tx) error { report.Leases = tx.Leases(); return nil }); err != nil {
		return nil, err
	}
	records, err := st.Records()
	if err != nil {
		return nil, err
	}
	for _, change := range unrecorded(report.Leases, records) {
		if err := st.WriteRecords(change.Lease); err != nil {
			return nil, err
		}
		report.Changes = append(report.Changes, change)
	}
	return report, os.RemoveAll(n.LedgerDir())
}

// PreviewForget returns what Forget would do.
func (s *Snapshot) PreviewForget() *Report {
	report, records := s.Preview(ipam.Policy{}), slices.Clone(s.Records)
	for _, c := range report.Changes {
		if c.Action == ipam.WriteRecord {
			for _, addr := range c.Lease.Addrs {
				records = append(records, ipam.Record{Addr: addr, Owner: c.Lease.Owner})
			}
		}
	}
	report.Changes = append(report.Changes, unrecorded(report.Leases, records)...)
	return report
}

// LedgerDir returns the folder that holds the network's ledger.
func (n Network) LedgerDir() string { return filepath.Dir(store.LedgerPath(n.Dir())) }

// unrecorded returns the records that host-local needs in order to know all the
// leases. A pass writes only those of the leases that it can see to be in use.
func unrecorded(leases []ipam.Lease, records []ipam.Record) (changes []ipam.Change) {
	owners := map[netip.Addr]ipam.Owner{}
	for _, r := range records {
		owners[r.Addr] = r.Owner
	}
	for _, l := range leases {
		lacking := l.Only(func(addr netip.Addr) bool {
			owner, recorded := owners[addr]
			lostItsOwner := l.Owner.Known() && !owner.Known()
			return !recorded || lostItsOwner
		})
		if len(lacking.Addrs) > 0 {
			changes = append(changes, ipam.Change{Action: ipam.WriteRecord, Lease: lacking, Reason: "host-local knows only the records"})
		}
	}
	return changes
}
