//go:build linux

package initconn

import (
	"encoding/binary"
	"errors"
	"reflect"
)

// Both ends run the same executable, so a message needs no description of its type.
// encoding/gob would send one, which adds a millisecond to every start.

// encode appends v, which is made of structs, slices, strings, integers and booleans.
func encode(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() { //nolint:modernize // Fields also makes a description of each
			b = encode(b, v.Field(i))
		}
	case kind == reflect.String:
		b = append(binary.AppendUvarint(b, uint64(v.Len())), v.String()...)
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		b = append(binary.AppendUvarint(b, uint64(v.Len())), v.Bytes()...)
	case kind == reflect.Slice:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for i := range v.Len() {
			b = encode(b, v.Index(i))
		}
	case kind == reflect.Bool && v.Bool():
		b = append(b, 1)
	case kind == reflect.Bool:
		b = append(b, 0)
	case v.CanInt():
		b = binary.AppendUvarint(b, uint64(v.Int()))
	default:
		b = binary.AppendUvarint(b, v.Uint())
	}
	return b
}

var errDamaged = errors.New("a message is damaged")

// decode fills v in, and returns the rest of b. Byte slices share b's memory.
func decode(b []byte, v reflect.Value) (rest []byte, err error) {
	kind := v.Kind()
	if kind == reflect.Struct {
		for i := 0; i < v.NumField() && err == nil; i++ {
			b, err = decode(b, v.Field(i))
		}
		return b, err
	}
	n, size := binary.Uvarint(b)
	if size <= 0 || (kind == reflect.String || kind == reflect.Slice) && n > uint64(len(b)-size) {
		return nil, errDamaged
	}
	switch b = b[size:]; {
	case n == 0:
	case kind == reflect.String:
		v.SetString(string(b[:n]))
		b = b[n:]
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		v.SetBytes(b[:n:n])
		b = b[n:]
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), int(n), int(n)))
		for i := 0; i < int(n) && err == nil; i++ {
			b, err = decode(b, v.Index(i))
		}
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(n))
	default:
		v.SetUint(n)
	}
	return b, err
}
