package store

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const patience = 500 * time.Millisecond

// waitBehind returns how a wait for the holder's lock ends, if the holder lets go once hold returns.
func waitBehind(holder *Store, options Options, hold func()) error {
	result := make(chan error)
	go func() {
		s, err := OpenWith(holder.dir.name, options)
		if err == nil {
			s.Close()
		}
		result <- err
	}()
	hold()
	holder.Close()
	return <-result
}

func TestProgressKeepsAWaiterWaiting(t *testing.T) {
	record := leaseNumber(1)
	for name, work := range map[string]func(*testing.T, *Store){
		"records come and go": func(t *testing.T, s *Store) { // as under host-local, with no help from the store
			path := s.dir.path(record.Addrs[0].String())
			check(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Remove(path)))
		},
		"commits": func(t *testing.T, s *Store) {
			s.lastSign = time.Now().Add(time.Hour) // as under an earlier release, which gives no sign of its own
			transact(t, s, allocate(record))
		},
		"reading": func(t *testing.T, s *Store) { transact(t, s, func(tx *Tx) { tx.Leases() }) },
		"computing": func(_ *testing.T, s *Store) {
			s.Busy(func() {
				for start := time.Now(); time.Since(start) < 2*patience; {
					runtime.Gosched()
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			holder, err := OpenWith(t.TempDir(), Options{Unsynced: true})
			check(t, err)
			check(t, holder.Create(ErrNoLedger))
			var told atomic.Int32
			check(t, waitBehind(holder, Options{Patience: patience, OnProgress: func() { told.Add(1) }}, func() {
				for start := time.Now(); time.Since(start) < 3*patience; time.Sleep(10 * time.Millisecond) {
					work(t, holder)
				}
			}))
			if told.Load() < 2 {
				t.Errorf("the waiter was told of progress %d times", told.Load())
			}
		})
	}
}

// Waiters that come and go must not pass for progress.
func TestStuckHolderTimesEveryWaiterOut(t *testing.T) {
	t.Parallel()
	holder := openStore(t, t.TempDir())
	var crowd sync.WaitGroup
	for range 20 {
		crowd.Go(func() {
			moved, start := false, time.Now()
			_, err := OpenWith(holder.dir.name, Options{Patience: patience, OnProgress: func() { moved = true }})
			if !errors.As(err, new(*LockError)) || moved || time.Since(start) < patience {
				t.Errorf("got %v after %v; progress seen: %t", err, time.Since(start), moved)
			}
		})
		time.Sleep(patience / 10)
	}
	crowd.Wait()
}

func TestWaiterLeavesOnceItsCallerHasGone(t *testing.T) {
	holder, looks := openStore(t, t.TempDir()), 0
	_, err := OpenWith(holder.dir.name, Options{Patience: time.Hour, Gone: func() bool { looks++; return looks == 2 }})
	if !errors.Is(err, ErrGone) {
		t.Fatalf("got %v, want %v", err, ErrGone)
	}
	holder.Close()
	openStore(t, holder.dir.name) // the one that left has not kept the lock
}
