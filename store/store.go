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
)

// A Store is one network's folder, under its lock. It is not safe for concurrent use.
type Store struct {
	dir      folder
	lock     *flock.Flock // nil if reading a folder that has no lock file
	readOnly bool
	deadline time.Time // for every lock
	ledger   *ledger   // opened by the first transaction
	buf      []byte    // for reading records
}

// Open creates the folder if need be and takes its lock, waiting until
// deadline at most.
func Open(path string, deadline time.Time) (*Store, error) {
	return open(path, false, deadline)
}

// OpenReadOnly takes the folder's lock as a reader. It creates nothing, and
// fails with fs.ErrNotExist if there is no folder.
func OpenReadOnly(path string, deadline time.Time) (*Store, error) {
	return open(path, true, deadline)
}

func open(path string, readOnly bool, deadline time.Time) (*Store, error) {
	for try := 0; ; try++ {
		s := &Store{readOnly: readOnly, deadline: deadline}
		err := s.acquire(path)
		if err == nil {
			return s, nil
		}
		s.Close()
		again := errors.Is(err, errLockReplaced) || errors.Is(err, fs.ErrNotExist) && !readOnly
		if !again || try == maxLockTries {
			return nil, err
		}
		if !readOnly {
			if err := os.MkdirAll(path, 0o755); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
}

// Close releases the lock. Whatever was committed is on disk already, so
// there is nothing that can fail.
func (s *Store) Close() {
	s.closeLedger()
	if s.lock != nil {
		_ = s.lock.Unlock()
	}
	s.dir.close()
}

// LedgerPath returns where the ledger of the network in dir is.
func LedgerPath(dir string) string {
	return filepath.Join(dir, ledgerFile)
}
