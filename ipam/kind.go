package ipam

import (
	"path"
	"slices"
	"strings"
)

// Signs are what is known of who made a lease, when it enters the ledger.
type Signs struct {
	Owner     Owner
	NamesPod  bool   // CNI_ARGS does
	DeadEnd   string // CNI_NETNS, if it was given and leads to no sandbox
	Marked    bool   // its record has a reservation's mark
	Interface bool   // a main plugin has made its interface, or is about to
	Cached    bool   // a runtime's cache has the attachment
}

// OfSandbox decides the kind of a lease: it reports whether a runtime made it
// for a sandbox. Any other lease is somebody's reservation.
func (s Signs) OfSandbox() bool {
	if s.Marked {
		return false
	}
	if s.DeadEnd != "" && !meansSandbox(s.DeadEnd) {
		return false
	}
	return !s.Owner.Known() || s.NamesPod || s.Interface || s.Cached || generated(s.Owner.ContainerID)
}

// Decided returns the lease with the kind that the signs show.
func (s Signs) Decided(l Lease) Lease {
	l.OfSandbox = s.OfSandbox()
	l.Reserved = !l.OfSandbox
	return l
}

// meansSandbox reports whether a path that leads to no namespace was meant to,
// unlike a script's "dummy".
func meansSandbox(netns string) bool {
	return slices.ContainsFunc([]string{"/run/", "/var/run/", "/proc/"}, func(folder string) bool {
		return strings.HasPrefix(path.Clean(netns), folder)
	})
}

const digits = "0123456789"

// generated reports whether a program made up the container ID, rather than a person.
func generated(id string) bool {
	words := strings.Split(id, "-")
	last := words[len(words)-1]
	// Kubernetes' runtimes and podman send these digits alone, and nerdctl behind its namespace.
	return isHex(last, 64) || isUUID(words) || isCnitools(id) || isBuildahs(last) || isBuildKits(id)
}

// isUUID is for Nomad, which sends the ID of an allocation.
func isUUID(words []string) bool {
	return slices.EqualFunc(words, []int{8, 4, 4, 4, 12}, isHex)
}

func isCnitools(id string) bool {
	hash, found := strings.CutPrefix(id, "cnitool-")
	return found && isHex(hash, 20)
}

// isBuildahs knows the name of a temporary folder, which ends in a random 32-bit number.
func isBuildahs(word string) bool {
	number, found := strings.CutPrefix(word, "buildah")
	return found && len(number) >= 6 && madeOf(number, digits)
}

// isBuildKits knows 25 random digits in base 36. A name of that length has no
// digit in it, or only at its end.
func isBuildKits(id string) bool {
	return len(id) == 25 && madeOf(id, digits+"abcdefghijklmnopqrstuvwxyz") && strings.ContainsAny(strings.TrimRight(id, digits), digits)
}

func isHex(s string, length int) bool { return len(s) == length && madeOf(s, digits+"abcdef") }

func madeOf(s, alphabet string) bool { return strings.Trim(s, alphabet) == "" }
