// Package store keeps one network's state on disk: host-local's lock and
// records, and the ledger beside them. docs/format.md describes the files.
package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/host-ledger/host-ledger/ipam"
)

var errReadOnly = errors.New("the store was opened read-only")

// A Store is one network's folder, under its lock. It is not safe for concurrent use.
type Store struct {
	options  Options
	deadline time.Time // for every lock, whatever the progress; zero if there is none

	dir           folder
	lock          *flock.Flock // nil if reading a folder that has no lock file
	ledger        *ledger      // opened by the first transaction
	inTransaction bool
	buf           []byte    // for reading records
	lastSign      time.Time // when this store last showed progress to those who wait
}

// Options say how a store is opened.
type Options struct {
	// ReadOnly takes the lock as a reader. Nothing is created, every method
	// that would write fails, and a missing folder gives fs.ErrNotExist.
	ReadOnly bool
	// Unsynced makes commits sync nothing, except after [Tx.Durable]. A power
	// cut can then undo commits or damage the ledger.
	Unsynced bool
	// Patience is how long to wait for a lock while nobody makes progress under it.
	Patience time.Duration
	// Gone, if set, is asked now and then during a wait for a lock. Once it
	// reports true, the wait ends with [ErrGone].
	Gone func() bool
	// OnProgress, if set, is called now and then while the queue for the lock
	// moves and while this store does long work. Any goroutine may call it.
	OnProgress func()
	// OnEvent, if set, is told of each event of the history once it has been
	// committed. The lock is held meanwhile.
	OnEvent func(Event)
	// Rules say what to remember of the leases that end. If they need no
	// memories, those that the ledger has from its last ADD apply.
	Rules ipam.Rules
	// Clock, if set, dates memories better than the wall clock alone.
	Clock func() ipam.Moment
}

// OpenWith creates the folder if need be and takes its lock.
func OpenWith(path string, options Options) (*Store, error) {
	return open(path, options, time.Time{})
}

// Open creates the folder if need be and takes its lock, waiting until
// deadline at most.
func Open(path string, deadline time.Time) (*Store, error) {
	return open(path, Options{Patience: time.Until(deadline)}, deadline)
}

// OpenReadOnly takes the folder's lock as a reader, waiting until deadline at
// most. It creates nothing, and fails with fs.ErrNotExist if there is no folder.
func OpenReadOnly(path string, deadline time.Time) (*Store, error) {
	return open(path, Options{ReadOnly: true, Patience: time.Until(deadline)}, deadline)
}

func open(path string, options Options, deadline time.Time) (*Store, error) {
	for try := 0; ; try++ {
		s := &Store{options: options, deadline: deadline, dir: noFolder, lastSign: time.Now()}
		err := s.acquire(path)
		if err == nil {
			s.step() // after a wait, to have the lock is progress
			return s, nil
		}
		s.Close()
		if try == maxLockTries {
			return nil, err
		}
		if errors.Is(err, errLockReplaced) {
			continue
		}
		if options.ReadOnly || !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if err := os.MkdirAll(path, 0o755); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
}

// Close releases the lock. Whatever was committed has been written already, so
// there is nothing that can fail. Any later use of the store gives an error.
func (s *Store) Close() {
	s.closeLedger()
	if s.lock != nil {
		_ = s.lock.Unlock()
	}
	s.dir.close()
}

// checkWritable is the first step of every method that writes.
func (s *Store) checkWritable() error {
	if s.options.ReadOnly {
		return s.dir.wrap("write in", ".", errReadOnly)
	}
	return nil
}

// LedgerPath returns where the ledger of the network in dir is.
func LedgerPath(dir string) string {
	return filepath.Join(dir, ledgerFile)
}
