package keystore

import (
	"encoding/binary"
	"slices"
)

// This is as much of https://www.sqlite.org/fileformat2.html as one small
// table needs: no index, no overflow pages, and a tree of at most two levels.
const (
	pageSize   = 8 << 10
	fileHeader = 100

	interiorPage, interiorHeader = 5, 12
	leafPage, leafHeader         = 13, 8

	maxRecord = pageSize - 35 // a larger one would overflow
	maxRows   = 800           // one interior page can point to a leaf for each
	rootPage  = 2
)

// sqliteFile returns a database of one table, whose values are blobs or NULL.
// The rows are numbered from 1, and one that is too large for a page is left out.
func sqliteFile(table, columns string, rows [][][]byte) []byte {
	var leaves, pointers, cells [][]byte
	used := leafHeader
	for i, row := range rows {
		var r record
		for _, blob := range row {
			r.addBlob(blob)
		}
		payload := r.bytes()
		if len(payload) > maxRecord {
			continue
		}
		cell := leafCell(i+1, payload)
		if used+2+len(cell) > pageSize {
			leaves = append(leaves, page(leafPage, 0, cells, 0))
			pointers = append(pointers, appendVarint(binary.BigEndian.AppendUint32(nil, uint32(rootPage+len(leaves))), i))
			cells, used = nil, leafHeader
		}
		cells, used = append(cells, cell), used+2+len(cell)
	}
	pages := slices.Concat(leaves, [][]byte{page(leafPage, 0, cells, 0)})
	if len(pages) > 1 {
		pages = slices.Insert(pages, 0, page(interiorPage, 0, pointers, rootPage+len(pages)))
	}
	return slices.Concat(slices.Insert(pages, 0, firstPage(table, columns, 1+len(pages)))...)
}

// firstPage holds the file's header and its schema.
func firstPage(table, columns string, pages int) []byte {
	var r record
	r.addText("table")
	r.addText(table)
	r.addText(table)
	r.addByte(rootPage)
	r.addText("CREATE TABLE " + table + " (" + columns + ")")
	b := page(leafPage, fileHeader, [][]byte{leafCell(1, r.bytes())}, 0)
	copy(b, "SQLite format 3\x00")
	binary.BigEndian.PutUint16(b[16:], pageSize)
	copy(b[18:], []byte{1, 1, 0, 64, 32, 32}) // a rollback journal, and the fixed payload fractions
	binary.BigEndian.PutUint32(b[28:], uint32(pages))
	binary.BigEndian.PutUint32(b[44:], 4) // the schema's format
	binary.BigEndian.PutUint32(b[56:], 1) // UTF-8
	return b
}

// page lays cells out from the end backwards, with its header at start. An
// interior page also names its last child.
func page(kind byte, start int, cells [][]byte, lastChild int) []byte {
	b := make([]byte, pageSize)
	next, end := start+leafHeader, pageSize
	if kind == interiorPage {
		binary.BigEndian.PutUint32(b[next:], uint32(lastChild))
		next = start + interiorHeader
	}
	for i, cell := range cells {
		end -= copy(b[end-len(cell):], cell)
		binary.BigEndian.PutUint16(b[next+2*i:], uint16(end))
	}
	b[start] = kind
	binary.BigEndian.PutUint16(b[start+3:], uint16(len(cells)))
	binary.BigEndian.PutUint16(b[start+5:], uint16(end))
	return b
}

func leafCell(id int, payload []byte) []byte {
	return append(appendVarint(appendVarint(nil, len(payload)), id), payload...)
}

// A record is a row's values, whose types must take under 127 bytes.
type record struct{ types, values []byte }

func (r *record) addByte(n byte)   { r.add(1, []byte{n}) }
func (r *record) addText(s string) { r.add(13+2*len(s), []byte(s)) }

func (r *record) addBlob(b []byte) {
	if b == nil {
		r.add(0, nil)
	} else {
		r.add(12+2*len(b), b)
	}
}

func (r *record) add(serialType int, value []byte) {
	r.types, r.values = appendVarint(r.types, serialType), append(r.values, value...)
}

func (r *record) bytes() []byte {
	return slices.Concat([]byte{byte(1 + len(r.types))}, r.types, r.values)
}

// appendVarint writes seven bits to a byte, the highest first.
func appendVarint(b []byte, n int) []byte {
	start := len(b)
	for b = append(b, byte(n&0x7f)); n > 0x7f; {
		n >>= 7
		b = slices.Insert(b, start, byte(n)|0x80)
	}
	return b
}
