//go:build vm

package vm_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// A stage is how far an attachment had come, as its caller knew it.
type stage string

const (
	adding   stage = "adding"
	added    stage = "added"
	deleting stage = "deleting"
	deleted  stage = "deleted"
	rebooted stage = "rebooted" // a pod that ended with its boot
)

// A note is what a caller knows of one attachment.
type note struct {
	ID          string
	Reservation bool
	Stage       stage
	Addrs       Addrs
}

// inDoubt reports whether the caller has asked and had no answer, so that either outcome is right.
func (n note) inDoubt() bool { return n.Stage == adding || n.Stage == deleting }

func (n note) clashesWith(other note) bool {
	bothHeld := n.Stage == added && other.Stage == added
	return bothHeld && slices.ContainsFunc(n.Addrs, func(addr netip.Addr) bool { return slices.Contains(other.Addrs, addr) })
}

// A journal keeps the latest note of each attachment through power cuts, as a file in notesDir.
type journal struct {
	mu    sync.Mutex
	notes map[string]note // by ID
}

func openJournal(node *Node) *journal {
	paths, err := filepath.Glob(filepath.Join(notesDir, "*.json"))
	node.Must(err)
	j := &journal{notes: map[string]note{}}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		node.Must(err)
		var n note
		node.Must(json.Unmarshal(data, &n))
		j.notes[n.ID] = n
	}
	return j
}

// write returns once the note, moved on to the stage, is on the disk.
// It refuses a note with an address that another attachment holds.
func (j *journal) write(n note, reached stage) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	n.Stage = reached
	for _, other := range j.notes {
		if n.clashesWith(other) {
			return fmt.Errorf("a duplicate: %+v and %+v", n, other)
		}
	}
	j.notes[n.ID] = n
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	draft := filepath.Join(notesDir, "draft")
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(notesDir, n.ID+".json"))
}

func (j *journal) all() []note {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Collect(maps.Values(j.notes))
}

// held returns the addresses whose ADD was acknowledged and whose DEL has not begun.
func (j *journal) held() owners {
	held := owners{}
	for _, n := range j.all() {
		if n.Stage == added {
			held.add(n.ID, n.Addrs)
		}
	}
	return held
}
