package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

const (
	lockFile     = "lock"
	maxLockTries = 100
)

var errLockReplaced = errors.New("the lock file keeps being replaced")

// A LockError is a lock that stayed with another process until the deadline.
type LockError struct {
	Path   string
	Holder string // its PID, if that could be found
}

func (e *LockError) Error() string {
	if e.Holder == "" {
		return fmt.Sprintf("timed out waiting for the lock %s", e.Path)
	}
	return fmt.Sprintf("timed out waiting for the lock %s, held by PID %s", e.Path, e.Holder)
}

// acquire takes host-local's lock, and then makes sure that it is still the
// file in the folder: a lock that was unlinked excludes nobody.
func (s *Store) acquire(path string) (err error) {
	s.lock, err = s.waitForLock(filepath.Join(path, lockFile))
	if err != nil && (!s.readOnly || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	if s.dir, err = openFolder(path); err != nil || s.lock == nil {
		return err
	}
	held, err := s.lock.Stat()
	if err != nil {
		return err
	}
	current, err := s.dir.stat(lockFile, 0)
	if st := held.Sys().(*syscall.Stat_t); errors.Is(err, fs.ErrNotExist) || err == nil && (st.Dev != current.Dev || st.Ino != current.Ino) {
		return s.dir.wrap("lock", lockFile, errLockReplaced)
	}
	return err
}

func (s *Store) waitForLock(path string) (*flock.Flock, error) {
	flags := os.O_RDONLY | unix.O_NONBLOCK
	if !s.readOnly {
		flags |= os.O_CREATE
	}
	lock := flock.New(path, flock.SetFlag(flags), flock.SetPermissions(0o750))
	try, wait := lock.TryLock, lock.Lock
	if s.readOnly {
		try, wait = lock.TryRLock, lock.RLock
	}
	if locked, err := try(); err != nil {
		return nil, err
	} else if locked {
		return lock, nil
	}

	// Queue in the kernel rather than poll. That wait cannot be cancelled, so a
	// waiter that was given up on hands the lock back when it gets it.
	granted, abandoned := make(chan error), make(chan struct{})
	go func() {
		err := wait()
		for errors.Is(err, unix.EINTR) {
			err = wait()
		}
		select {
		case granted <- err:
		case <-abandoned:
			_ = lock.Unlock()
		}
	}()
	select {
	case err := <-granted:
		if err != nil {
			return nil, err
		}
		return lock, nil
	case <-time.After(time.Until(s.deadline)):
		close(abandoned)
		return nil, &LockError{path, lockHolder(path)}
	}
}

// lockLedger takes the lock that bbolt will ask for, ahead of it, so that the
// pages are checked under it too. It is contended only if the folder's lock
// file was deleted while held, or if some other program has the ledger open.
func (s *Store) lockLedger(f *os.File) error {
	how := unix.LOCK_EX
	if s.readOnly {
		how = unix.LOCK_SH
	}
	for {
		err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return s.dir.wrap("lock", ledgerFile, err)
		}
		if time.Now().After(s.deadline) {
			return &LockError{f.Name(), lockHolder(f.Name())}
		}
		time.Sleep(time.Millisecond)
	}
}

// lockHolder looks the file up in /proc/locks, whose lines read
// "1: FLOCK ADVISORY WRITE 4711 08:01:131 0 EOF". Waiters have "->" in theirs.
func lockHolder(path string) string {
	var st unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Stat(path, &st) != nil {
		return ""
	}
	dev := uint64(st.Dev) //nolint:unconvert // its type depends on the architecture
	file := fmt.Sprintf("%02x:%02x:%d", unix.Major(dev), unix.Minor(dev), st.Ino)
	for line := range strings.Lines(string(locks)) {
		if f := strings.Fields(line); slices.Index(f, file) == 5 && f[1] == "FLOCK" && f[4] != "0" {
			return f[4]
		}
	}
	return ""
}
