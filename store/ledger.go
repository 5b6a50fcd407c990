package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// The ledger sits in a subfolder because host-local's GC deletes every file
// that it does not know beside its records.
const (
	ledgerFolder = "ledger"
	ledgerFile   = ledgerFolder + "/leases.db"
)

var (
	// ErrNoLedger means that the network has no ledger yet.
	ErrNoLedger = errors.New("there is no ledger")
	// ErrDamaged means that the ledger's bytes are wrong. Create replaces it.
	ErrDamaged = errors.New("the ledger is damaged")
	// ErrNewerFormat means that a later release wrote the ledger.
	ErrNewerFormat = errors.New("the ledger has a newer format version than this release of host-ledger reads; upgrade it")
)

type ledger struct {
	file *os.File
	db   *bbolt.DB // nil until the pages have passed their first check
}

// aborted carries an error out of a transaction, so that no caller ever acts
// on what a failed read returned.
type aborted struct{ err error }

func abort(err error) { panic(aborted{err}) }

func damaged(format string, args ...any) {
	abort(fmt.Errorf("%w: "+format, append([]any{ErrDamaged}, args...)...))
}

// catch runs fn and returns the error that it aborts with. Any other panic,
// such as bbolt's or a fault in its memory map, becomes an error too.
func catch(fn func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case aborted:
			err = cause.err
		default:
			err = fmt.Errorf("%w: %v", errPanic, cause)
		}
	}()
	fn()
	return nil
}

var errPanic = errors.New("the transaction panicked")

// Transact runs fn in a transaction. That is committed, and synced, if fn
// changed something and returned nil.
func (s *Store) Transact(fn func(*Tx) error) error {
	var result error
	err := catch(func() {
		tx := s.begin()
		defer tx.rollback()
		tx.load()
		if result = fn(tx); result == nil && tx.dirty {
			s.commit(tx)
		}
	})
	if err == nil {
		return result
	}
	if errors.Is(err, errPanic) && s.ledger != nil {
		// A panic alone is no proof of damage.
		if found := catch(func() { s.pages().checkAll() }); found != nil {
			err = found
		}
		s.ledger.db = nil // it may hold its own mutexes, so closing it could hang
	}
	s.closeLedger()
	if errors.As(err, new(*fs.PathError)) || errors.As(err, new(*LockError)) {
		return err
	}
	return s.dir.wrap("use", ledgerFile, err)
}

// Sync makes durable what a transaction has just read: a process that was
// killed in its commit may have left that in the page cache alone.
func (s *Store) Sync() error {
	return s.dir.wrap("sync", ledgerFile, unix.Fdatasync(int(s.ledger.file.Fd())))
}

func (s *Store) begin() *Tx {
	if s.ledger == nil {
		s.openLedger()
	}
	pages := s.pages()
	if s.ledger.db == nil {
		s.ledger.db = must(openBolt(s.ledger.file, s.readOnly))
	}
	return &Tx{bolt: must(s.ledger.db.Begin(!s.readOnly)), pages: pages}
}

func must[T any](value T, err error) T {
	if err != nil {
		abort(err)
	}
	return value
}

func (s *Store) openLedger() {
	flags := unix.O_RDWR
	if s.readOnly {
		flags = unix.O_RDONLY
	}
	file, err := s.dir.open(ledgerFile, flags)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		abort(ErrNoLedger)
	case errors.Is(err, unix.EISDIR):
		damaged("it is not a regular file")
	case err != nil:
		abort(err)
	}
	s.ledger = &ledger{file: file}
	if err := s.lockLedger(file); err != nil {
		abort(err)
	}
}

func (s *Store) pages() *pageFile {
	info := must(s.ledger.file.Stat())
	if !info.Mode().IsRegular() {
		damaged("it is not a regular file")
	}
	return openPages(s.ledger.file, info.Size())
}

func openBolt(file *os.File, readOnly bool) (*bbolt.DB, error) {
	db, err := bbolt.Open(file.Name(), 0o600, &bbolt.Options{
		ReadOnly:     readOnly,
		NoStatistics: true,
		OpenFile:     func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if err == nil {
		db.AllocSize = 0 // keepRoom grows the file, and leaves no holes in it
	}
	return db, err
}

func (s *Store) commit(tx *Tx) {
	tx.finish()
	var err error
	if tx.grows {
		err = keepRoom(s.ledger.file, tx.pages)
	}
	if err == nil && tx.first {
		err = s.syncLedgerPath()
	}
	if err == nil {
		err = tx.bolt.Commit()
	}
	if err != nil {
		abort(err)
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

// syncLedgerPath runs before a ledger's first commit, rather than when it is
// created, because its creator may have been killed before doing so.
func (s *Store) syncLedgerPath() error {
	if err := errors.Join(s.dir.sync(ledgerFolder), s.dir.sync(".")); err != nil {
		return err
	}
	s.dir.syncAncestors()
	return nil
}

func (s *Store) closeLedger() {
	if s.ledger == nil {
		return
	}
	if s.ledger.db != nil {
		_ = s.ledger.db.Close()
	} else {
		// Closing would not drop the lock while a memory map remains.
		_ = unix.Flock(int(s.ledger.file.Fd()), unix.LOCK_UN)
		_ = s.ledger.file.Close()
	}
	s.ledger = nil
}

// CheckFormat returns an error if the network in dir has a ledger that this
// release must not touch. It takes no lock, so it cannot judge damage.
func CheckFormat(dir string) error {
	file, err := os.OpenFile(LedgerPath(dir), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if err := catch(func() { openPages(file, must(file.Stat()).Size()) }); errors.Is(err, ErrNewerFormat) {
		return &fs.PathError{Op: "use", Path: file.Name(), Err: err}
	}
	return nil
}
