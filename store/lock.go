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

// ErrGone ends a wait for a lock once [Options.Gone] has reported true.
var ErrGone = errors.New("the caller has gone")

var errLockReplaced = errors.New("the lock file keeps being replaced")

// A LockError is a lock that stayed with another process for too long.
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

// acquire takes host-local's lock and opens the folder. Where something else
// has the lock file's name, host-local cannot run, and the folder itself is
// what is locked.
func (s *Store) acquire(path string) (err error) {
	name := lockFile
	s.lock, err = s.waitForLock(path, name)
	if errors.As(err, new(*fs.PathError)) && isOtherThanFile(filepath.Join(path, name)) {
		name = "."
		s.lock, err = s.waitForLock(path, name)
	}
	nothingToLock := s.options.ReadOnly && errors.Is(err, fs.ErrNotExist)
	if err != nil && !nothingToLock {
		return err
	}
	if s.dir, err = openFolder(path); err != nil || nothingToLock {
		return err
	}
	return s.checkLockIs(name)
}

func isOtherThanFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && !info.Mode().IsRegular()
}

// checkLockIs makes sure that what is locked is still in the folder: a lock
// that was unlinked excludes nobody.
func (s *Store) checkLockIs(name string) error {
	info, err := s.lock.Stat()
	if err != nil {
		return err
	}
	current, err := s.dir.stat(name, 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if held := info.Sys().(*syscall.Stat_t); held.Dev != current.Dev || held.Ino != current.Ino {
		return s.dir.wrap("lock", name, errLockReplaced)
	}
	return nil
}

func (s *Store) waitForLock(dir, name string) (*flock.Flock, error) {
	flags := os.O_RDONLY | unix.O_NONBLOCK
	if !s.options.ReadOnly && name == lockFile {
		flags |= os.O_CREATE
	}
	lock := flock.New(filepath.Join(dir, name), flock.SetFlag(flags), flock.SetPermissions(0o750))
	try, wait := lock.TryLock, lock.Lock
	if s.options.ReadOnly {
		try, wait = lock.TryRLock, lock.RLock
	}
	if locked, err := try(); err != nil {
		return nil, err
	} else if locked {
		return lock, nil
	}

	// Queue in the kernel rather than poll. That wait cannot be interrupted, so
	// a waiter that was given up on hands the lock back when it gets it.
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
	for queue := s.watchQueue(dir, lock.Path()); ; {
		select {
		case err := <-granted:
			if err != nil {
				return nil, err
			}
			return lock, nil
		case <-time.After(queue.pause()):
		}
		if err := queue.look(); err != nil {
			close(abandoned)
			return nil, err
		}
	}
}

// lockLedger takes the lock that bbolt will ask for, ahead of it, so that the
// pages are checked under it too. It is contended only if the folder's lock
// file was deleted while held, or if some other program has the ledger open.
func (s *Store) lockLedger(f *os.File) error {
	how := unix.LOCK_EX
	if s.options.ReadOnly {
		how = unix.LOCK_SH
	}
	var queue *queue
	for {
		err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return s.dir.wrap("lock", ledgerFile, err)
		}
		if queue == nil {
			queue = s.watchQueue(s.dir.name, f.Name())
		}
		time.Sleep(time.Millisecond)
		if err := queue.look(); err != nil {
			return err
		}
	}
}

// lockHolder looks the file up in /proc/locks, whose lines read
// "1: FLOCK ADVISORY WRITE 4711 08:01:131 0 EOF". Waiters have "->" in theirs.
// It returns a holder's PID, if there is one to be seen, and whether it writes.
func lockHolder(path string) (pid string, writes bool) {
	var st unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Stat(path, &st) != nil {
		return "", false
	}
	dev := uint64(st.Dev) //nolint:unconvert // its type depends on the architecture
	file := fmt.Sprintf("%02x:%02x:%d", unix.Major(dev), unix.Minor(dev), st.Ino)
	for line := range strings.Lines(string(locks)) {
		if f := strings.Fields(line); slices.Index(f, file) == 5 && f[1] == "FLOCK" && f[4] != "0" {
			return f[4], f[3] == "WRITE"
		}
	}
	return "", false
}
