package store

import (
	"errors"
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
)

// Create gives the network an empty ledger, in place of the one that
// Transact reported missing or damaged with cause. A damaged one is set aside.
func (s *Store) Create(cause error) error {
	s.closeLedger()
	if err := unix.Mkdirat(s.dir.fd, ledgerFolder, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return s.dir.wrap("mkdir", ledgerFolder, err)
	}
	aside, err := s.damagedLedgers()
	if err != nil {
		return err
	}
	var state State
	if len(aside) > 0 {
		state.Counts.Rebuilds = aside[len(aside)-1]
	}
	if errors.Is(cause, ErrDamaged) {
		state.Counts.Rebuilds++
		state.LastRebuild = time.Now()
		state.RebuildReason = cause.Error() + "; it is kept as " + damagedName(state.Counts.Rebuilds)
	}

	// bbolt's own creation is not crash-safe, so only a finished file gets the name.
	if err := s.writeDraft(state); err != nil {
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
	return s.dir.rename(draftFile, ledgerFile)
}

func (s *Store) writeDraft(state State) error {
	if err := s.dir.remove(draftFile); err != nil {
		return err
	}
	file, err := s.dir.open(draftFile, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	db, err := openBolt(file, false)
	if err != nil {
		return s.dir.wrap("create", draftFile, err)
	}
	defer db.Close()
	db.NoSync, db.NoGrowSync = true, true // one sync at the end will do
	err = db.Update(func(bolt *bbolt.Tx) error {
		return catch(func() {
			tx := &Tx{bucket: must(bolt.CreateBucket(bucketName(formatVersion))), pages: &pageFile{}, State: state}
			if state.RebuildReason != "" {
				tx.log(ipam.Change{Action: ipam.Rebuild, Reason: state.RebuildReason})
			}
			tx.finish()
		})
	})
	if err != nil {
		return s.dir.wrap("create", draftFile, err)
	}
	return file.Sync()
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
