package store

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"io"
	"slices"
	"sort"
)

// bbolt trusts its file: on a damaged page it can loop, exhaust memory or
// fault beyond the reach of recover. So it is shown no page that was not first
// checked here, by code that reads copies and cannot do any of those. An
// ordinary call checks just the pages on the way to its keys.

// The layout of bbolt's file format, version 2.
const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2

	pageHeaderSize   = 16 // id u64, kind u16, count u16, overflow u32
	elementSize      = 16
	metaSize         = 64
	bucketHeaderSize = 16 // root u64, sequence u64

	branchKind   = 0x01
	leafKind     = 0x02
	metaKind     = 0x04
	freelistKind = 0x10
)

// Bounds far beyond any ledger, which keep the checks' time and memory small.
const (
	maxDepth     = 16
	maxPageBytes = 16 << 20
)

var native = binary.NativeEndian

type pageID uint64

// A page is a node of the B+tree, known to be well formed.
type page struct {
	span     pageID // how many pages of the file it covers
	keys     [][]byte
	values   [][]byte // of a leaf
	children []pageID // of a branch
}

// A pageFile is the newest committed state of a bbolt file with one bucket.
// Its methods abort the transaction when they meet damage.
type pageFile struct {
	file     io.ReaderAt
	size     int64
	pageSize int64
	end      pageID   // the first page that is not in use
	free     []pageID // ascending
	overhead []pageID // the pages of the freelist and of the list of buckets
	root     pageID   // of the bucket; zero if it is inline, and so checked already
	checked  map[pageID]*page
}

type meta struct {
	pageSize            int64
	root, freelist, end pageID
	txid                uint64
}

func openPages(file io.ReaderAt, size int64) *pageFile {
	f := &pageFile{file: file, size: size, checked: map[pageID]*page{}}
	// bbolt would settle for one good meta page, and so lose a commit in silence.
	m := f.readMeta(0, 0, size)
	if other := f.readMeta(1, m.pageSize, size); other.txid > m.txid {
		m = other
	}
	f.pageSize, f.end = m.pageSize, m.end
	if m.end > pageID(size/m.pageSize) {
		damaged("the file is cut short: %d bytes of %d pages", size, m.end)
	}
	f.readBuckets(m.root)
	f.readFreelist(m.freelist)
	return f
}

func (f *pageFile) readAt(offset, length int64) []byte {
	buf := make([]byte, length)
	if _, err := f.file.ReadAt(buf, offset); err != nil {
		abort(err)
	}
	return buf
}

func (f *pageFile) readMeta(id pageID, offset, size int64) meta {
	if size < offset+pageHeaderSize+metaSize {
		damaged("the file is cut short: %d bytes", size)
	}
	raw := f.readAt(offset, pageHeaderSize+metaSize)
	body := raw[pageHeaderSize:]
	if native.Uint32(body) != boltMagic || native.Uint64(body[metaSize-8:]) != metaChecksum(body) {
		damaged("meta page %d is not valid", id)
	}
	if native.Uint32(body[4:]) != boltVersion {
		abort(ErrNewerFormat)
	}
	word := func(at int) pageID { return pageID(native.Uint64(body[at:])) }
	m := meta{int64(native.Uint32(body[8:])), word(16), word(32), word(40), uint64(word(48))}
	if pageID(native.Uint64(raw)) != id || native.Uint16(raw[8:]) != metaKind || m.pageSize < 1024 || m.pageSize > maxPageBytes {
		damaged("meta page %d is not valid", id)
	}
	return m
}

func metaChecksum(body []byte) uint64 {
	sum := fnv.New64a()
	sum.Write(body[:metaSize-8])
	return sum.Sum64()
}

// readRaw returns a page with its overflow.
func (f *pageFile) readRaw(id pageID) []byte {
	if id < 2 || id >= f.end {
		damaged("a page refers to page %d of %d", id, f.end)
	}
	raw := f.readAt(int64(id)*f.pageSize, f.pageSize)
	if got := pageID(native.Uint64(raw)); got != id {
		damaged("page %d says that it is page %d", id, got)
	}
	overflow := int64(native.Uint32(raw[12:]))
	if pageID(overflow) >= f.end-id || overflow*f.pageSize > maxPageBytes {
		damaged("page %d runs past the end of the file", id)
	}
	if overflow > 0 {
		raw = f.readAt(int64(id)*f.pageSize, (overflow+1)*f.pageSize)
	}
	return raw
}

func (f *pageFile) addOverhead(id pageID, raw []byte) {
	for i := range int64(len(raw)) / f.pageSize {
		f.overhead = append(f.overhead, id+pageID(i))
	}
}

func (f *pageFile) readFreelist(id pageID) {
	raw := f.readRaw(id)
	f.addOverhead(id, raw)
	count, ids := uint64(native.Uint16(raw[10:])), raw[pageHeaderSize:]
	if count == 0xFFFF {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(raw[8:]) != freelistKind || count > uint64(len(ids)/8) {
		damaged("page %d is not a freelist", id)
	}
	f.free = make([]pageID, count)
	for i := range f.free {
		free := pageID(native.Uint64(ids[8*i:]))
		if free < 2 || free >= f.end || i > 0 && free <= f.free[i-1] || slices.Contains(f.overhead, free) {
			damaged("the freelist has a wrong entry, page %d", free)
		}
		f.free[i] = free
	}
}

// readBuckets finds the ledger's bucket, whose name gives the format version.
func (f *pageFile) readBuckets(id pageID) {
	raw := f.readRaw(id)
	f.addOverhead(id, raw)
	buckets := parsePage(id, raw)
	if slices.ContainsFunc(buckets.keys, namesNewerFormat) {
		abort(ErrNewerFormat)
	}
	if len(buckets.values) != 1 || !bytes.Equal(buckets.keys[0], bucketName(formatVersion)) ||
		native.Uint32(raw[pageHeaderSize:]) != 1 || len(buckets.values[0]) < bucketHeaderSize {
		damaged("the file holds no ledger")
	}
	header := buckets.values[0]
	if f.root = pageID(native.Uint64(header)); f.root == 0 && parseData(id, header[bucketHeaderSize:]).children != nil {
		damaged("page %d holds a branch where a leaf belongs", id)
	}
}

// parsePage checks that every element lies inside the page, in key order.
func parsePage(id pageID, raw []byte) *page {
	if len(raw) < pageHeaderSize {
		damaged("page %d is cut short", id)
	}
	kind, count := native.Uint16(raw[8:]), int(native.Uint16(raw[10:]))
	if kind != leafKind && kind != branchKind || count == 0 || pageHeaderSize+count*elementSize > len(raw) {
		damaged("page %d has a wrong header", id)
	}
	p := &page{keys: make([][]byte, count)}
	if kind == leafKind {
		p.values = make([][]byte, count)
	} else {
		p.children = make([]pageID, count)
	}
	// bbolt packs keys and values right behind the elements, with no gaps.
	next := uint64(pageHeaderSize + count*elementSize)
	for i := range count {
		at := pageHeaderSize + i*elementSize
		field := func(n int) uint64 { return uint64(native.Uint32(raw[at+4*n:])) }
		pos, keySize, valueSize := field(0), field(1), uint64(0)
		if kind == leafKind {
			pos, keySize, valueSize = field(1), field(2), field(3)
		}
		if uint64(at)+pos != next || keySize == 0 || next+keySize+valueSize > uint64(len(raw)) {
			damaged("element %d of page %d is out of place", i, id)
		}
		p.keys[i] = raw[next : next+keySize]
		if i > 0 && bytes.Compare(p.keys[i-1], p.keys[i]) >= 0 {
			damaged("the keys of page %d are out of order", id)
		}
		next += keySize + valueSize
		if kind == leafKind {
			p.values[i] = raw[next-valueSize : next]
		} else {
			p.children[i] = pageID(native.Uint64(raw[at+8:]))
		}
	}
	return p
}

// parseData is parsePage for the ledger's own pages, whose records are sealed.
func parseData(id pageID, raw []byte) *page {
	p := parsePage(id, raw)
	for i, value := range p.values {
		if flags := native.Uint32(raw[pageHeaderSize+i*elementSize:]); flags != 0 || !sealed(p.keys[i], value) {
			damaged("record %d of page %d fails its checksum", i, id)
		}
	}
	return p
}

// A subtree is a page, and the keys that its parent allows it: from low up to,
// but not including, high. A nil bound is open.
type subtree struct {
	id        pageID
	low, high []byte
	depth     int
}

func (t subtree) child(p *page, i int) subtree {
	child := subtree{p.children[i], p.keys[i], t.high, t.depth + 1}
	if i+1 < len(p.keys) {
		child.high = p.keys[i+1]
	}
	return child
}

func (f *pageFile) load(t subtree) *page {
	p := f.checked[t.id]
	if p == nil {
		raw := f.readRaw(t.id)
		p = parseData(t.id, raw)
		p.span = pageID(int64(len(raw)) / f.pageSize)
		if i, _ := slices.BinarySearch(f.free, t.id); i < len(f.free) && f.free[i] < t.id+p.span {
			damaged("page %d is both in use and free", t.id)
		}
	}
	if t.depth > maxDepth {
		damaged("page %d leads back to itself", t.id)
	}
	if t.low != nil && !bytes.Equal(p.keys[0], t.low) || t.high != nil && bytes.Compare(p.keys[len(p.keys)-1], t.high) >= 0 {
		damaged("page %d holds keys that belong elsewhere", t.id)
	}
	return p
}

// checkPath checks the pages that bbolt reads to find key. After a delete it
// may merge each of them with a neighbour.
func (f *pageFile) checkPath(key []byte, neighbours bool) {
	for t := (subtree{id: f.root}); f.root != 0; {
		p := f.load(t)
		f.checked[t.id] = p
		if p.children == nil {
			return
		}
		i := max(0, sort.Search(len(p.keys), func(i int) bool { return bytes.Compare(p.keys[i], key) > 0 })-1)
		for _, n := range [...]int{i - 1, i + 1} {
			if neighbours && n >= 0 && n < len(p.keys) {
				f.checked[p.children[n]] = f.load(t.child(p, n))
			}
		}
		t = t.child(p, i)
	}
}

// checkAll checks the whole tree, and that each page is used or free, once.
func (f *pageFile) checkAll() {
	accounted := slices.Concat(f.free, f.overhead)
	var walk func(subtree)
	walk = func(t subtree) {
		p := f.load(t)
		for i := range p.span {
			accounted = append(accounted, t.id+i)
		}
		for i := range p.children {
			walk(t.child(p, i))
		}
	}
	if f.root != 0 {
		walk(subtree{id: f.root})
	}
	slices.Sort(accounted)
	if total := len(accounted); pageID(total) != f.end-2 || len(slices.Compact(accounted)) != total {
		damaged("the pages in use and the free ones do not add up")
	}
}
