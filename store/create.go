package store

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/host-ledger/host-ledger/ipam"
)

const (
	draftFile     = ledgerFile + ".new"
	damagedPrefix = "leases.db.damaged."
	keptDamaged   = 3

	// displacedFile is the new name of what had the name of the ledger's folder.
	displacedFile = ledgerFolder + ".displaced"
)

// Create gives the network an empty ledger, in place of the one that
// Transact reported missing or damaged with cause. A damaged one is set aside.
func (s *Store) Create(cause error) error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	if s.inTransaction {
		return s.dir.wrap("create", ledgerFile, errNested)
	}
	s.closeLedger()
	if err := s.makeLedgerFolder(); err != nil {
		return err
	}
	aside, err := s.damagedLedgers()
	if err != nil {
		return err
	}
	var (
		state  State
		events []Event
	)
	if len(aside) > 0 {
		state.Counts.Rebuilds = aside[len(aside)-1]
	}
	if errors.Is(cause, ErrDamaged) {
		state.Counts.Rebuilds++
		state.LastRebuild = time.Now()
		state.RebuildReason = cause.Error() + "; it is kept as " + damagedName(state.Counts.Rebuilds)
		events = []Event{{state.LastRebuild, ipam.Change{Action: ipam.Rebuild, Reason: state.RebuildReason}}}
	}

	// bbolt's own creation is not crash-safe, so only a finished file gets the name.
	if err := s.writeDraft(state, events); err != nil {
		_ = s.dir.remove(draftFile)
		return err
	}
	if errors.Is(cause, ErrDamaged) {
		if err := s.dir.rename(ledgerFile, damagedName(state.Counts.Rebuilds)); err != nil {
			return err
		}
		for _, n := range aside[:max(0, len(aside)+1-keptDamaged)] {
			_ = s.dir.remove(damagedName(n)) // one too many does no harm
		}
	}
	if err := s.dir.rename(draftFile, ledgerFile); err != nil {
		return err
	}
	s.publish(events)
	return nil
}

func (s *Store) makeLedgerFolder() error {
	err := unix.Mkdirat(s.dir.fd, ledgerFolder, 0o700)
	if !errors.Is(err, unix.EEXIST) {
		return s.dir.wrap("mkdir", ledgerFolder, err)
	}
	if _, err := s.dir.stat(ledgerFolder+"/.", 0); !leadsNowhere(err) {
		return err
	}
	if err := s.dir.rename(ledgerFolder, displacedFile); err != nil {
		return err
	}
	return s.dir.wrap("mkdir", ledgerFolder, unix.Mkdirat(s.dir.fd, ledgerFolder, 0o700))
}

func (s *Store) writeDraft(state State, events []Event) error {
	if err := s.dir.remove(draftFile); errors.Is(err, unix.EISDIR) {
		_ = os.RemoveAll(s.dir.path(draftFile)) // a failure shows in the next step
	} else if err != nil {
		return err
	}
	file, err := s.dir.open(draftFile, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	defer file.Close()
	// Page by page, for the reason that keepRoom gives.
	for _, page := range emptyBolt(os.Getpagesize()) {
		if _, err := file.Write(page); err != nil {
			return err
		}
	}
	db, err := openBolt(file, false)
	if err != nil {
		return s.dir.wrap("create", draftFile, err)
	}
	defer db.Close()
	db.NoSync, db.NoGrowSync = true, true // one sync at the end will do
	err = db.Update(func(bolt *bbolt.Tx) error {
		return catch(func() {
			tx := &Tx{store: s, bucket: must(bolt.CreateBucket(bucketName(formatVersion))), whole: true, State: state, touched: true}
			for _, e := range events {
				tx.log(e)
			}
			tx.finish()
		})
	})
	if err != nil || s.options.Unsynced {
		return s.dir.wrap("create", draftFile, err)
	}
	return file.Sync()
}

// emptyBolt returns the pages of a bbolt file with no bucket. bbolt would write
// the same into an empty file, but it cannot be kept from syncing them.
func emptyBolt(pageSize int) (pages [][]byte) {
	const freelist, root, end = 2, 3, 4
	for id, kind := range [end]uint16{metaKind, metaKind, freelistKind, leafKind} {
		page := make([]byte, pageSize)
		native.PutUint64(page, uint64(id))
		native.PutUint16(page[8:], kind)
		if kind == metaKind {
			body := page[:pageHeaderSize]
			for _, field := range [...]uint32{boltMagic, boltVersion, uint32(pageSize), 0} {
				body = native.AppendUint32(body, field)
			}
			for _, field := range [...]uint64{root, 0, freelist, end, uint64(id)} {
				body = native.AppendUint64(body, field)
			}
			native.PutUint64(page[len(body):], metaChecksum(body[pageHeaderSize:]))
		}
		pages = append(pages, page)
	}
	return pages
}

func damagedName(n uint64) string {
	return ledgerFolder + "/" + damagedPrefix + strconv.FormatUint(n, 10)
}

// damagedLedgers returns the numbers of the files that were set aside, ascending.
func (s *Store) damagedLedgers() ([]uint64, error) {
	names, err := s.dir.list(ledgerFolder)
	var numbers []uint64
	for _, name := range names {
		if suffix, ok := strings.CutPrefix(name, damagedPrefix); ok {
			if n, err := strconv.ParseUint(suffix, 10, 32); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, err
}
