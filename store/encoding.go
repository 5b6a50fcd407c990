package store

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"net/netip"
)

const sealSize = 4

// seal appends a checksum of the key and the value. bbolt has none for its data.
func seal(key, value []byte) []byte {
	stored := append(make([]byte, 0, len(value)+sealSize), value...)
	return binary.BigEndian.AppendUint32(stored, checksum(key, value))
}

func sealed(key, stored []byte) bool {
	n := len(stored) - sealSize
	return n >= 0 && binary.BigEndian.Uint32(stored[n:]) == checksum(key, stored[:n])
}

// unseal strips the checksum, which was verified with the record's page.
func unseal(stored []byte) []byte {
	if stored == nil {
		return nil
	}
	return stored[:len(stored)-sealSize]
}

// checksum is FNV-1a, which unlike a CRC has no table to build in every call.
func checksum(key, value []byte) uint32 {
	h := fnv.New32a()
	h.Write(key)
	h.Write(value)
	return h.Sum32()
}

// An encoder appends the fields of a record.
type encoder []byte

func (e encoder) number(n uint64) encoder { return binary.AppendUvarint(e, n) }
func (e encoder) signed(n int64) encoder  { return binary.AppendVarint(e, n) }
func (e encoder) text(s string) encoder   { return append(e.number(uint64(len(s))), s...) }

func (e encoder) flag(set bool) encoder {
	if set {
		return append(e, 1)
	}
	return append(e, 0)
}

func (e encoder) addr(a netip.Addr) encoder {
	return append(e.number(uint64(a.BitLen()/8)), a.AsSlice()...)
}

func (e encoder) addrs(addrs []netip.Addr) encoder {
	e = e.number(uint64(len(addrs)))
	for _, a := range addrs {
		e = e.addr(a)
	}
	return e
}

// A decoder consumes the fields of a record, and aborts if they are not there.
type decoder []byte

func (d *decoder) take(n int) []byte {
	if n < 0 || n > len(*d) {
		damaged("a record is cut short")
	}
	taken := (*d)[:n]
	*d = (*d)[n:]
	return taken
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(*d)
	d.take(cmp.Or(size, -1))
	return n
}

func (d *decoder) signed() int64 {
	n, size := binary.Varint(*d)
	d.take(cmp.Or(size, -1))
	return n
}

// length reads a count of things that take a byte or more each.
func (d *decoder) length() int {
	n := d.number()
	if n > uint64(len(*d)) {
		damaged("a record is cut short")
	}
	return int(n)
}

func (d *decoder) text() string { return string(d.take(d.length())) }
func (d *decoder) flag() bool   { return d.take(1)[0] != 0 }

func (d *decoder) addr() netip.Addr {
	raw := d.take(d.length())
	addr, ok := netip.AddrFromSlice(raw)
	if !ok && len(raw) > 0 {
		damaged("a record has an address of %d bytes", len(raw))
	}
	return addr
}

func (d *decoder) addrs() []netip.Addr { return list(d, d.addr) }

func list[T any](d *decoder, decode func() T) (items []T) {
	for range d.length() {
		items = append(items, decode())
	}
	return items
}

func (d *decoder) end() {
	if len(*d) > 0 {
		damaged("a record has bytes left over")
	}
}
