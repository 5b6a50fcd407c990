package store

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A synced commit is atomic, because bbolt writes new pages, syncs, and only
// then writes the meta page that leads to them. Without the syncs, a power cut
// leaves each page as it was at some moment since the last sync:
//
//   - Mostly the pages do not fit together, and the ledger is found damaged.
//   - They may fit, and then the ledger has stepped back, whole or in parts.
//   - It can even step back behind the last synced commit. The meta page may
//     lead to pages that were free then, and that still hold an older tree.
//
// A reservation that is lost in any of these ways comes back from its record.
// One that was ended must not come back at all, so a durable transaction that
// ends a lease also blanks the free pages.

// pathUnsynced, as the bucket's sequence number, says that the folders that
// lead to the ledger have yet to be synced. It is zero otherwise.
const pathUnsynced = 1

// conclude commits a transaction if it changes something, and makes it as
// durable as it asked to be.
func (s *Store) conclude(tx *Tx) {
	if s.options.ReadOnly {
		if len(tx.writes) > 0 || tx.touched {
			abort(s.checkWritable())
		}
		return
	}
	pathDue := tx.bucket.Sequence() == pathUnsynced || decodeState(unseal(tx.committed(stateKey()))).LastPass.IsZero()
	changes := tx.finish()
	synced := tx.durable || !s.options.Unsynced
	switch {
	case changes:
		s.commit(tx, synced, pathDue)
	case tx.durable:
		abortOn(s.syncLedger())
	}
	// A transaction that changes nothing may repeat one that was killed at this point.
	mayHaveFreed := tx.frees || !changes
	if tx.durable && mayHaveFreed {
		s.blankFreePages()
	}
}

func (s *Store) commit(tx *Tx, synced, pathDue bool) {
	if tx.grows {
		abortOn(keepRoom(s.ledger.file, tx.pages))
	}
	if pathDue && synced {
		abortOn(s.syncLedgerPath())
		abortOn(tx.bucket.SetSequence(0))
	} else if pathDue {
		abortOn(tx.bucket.SetSequence(pathUnsynced))
	}
	s.ledger.db.NoSync, s.ledger.db.NoGrowSync = !synced, !synced
	if commit := func() { abortOn(tx.bolt.Commit()) }; tx.whole {
		s.Busy(commit) // only a transaction that has read every lease can have much to write
	} else {
		commit()
	}
}

// Sync makes the ledger durable as it stands: a process that was killed in its
// commit may have left that in the page cache alone. Inside a transaction,
// [Tx.Durable] does the same.
func (s *Store) Sync() error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	if s.inTransaction && s.ledger != nil {
		return s.syncLedger()
	}
	return s.Transact(func(tx *Tx) error {
		tx.Durable()
		return nil
	})
}

func (s *Store) syncLedger() error {
	return s.dir.wrap("sync", ledgerFile, unix.Fdatasync(int(s.ledger.file.Fd())))
}

// blankFreePages wipes the header of each free page, which is enough to have it
// found damaged if a meta page ever leads to it before it is written again.
func (s *Store) blankFreePages() {
	pages, blank, wrote := s.pages(), make([]byte, pageHeaderSize), false
	for _, id := range pages.free {
		s.step()
		if at := int64(id) * pages.pageSize; !slices.Equal(pages.readAt(at, pageHeaderSize), blank) {
			must(s.ledger.file.WriteAt(blank, at))
			wrote = true
		}
	}
	if wrote {
		abortOn(s.syncLedger())
	}
}

// keepRoom keeps written blocks behind the last page in use. A delete is a
// write, and this is what lets every DEL commit on a full disk. It also spares
// ordinary commits the journal entry that growing a file costs.
func keepRoom(file *os.File, pages *pageFile) error {
	const minPages = 32
	used := int64(pages.end) * pages.pageSize
	room := minPages*pages.pageSize + used/2
	if pages.size >= used+room {
		return nil
	}
	// Page by page: larger writes make larger folios, which every later commit would write whole.
	zeros := make([]byte, pages.pageSize)
	for at := used; at < used+room+room/2; at += pages.pageSize {
		if _, err := file.WriteAt(zeros, at); err != nil {
			return err
		}
	}
	return nil
}

// syncLedgerPath runs before a ledger's first synced commit, rather than when
// it is created, because its creator may have been killed before doing so.
func (s *Store) syncLedgerPath() error {
	for _, name := range [...]string{ledgerFolder, "."} {
		if err := s.dir.sync(name); err != nil {
			return err
		}
	}
	s.dir.syncAncestors()
	return nil
}

// SyncTime measures how long a sync takes on the disk that holds dir. It gives
// the quickest of three, on a file that has no name and so leaves nothing behind.
func SyncTime(dir string) (time.Duration, error) {
	file, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var times [3]time.Duration
	for i := range times {
		if _, err := file.WriteAt([]byte{byte(i)}, 0); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := unix.Fdatasync(int(file.Fd())); err != nil {
			return 0, &os.PathError{Op: "sync", Path: dir, Err: err}
		}
		times[i] = time.Since(start)
	}
	return slices.Min(times[:]), nil
}
