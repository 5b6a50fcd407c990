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

func abortOn(err error) {
	if err != nil {
		abort(err)
	}
}

func must[T any](value T, err error) T {
	abortOn(err)
	return value
}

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

var (
	errPanic  = errors.New("the transaction panicked")
	errNested = errors.New("a transaction is under way already")
)

// Transact runs fn in a transaction. That is committed if fn changed something
// and returned nil. In a store that is read-only, a change is an error.
func (s *Store) Transact(fn func(*Tx) error) error {
	if s.inTransaction {
		return s.dir.wrap("use", ledgerFile, errNested)
	}
	s.inTransaction = true
	var result error
	err := catch(func() {
		defer func() { s.inTransaction = false }()
		tx := s.begin()
		defer tx.rollback()
		tx.load()
		if result = fn(tx); result == nil {
			s.conclude(tx)
			s.publish(tx.events)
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

func (s *Store) begin() *Tx {
	if s.ledger == nil {
		s.openLedger()
	}
	pages := s.pages()
	if s.ledger.db == nil {
		s.ledger.db = must(openBolt(s.ledger.file, s.options.ReadOnly))
	}
	return &Tx{store: s, bolt: must(s.ledger.db.Begin(!s.options.ReadOnly)), pages: pages}
}

func (s *Store) openLedger() {
	flags := unix.O_RDWR
	if s.options.ReadOnly {
		flags = unix.O_RDONLY
	}
	file, err := s.dir.open(ledgerFile, flags)
	switch {
	case leadsNowhere(err):
		abort(ErrNoLedger)
	case errors.Is(err, unix.EISDIR), errors.Is(err, unix.ENXIO):
		damaged("it is not a regular file")
	}
	abortOn(err)
	s.ledger = &ledger{file: file}
	abortOn(s.lockLedger(file))
}

// leadsNowhere reports whether a path could not be followed to its end.
func leadsNowhere(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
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
		// To outgrow its map, bbolt copies all that the transaction has written.
		InitialMmapSize: 64 << 20,
		OpenFile:        func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if err == nil {
		db.AllocSize = 0 // keepRoom grows the file, and leaves no holes in it
	}
	return db, err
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
// release must not or cannot write. It takes no lock, so it cannot judge damage.
func CheckFormat(dir string) error {
	file, err := os.OpenFile(LedgerPath(dir), os.O_RDWR|unix.O_NONBLOCK, 0)
	if leadsNowhere(err) || isAny(err, unix.EISDIR, unix.ENXIO) {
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
