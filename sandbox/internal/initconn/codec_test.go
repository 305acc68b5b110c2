//go:build linux

package initconn

import (
	"bytes"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

type message struct {
	Parts []struct {
		Name string
		Data []byte
		On   bool
	}
	Ports  []uint16
	Status int
	Mask   uint64
}

func TestAMessageComesBackWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var got message
		sent := rapid.Make[message]().Draw(rt, "message")
		data := encode(nil, reflect.ValueOf(sent))
		rest, err := decode(data, reflect.ValueOf(&got).Elem())
		if err != nil || len(rest) > 0 || got.Status != sent.Status || len(got.Parts) != len(sent.Parts) || !bytes.Equal(encode(nil, reflect.ValueOf(got)), data) {
			rt.Fatalf("got %+v, %v", got, err)
		}
		if _, err := decode(data[:rapid.IntRange(0, len(data)-1).Draw(rt, "cut")], reflect.ValueOf(new(message)).Elem()); err == nil {
			rt.Fatal("a part of a message was taken")
		}
	})
}
