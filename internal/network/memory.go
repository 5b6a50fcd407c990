package network

import (
	"os"
	"runtime/debug"
	"sync"
)

// Left alone, Go's collector lets the heap grow to twice what is in use. A pass
// holds every lease at once, so over very many it sets a soft limit close to
// what it needs. Going over that costs time, and fails nothing.
const (
	manyLeases    = 5000
	bytesPerLease = 1700
	leastLimit    = 16 << 20
)

// usualLimit is the one that the process was started with.
var usualLimit = sync.OnceValue(func() int64 { return debug.SetMemoryLimit(-1) })

func (c *call) limitMemory(leases int) {
	if leases >= manyLeases {
		c.limited = true
		debug.SetMemoryLimit(min(usualLimit(), max(leastLimit, bytesPerLease*int64(leases))))
	}
}

func (c *call) liftMemoryLimit() {
	if c.limited {
		debug.SetMemoryLimit(usualLimit())
	}
}

// GrowStack gives the goroutine all the stack that an ordinary call needs. Go
// would double it three times on the way, and each time look up every frame in
// tables that a new process has yet to fault in.
//
//go:noinline
func GrowStack() byte {
	var room [20 << 10]byte
	return room[os.Getpagesize()%len(room)]
}
