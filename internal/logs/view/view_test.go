package view

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/audit"
)

func TestParseSince(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 2*3600))
	for text, want := range map[string]string{
		"90m": "03-10 10:30", "7d": "03-03 12:00", "2026-01-02": "01-02 00:00", "2026-01-02 14:30": "01-02 14:30",
		"2026-01-02T14:30:00.123Z": "01-02 16:30", "9:15": "03-10 09:15", "23:00:00": "03-09 23:00",
		"-1h": "", "0": "", "5": "", "yesterday": "", "2026-02-30": "", "25:00": "",
	} {
		got, err := ParseSince(text, now)
		if (err != nil) != (want == "") || err == nil && got.In(now.Location()).Format("01-02 15:04") != want {
			t.Errorf("%s: got %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestEscapeFormula(t *testing.T) {
	for text, want := range map[string]string{
		"=1": "'=1", "+1": "'+1", "-1": "'-1", "@a": "'@a", "＝1": "'＝1", "  =1": "  '=1", "\t=1": `\x09=1`, "a\r=1": `a\x0d=1`,
		"/a;=1": "/a;'=1", `/a;"=1`: `/a;"'=1`, "a-b.test": "a-b.test", "/a;b=1": "/a;b=1",
	} {
		if got := escapeFormula(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestEachFieldHasItsCSVColumn(t *testing.T) {
	for field := range reflect.TypeFor[audit.Event]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "v" || name == "prev" {
			continue
		}
		var e audit.Record
		if !slices.ContainsFunc([]string{`"2026-01-02T03:04:05Z"`, `1`, `true`, `["a"]`}, func(value string) bool {
			return json.Unmarshal(fmt.Appendf(nil, `{%q:%s}`, name, value), &e) == nil
		}) {
			t.Fatalf("there is no sample for the type of %s", name)
		}
		var out strings.Builder
		NewCSV(&out).Add(&e)
		rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		if err != nil {
			t.Fatal(err)
		}
		var filled []string
		for i, text := range rows[1] {
			if text != "" {
				filled = append(filled, rows[0][i])
			}
		}
		if !slices.Equal(filled, []string{name}) {
			t.Errorf("%s fills the columns %v", name, filled)
		}
	}
}
