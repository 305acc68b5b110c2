package shareddb

import (
	"encoding/hex"
	"errors"
	"slices"
	"testing"

	"github.com/postern/postern/internal/secret"
)

func madeUpKey(t *testing.T, last string) key {
	k, err := newKey(secret.NewValue("made-up-key-made-up-key-made-up-" + last))
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestAnEntryOfVersionOneStillOpens(t *testing.T) {
	k := madeUpKey(t, "1")
	sealed, _ := hex.DecodeString("01e0bd3c4693ae79cde94a5c5a937db471043d2d357d6937ef642cdf813b5f826b173a621d9fa0a4438305f14c43")
	if data, err := k.open("oauth", "ci/crm", sealed); string(data) != "token" || k.id != "a262962afbd1730caf916d2e00fcef7b" {
		t.Errorf("got %q, %v with the key %s", data, err, k.id)
	}
}

func TestAnEntryOpensOnlyWholeAndInItsPlace(t *testing.T) {
	k := madeUpKey(t, "1")
	sealed := k.seal("answer a", "b", []byte("allow"))
	want := func(wanted error, k key, kind Kind, name string, sealed []byte) {
		t.Helper()
		if _, err := k.open(kind, name, sealed); !errors.Is(err, wanted) {
			t.Errorf("%q, %q, %x: got %v, want %v", kind, name, sealed, err, wanted)
		}
	}
	want(nil, k, "answer a", "b", sealed)
	want(ErrForged, k, "answer a", "c", sealed)
	want(ErrForged, k, "answer", "a b", sealed)
	want(ErrForged, madeUpKey(t, "2"), "answer a", "b", sealed)
	want(ErrNewer, k, "answer a", "b", append([]byte{sealVersion + 1}, sealed[1:]...))
	for i := range sealed {
		changed := slices.Clone(sealed)
		changed[i] ^= 1
		want(ErrForged, k, "answer a", "b", changed)
		want(ErrForged, k, "answer a", "b", sealed[:i])
	}
}
