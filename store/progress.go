package store

import (
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// A wait for a lock ends only when nothing has happened under it for a while.
// Those who wait learn what happens from the outside, so that it works whichever
// program holds the lock:
//
//   - A record comes or goes, which changes the folder's time.
//   - A commit changes the ledger's time.
//   - A store that is busy with long work sets the time of the lock file.
//   - The lock passes to another writer, as /proc/locks shows.
//
// A waiter causes none of these, so a crowd behind a stuck holder cannot keep
// itself waiting.

const (
	signInterval = 20 * time.Millisecond  // between the signs of a busy store
	maxPause     = 100 * time.Millisecond // between a waiter's looks
)

// A queue is a lock as seen by one who waits for it.
type queue struct {
	Options
	dir, lock string
	deadline  time.Time // zero if there is none

	moved  time.Time // when progress was last seen
	times  fileTimes
	asked  time.Time // when /proc/locks was last read, or progress seen
	writer string    // who had the lock then; empty if that is not known
}

// fileTimes are those of the folder, the ledger and the lock file. They are
// only ever compared for equality, so setting the clock does no harm.
type fileTimes [3]unix.Timespec

func (s *Store) watchQueue(dir, lock string) *queue {
	now := time.Now()
	return &queue{Options: s.options, dir: dir, lock: lock, deadline: s.deadline, moved: now, asked: now, times: timesIn(dir)}
}

func timesIn(dir string) (times fileTimes) {
	for i, name := range [...]string{".", ledgerFile, lockFile} {
		var st unix.Stat_t
		if unix.Stat(filepath.Join(dir, name), &st) == nil {
			times[i] = st.Mtim
		}
	}
	return times
}

// timeLeft is how long the wait goes on if nothing happens.
func (q *queue) timeLeft() time.Duration {
	if !q.deadline.IsZero() {
		return time.Until(q.deadline)
	}
	return q.Patience - time.Since(q.moved)
}

// pause is the time until the next look.
func (q *queue) pause() time.Duration {
	return max(time.Millisecond, min(q.Patience/16, maxPause, q.timeLeft()))
}

// look returns an error if it is time to leave the queue.
func (q *queue) look() error {
	if q.Gone != nil && q.Gone() {
		return ErrGone
	}
	if q.filesChanged() || q.changedHands() {
		q.moved = time.Now()
		if q.OnProgress != nil {
			q.OnProgress()
		}
	}
	if q.timeLeft() > 0 {
		return nil
	}
	holder, _ := lockHolder(q.lock)
	return &LockError{q.lock, holder}
}

func (q *queue) filesChanged() bool {
	times := timesIn(q.dir)
	if times == q.times {
		return false
	}
	q.times, q.asked, q.writer = times, time.Now(), ""
	return true
}

// changedHands notices calls that write nothing, such as host-local's on a full
// pool. Reading /proc/locks holds up every lock on the machine, so it is done
// seldom, and only once the files have been still for a while.
func (q *queue) changedHands() bool {
	if time.Since(q.asked) < q.Patience/4 {
		return false
	}
	q.asked = time.Now()
	holder, writes := lockHolder(q.lock)
	if !writes {
		return false // readers that overlap can keep a writer out for ever
	}
	before := q.writer
	q.writer = holder
	return before != "" && before != holder
}

// step is called at each step of work that grows with the leases. Now and then
// it shows those who wait that the work goes on.
func (s *Store) step() {
	if time.Since(s.lastSign) >= signInterval {
		s.showProgress()
	}
}

func (s *Store) showProgress() {
	if !s.options.ReadOnly {
		_ = unix.UtimesNanoAt(s.dir.fd, lockFile, nil, 0) // without it a waiter gives up early, no more
	}
	s.lastSign = time.Now()
	if s.options.OnProgress != nil {
		s.options.OnProgress()
	}
}

// Busy runs work that cannot stop to show its progress. For those who wait, it
// makes progress whenever it uses the processor, and none while it waits for the
// disk or the kernel. So work must have an end, and must not use the store.
func (s *Store) Busy(work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := unix.Gettid()
	used := processorTime(thread)
	done, stopped := make(chan struct{}), make(chan struct{})
	signs := time.AfterFunc(signInterval, func() {
		defer close(stopped)
		for {
			if now := processorTime(thread); now != used {
				used = now
				s.showProgress()
			}
			select {
			case <-done:
				return
			case <-time.After(signInterval):
			}
		}
	})
	defer func() {
		if !signs.Stop() {
			close(done)
			<-stopped
		}
	}()
	work()
}

// processorTime returns how long one of this process's threads has run.
func processorTime(thread int) (used unix.Timespec) {
	const ofThread = 6                                       // CPUCLOCK_PERTHREAD_MASK | CPUCLOCK_SCHED
	_ = unix.ClockGettime(int32(^thread<<3|ofThread), &used) // without it a waiter gives up early, no more
	return used
}
