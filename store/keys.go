package store

import (
	"bytes"
	"slices"
	"strings"
)

// A transaction reaches the ledger's keys through get, put, delete and each.
// They keep its writes aside until the end, because bbolt splits no page before
// the commit: keys that come in any order but ascending cost it their square.

// get returns the value of key, or nil.
func (tx *Tx) get(key []byte) []byte {
	if value, written := tx.writes[string(key)]; written {
		return unseal(value)
	}
	return unseal(tx.committed(key))
}

func (tx *Tx) put(key, value []byte) { tx.write(key, seal(key, value)) }
func (tx *Tx) delete(key []byte)     { tx.write(key, nil) }

// write notes a sealed value, or nil for none. One that the ledger has already
// is no write at all.
func (tx *Tx) write(key, value []byte) {
	if bytes.Equal(value, tx.committed(key)) {
		delete(tx.writes, string(key))
		return
	}
	if tx.writes == nil {
		tx.writes = map[string][]byte{}
	}
	tx.writes[string(key)] = value
}

// each checks the whole ledger, and visits the keys of one kind in order. It
// does not see what visit writes.
func (tx *Tx) each(kind byte, visit func(key, value []byte)) {
	if !tx.whole {
		tx.pages.checkAll()
		tx.whole = true
	}
	written := tx.sortedWrites(func(key string) bool { return key[0] == kind })
	cursor := tx.bucket.Cursor()
	key, value := cursor.Seek([]byte{kind})
	for {
		tx.store.step()
		inKind := key != nil && key[0] == kind
		if len(written) == 0 && !inKind {
			return
		}
		if inKind && comesBefore(key, written) {
			visit(key, unseal(value))
			key, value = cursor.Next()
			continue
		}
		w := written[0]
		if w.value != nil {
			visit([]byte(w.key), unseal(w.value))
		}
		if written = written[1:]; w.key == string(key) {
			key, value = cursor.Next()
		}
	}
}

type write struct {
	key   string
	value []byte
}

func comesBefore(key []byte, written []write) bool {
	return len(written) == 0 || string(key) < written[0].key
}

func (tx *Tx) sortedWrites(want func(key string) bool) []write {
	written := make([]write, 0, len(tx.writes))
	for key, value := range tx.writes {
		if want(key) {
			written = append(written, write{key, value})
		}
	}
	slices.SortFunc(written, func(a, b write) int { return strings.Compare(a.key, b.key) })
	return written
}

// committed returns the sealed value that key had when the transaction began.
// Like each and flush, it has the pages checked that it makes bbolt read.
func (tx *Tx) committed(key []byte) []byte {
	tx.store.step()
	if !tx.whole {
		tx.pages.checkPath(key, false)
	}
	return tx.bucket.Get(key)
}

// flush gives the writes to bbolt.
func (tx *Tx) flush() {
	written := tx.sortedWrites(func(string) bool { return true })
	tx.writes = nil
	for i, w := range written {
		tx.store.step()
		written[i] = write{} // bbolt keeps a copy of the key
		key := []byte(w.key)
		if w.value != nil {
			abortOn(tx.bucket.Put(key, w.value))
			continue
		}
		if !tx.whole {
			tx.pages.checkPath(key, true)
		}
		abortOn(tx.bucket.Delete(key))
	}
}
