package sim_test

import (
	"iter"
	"slices"
	"time"
)

// A process is a runtime's operation, or a gc. It runs only while the scheduler lets it.
type process struct {
	*world
	at        vantage
	about     *attachment // if any
	inAdd     bool        // host-ledger's ADD is running
	abandoned bool        // by its caller

	steps   int // that it may take before it stops, or toTheEnd
	running bool
	resume  func() (struct{}, bool)
	yield   func(struct{}) bool
	kill    func()
}

const toTheEnd = -1

// killed unwinds a process. Its deferred calls stand for what the kernel does at an exit.
type killed struct{}

// spawn starts a process, which stops after the given steps unless they are zero.
func (w *world) spawn(at vantage, about *attachment, steps int, body func(*process)) {
	p := &process{world: w, at: at, about: about}
	w.processes = append(w.processes, p)
	p.resume, p.kill = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			w.processes = slices.DeleteFunc(w.processes, func(other *process) bool { return other == p })
			if cause := recover(); cause != nil && cause != (killed{}) {
				panic(cause)
			}
		}()
		p.yield = yield
		body(p)
	})
	p.run(steps)
}

// run lets a process take some steps, or all with zero.
func (p *process) run(steps int) {
	if p.running {
		return
	}
	p.steps, p.running = steps-1, true
	p.resume()
	p.running = false
}

// step ends one step of a process. Anything may happen before its next.
func (p *process) step() {
	p.pass(time.Microsecond)
	p.checkStep()
	if p.steps > 0 {
		p.steps--
	} else if p.steps != toTheEnd && !p.yield(struct{}{}) {
		panic(killed{})
	}
}

// sleep is a step that takes long enough for the others to get on.
func (p *process) sleep() {
	for _, other := range slices.Clone(p.processes) {
		other.run(2)
	}
	p.step()
}

// lock waits for a network's lock, which it returns with the folder that it is in.
func (p *process) lock(net *network) (f *folder, unlock func()) {
	f = net.unlocked()
	f.holder = p
	return f, func() { f.holder = nil }
}

// unlocked runs whoever holds the lock until it lets go.
func (net *network) unlocked() *folder {
	for net.folder.holder != nil {
		net.folder.holder.run(1)
	}
	return net.folder
}
