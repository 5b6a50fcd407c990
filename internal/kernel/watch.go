package kernel

import (
	"fmt"
	"os"
	"strings"
)

// WatchMount returns a check that fails once dir has been cut off from the node.
// A container's mount follows its folder when that is deleted or moved aside,
// and only a new container sees the folder that takes its place.
func WatchMount(dir string) (check func() error) {
	look := func() (mount, os.FileInfo) {
		existing, _ := existingAncestor(dir)
		m, _ := mountOf(existing) // what cannot be looked at is not known to be cut off
		top, _ := os.Stat(m.point)
		return m, top
	}
	first, firstTop := look()
	return func() error {
		now, top := look()
		deleted := strings.HasSuffix(now.root, "//deleted")
		moved := now.root != first.root && os.SameFile(top, firstTop)
		if deleted || moved {
			return fmt.Errorf("the folder that is mounted at %s was replaced on the node; restart this container", now.point)
		}
		return nil
	}
}
