package shareddb

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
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

// Never regenerate testdata/v1.sql: users have such databases. The end-to-end tests load it into a real server.
func TestTheRowsOfAVersionOneDatabaseStillOpen(t *testing.T) {
	dump, err := os.ReadFile("testdata/v1.sql")
	if err != nil {
		t.Fatal(err)
	}
	k := madeUpKey(t, "key")
	if row := fmt.Sprintf("postern_schema VALUES (true, %d, '%s')", schemaVersion, k.id); !strings.Contains(string(dump), row) {
		t.Errorf("the database lacks the row %s, and would be refused", row)
	}
	want := map[string]string{
		"oauth-login crm": `"refresh_token":"made-up-refresh-token"`,
		"cookies dash":    `"value":"` + base64.StdEncoding.EncodeToString([]byte("made-up-cookie")),
		"ledger answers":  "approved.test",
	}
	rows := regexp.MustCompile(`postern_entries VALUES \('(.+)', '(.+)', '\\x(\w+)'`).FindAllStringSubmatch(string(dump), -1)
	if len(rows) != len(want) {
		t.Fatalf("found %d rows", len(rows))
	}
	for _, row := range rows {
		sealed, _ := hex.DecodeString(row[3])
		if data, err := k.open(Kind(row[1]), row[2], sealed); err != nil || !strings.Contains(string(data), want[row[1]+" "+row[2]]) {
			t.Errorf("%s %s: got %s, %v", row[1], row[2], data, err)
		}
	}
}
