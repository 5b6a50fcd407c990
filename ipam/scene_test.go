package ipam

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// The tests' node has one network, "pods", on the bridge cni0. It hands out
// 10.0.0.2 to 10.0.0.6, which are written ".2" to ".6". If it is dual-stack it
// also has fd00::2 to fd00::6, which are written "::2" to "::6".

var (
	bootedAt   = time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	beforeBoot = bootedAt.Add(-time.Hour)
	anHourAgo  = bootedAt.Add(time.Hour)
	rightNow   = bootedAt.Add(2 * time.Hour)

	here      = Node{"boot-2", 7}
	nextDoor  = Node{"boot-2", 6} // another network namespace of this kernel
	lastBoot  = Node{"boot-1", 7}
	container = Node{"stand-in", 5} // its boot id is a file bound over the kernel's

	alice  = Owner{strings.Repeat("a", 64), "eth0"}
	bob    = Owner{strings.Repeat("b", 64), "eth0"}
	carol  = Owner{strings.Repeat("c", 64), "eth0"}
	script = Owner{"vip", "eth0"}
	nobody = Owner{}

	cni0 = Port{Veth: true, Bridge: "cni0"}
)

func via(o Owner, ifName string) Owner { return Owner{o.ContainerID, ifName} }

func ip(text string) netip.Addr {
	if strings.HasPrefix(text, ".") {
		return addr("10.0.0" + text)
	}
	if strings.HasPrefix(text, "::") {
		return addr("fd00" + text)
	}
	return addr(text)
}

func ips(text string) (list []netip.Addr) {
	for field := range strings.FieldsSeq(text) {
		list = append(list, ip(field))
	}
	return list
}

// spell is the inverse of ips.
func spell(list []netip.Addr) string {
	return strings.NewReplacer("10.0.0", "", "fd00", "", "[", "", "]", "").Replace(fmt.Sprint(list))
}

// nameOf spells an owner: "alice" on eth0, "alice/net1" on another interface.
func nameOf(o Owner) string {
	names := strings.NewReplacer(alice.ContainerID, "alice", bob.ContainerID, "bob", carol.ContainerID, "carol", "/eth0", "")
	if !o.Known() {
		return "nobody"
	}
	return names.Replace(o.ContainerID + "/" + o.IfName)
}

// A scene is all that a call finds: the config, the folder and the kernel.
type scene struct {
	pool    Pool
	view    View
	leases  []Lease
	records []Record
	policy  Policy
	byGC    bool // the call makes no new node

	// For an ADD:
	pod                          string
	wanted, cursors, latest, odd []netip.Addr
	onNode                       map[netip.Addr]NodeUse
	memories                     []Memory
	wire                         map[netip.Addr]string // who answers for each address
}

// A fact is one thing that is true of a scene.
type fact interface{ holdsIn(*scene) }

// given is a list of facts. With none, an ADD finds an empty node with a local disk.
type given []fact

func (facts given) holdsIn(s *scene) {
	for _, f := range facts {
		f.holdsIn(s)
	}
}

func (facts given) scene() *scene {
	s := &scene{
		pool: Pool{Sets: []RangeSet{{rangeOf("10.0.0.0/29", "10.0.0.1", "10.0.0.6")}}, Wiring: Wiring{Plugin: "bridge", Bridge: "cni0"}},
		view: View{
			Node: here, BootTime: bootedAt, Now: rightNow, Local: true, LocalBoot: true,
			Unread: map[NSID]string{}, Paths: map[string]NSID{}, Cookies: map[string]uint64{}, Cached: map[Owner]string{},
		},
		onNode: map[netip.Addr]NodeUse{}, wire: map[netip.Addr]string{},
	}
	facts.holdsIn(s)
	slices.SortFunc(s.view.Sandboxes, func(a, b Sandbox) int { return int(a.NSID - b.NSID) })
	s.view.Among(s.view.Nodes, !s.byGC)
	return s
}

func (s *scene) judge() *Judge { return NewJudge("pods", s.pool, s.leases, &s.view) }

type setting func(*scene)

func (f setting) holdsIn(s *scene) { f(s) }

// The config.
var (
	dualStack setting = func(s *scene) {
		s.pool.Sets = append(s.pool.Sets, RangeSet{rangeOf("fd00::/125", "fd00::1", "fd00::6")})
	}
	noRanges     setting = func(s *scene) { s.pool.Sets = nil }
	checkOff     setting = func(s *scene) { s.pool.LiveCheck = CheckOff }
	checkNetwork setting = func(s *scene) { s.pool.LiveCheck = CheckNetwork }
	proofOnly    setting = func(s *scene) { s.pool.Reclaim = ReclaimProven }
)

func mainPlugin(name string) setting { return func(s *scene) { s.pool.Wiring = Wiring{Plugin: name} } }

func excluding(first, last string) setting {
	return func(s *scene) { s.pool.Exclude = Spans{{ip(first), ip(last)}} }
}

// The process that looks.
var (
	blindView   setting = func(s *scene) { s.view.Blind = "it lacks CAP_NET_ADMIN" }
	onNFS       setting = func(s *scene) { s.view.Local, s.view.LocalBoot = false, false }
	standInBoot setting = func(s *scene) { s.view.LocalBoot = false }
	seesPins    setting = func(s *scene) { s.view.Searched = true }
	missesAPod  setting = func(s *scene) { s.view.Missed = true }
	fromGC      setting = func(s *scene) { s.byGC = true }
)

// calls are the earlier calls on the network, all made an hour ago.
func calls(nodes ...Node) setting {
	return func(s *scene) {
		for _, node := range nodes {
			s.view.Nodes, _ = s.view.Nodes.called(node, node != container, anHourAgo)
		}
	}
}

func onTheNode(addrs string) setting { return func(s *scene) { s.view.NodeAddrs = ips(addrs) } }

func inCache(o Owner, pod string) setting { return func(s *scene) { s.view.Cached[o] = pod } }

// pin is the path of every lease that has one.
const pin = "/run/netns/pod"

// pinLeadsTo makes it open to a namespace, whose cookie is zero if it could not be read.
func pinLeadsTo(id NSID, cookie uint64) setting {
	return func(s *scene) { s.view.Paths[pin], s.view.Cookies[pin] = id, cookie }
}

// A namespace builds a sandbox, and the call that comes from it.
type namespace struct {
	Sandbox
	caller *Caller
	unread bool
}

func (n namespace) holdsIn(s *scene) {
	s.view.Sandboxes = append(only(s.view.Sandboxes, func(other Sandbox) bool { return other.NSID != n.NSID }), n.Sandbox)
	if n.unread {
		s.view.Unread[n.NSID] = "permission denied"
	}
	if n.caller != nil {
		s.view.Caller = n.caller
	}
}

// netns has nothing in it yet.
func netns(id NSID) namespace { return namespace{Sandbox: Sandbox{NSID: id}} }

// barePod has its addresses on eth0 and no stamp, as host-local's pods do.
func barePod(id NSID, addrs string) namespace { return netns(id).link("eth0", addrs, cni0) }

// vmPod has a link to the node, and whatever address it has is out of sight.
func vmPod(id NSID) namespace { return barePod(id, "") }

// runningPod is as an ADD and its main plugin leave it.
func runningPod(id NSID, o Owner, addrs string) namespace {
	return netns(id).link(o.IfName, addrs, cni0).stamp(o, addrs)
}

func (n namespace) link(name, addrs string, port Port) namespace {
	n.Links = append(slices.Clone(n.Links), Link{Name: name, Addrs: ips(addrs), Port: port})
	return n.with(addrs)
}

// with puts addresses on an interface that does not lead to the node.
func (n namespace) with(addrs string) namespace {
	n.Addrs = slices.Concat(n.Addrs, ips(addrs))
	return n
}

func (n namespace) stamp(o Owner, addrs string) namespace { return n.stampOf("pods", o, addrs) }

func (n namespace) stampOf(network string, o Owner, addrs string) namespace {
	n.Stamps = append(slices.Clone(n.Stamps), Stamp{Owner: o, Network: network, Addrs: ips(addrs)})
	return n
}

func (n namespace) spilled() namespace    { n.Spilled = n.Stamps; return n }
func (n namespace) unreadable() namespace { n.unread = true; return n }
func (n namespace) pinned() namespace     { n.Path = pin; return n }

func (n namespace) mark(o Owner) namespace {
	n.Marks = append(slices.Clone(n.Marks), o)
	return n
}

func (n namespace) named(o Owner, pod string) namespace {
	n.Pods = map[string]string{o.ContainerID: pod}
	return n
}

// checks makes the call a CHECK for an attachment in this namespace.
func (n namespace) checks(o Owner) namespace {
	n.caller = &Caller{Owner: o, NSID: n.NSID, Path: pin}
	for _, l := range n.Links {
		if l.Name == o.IfName {
			n.caller.Addrs, n.caller.HasInterface = l.Addrs, true
		}
	}
	return n
}

// adds makes it an ADD.
func (n namespace) adds(o Owner) namespace {
	n = n.checks(o)
	n.caller.Adding = true
	return n
}

// A stored lease is in the ledger. Unless said otherwise, it is an hour old.
type stored struct{ Lease }

func (l stored) holdsIn(s *scene) { s.leases = append(s.leases, l.Lease) }

// added is what an ADD on this node leaves for a sandbox.
func added(o Owner, addrs string, id NSID) stored {
	ev := Evidence{Node: here, NSID: id, Stamped: id != NoNSID, LocalBoot: true}
	return stored{Lease{Owner: o, Addrs: ips(addrs), Origin: Allocated, Since: anHourAgo, OfSandbox: true, Evidence: ev}}
}

// reserved is what an ADD with no sandbox leaves.
func reserved(o Owner, addrs string) stored {
	return stored{Lease{Owner: o, Addrs: ips(addrs), Origin: Allocated, Since: anHourAgo, Reserved: true, Evidence: Evidence{NSID: NoNSID}}}
}

// imported is known from one of host-local's records alone.
func imported(o Owner, addrs string) stored {
	ev := Evidence{Node: Node{Boot: here.Boot}, NSID: NoNSID, LocalBoot: true}
	return stored{Signs{Owner: o}.Decided(Lease{Owner: o, Addrs: ips(addrs), Origin: Imported, Since: anHourAgo, Evidence: ev})}
}

// adopted was found on an interface, or in a stamp if it has an owner.
func adopted(o Owner, addrs string, id NSID) stored {
	l := added(o, addrs, id)
	l.Origin, l.Evidence.Stamped = Adopted, o.Known()
	return l
}

func (l stored) since(t time.Time) stored     { l.Since = t; return l }
func (l stored) ofPod(name string) stored     { l.Pod = name; return l }
func (l stored) claiming(addrs string) stored { l.Claimed = ips(addrs); return l }
func (l stored) unstamped() stored            { l.Evidence.Stamped = false; return l }
func (l stored) stamped() stored              { l.Evidence.Stamped = true; return l }
func (l stored) inode(n uint64) stored        { l.Evidence.Inode = n; return l }

func (l stored) seenIn(id NSID) stored {
	l.Evidence.Node, l.Evidence.NSID = here, id
	return l
}

func (l stored) madeBy(node Node) stored {
	l.Evidence.Node, l.Evidence.LocalBoot = node, node != container
	return l
}

func (l stored) pinned(cookie uint64) stored {
	l.Evidence.Path, l.Evidence.Cookie = pin, cookie
	return l
}

// byOldRelease takes away what the ledger's first format does not hold.
func (l stored) byOldRelease() stored {
	l.OfSandbox, l.Evidence.LocalBoot, l.Evidence.Cookie = false, false, 0
	return l
}

// recorded is the lease with its own records.
func (l stored) recorded() fact {
	return given{l, files{l.Owner, l.Addrs, l.Since, l.plainReservation()}}
}

// files are the records of one owner.
type files struct {
	owner   Owner
	addrs   []netip.Addr
	written time.Time
	mark    bool
}

func (f files) holdsIn(s *scene) {
	for _, a := range f.addrs {
		s.records = append(s.records, Record{Addr: a, Owner: f.owner, Written: f.written, Reserved: f.mark})
	}
}

func record(o Owner, addrs string) files {
	return files{owner: o, addrs: ips(addrs), written: anHourAgo}
}

func (f files) at(t time.Time) files { f.written = t; return f }
func (f files) marked() files        { f.mark = true; return f }
