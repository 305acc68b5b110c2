package audit

import (
	"bytes"
	"encoding/json"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

// agree wants decode to give what encoding/json gives, and reports whether it did without its help.
func agree(t *testing.T, line []byte) bool {
	t.Helper()
	var got, want Event
	gotErr, wantErr := decode(line, &got), json.Unmarshal(line, &want)
	if (gotErr == nil) != (wantErr == nil) || !reflect.DeepEqual(got, want) {
		t.Fatalf("%q\n got %+v, %v\nwant %+v, %v", line, got, gotErr, want, wantErr)
	}
	return decodeCompact(line, new(Event))
}

func pick[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

// randomLine is a Writer's line, with any of Event's fields set.
func randomLine(t *testing.T, r *rand.Rand) []byte {
	text := func() (s string) {
		for range r.IntN(4) {
			s += pick(r, "api.example.com", "a", "/", " ", "é", "😀", `"`, `\`, `","`, "}", "]", "\n", "\x00", "\x7f", "\xff", "\u2028", "<")
		}
		return s
	}
	var e Event
	for field, v := range reflect.ValueOf(&e).Elem().Fields() {
		switch n := r.Int64() >> r.IntN(63); {
		case r.IntN(3) > 0, field.Name == "Time":
		case v.Kind() == reflect.String:
			v.SetString(text())
		case v.Kind() == reflect.Int:
			v.SetInt(n >> 32)
		case v.CanInt():
			v.SetInt(n >> 4)
		case v.CanUint():
			v.SetUint(uint64(n >> 4))
		case v.CanFloat():
			v.SetFloat(float64(n>>4) / 1000)
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.Type() == reflect.TypeFor[[]string]():
			v.Set(reflect.ValueOf([]string{text(), text()}[r.IntN(2):]))
		case v.Type() == reflect.TypeFor[*int]():
			v.Set(reflect.ValueOf(new(r.IntN(256))))
		default:
			t.Fatalf("this test can't fill in %s", field.Name)
		}
	}
	line := new(encoder).encode(&e, time.Now())
	return bytes.TrimSuffix(line, []byte("\n"))
}

func TestWhatAWriterMakesIsReadTheFastWay(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		if line := randomLine(t, r); !agree(t, line) {
			t.Fatalf("scanner.field needs a case for each field of Event; it gave up on %s", line)
		}
	}
}

func TestDecodeAgreesWithEncodingJSON(t *testing.T) {
	names := []string{"future", "HOST", `ho\u0073t`, "ſeq", "", `a\"b`}
	for field := range reflect.TypeFor[Event]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	values := strings.Fields(`null true false truer 0 -0 -1 00 01 1.0 1. .5 1e3 1E+400 65535 65536 2147483648 999999999999999999
		9223372036854775808 18446744073709551616 "" "x" "\ud83d\ude00" "\ud800" "\x" "\/" "\\" "\" "\u12" [] [null] ["a",] ["a",1] [["a"]]
		{} {"host":"inner"} "2026-01-02T03:04:05+01:00" "2026-02-30T03:04:05.000Z" "2026-01-02T03:04:05.000\u005a"`)
	r := rand.New(rand.NewPCG(2, 2))
	fast := 0
	const rounds = 50000
	for range rounds {
		line := randomLine(t, r)
		for range 1 + r.IntN(2) {
			member := `"` + pick(r, names...) + `":` + pick(r, values...)
			switch i := r.IntN(len(line)); r.IntN(6) {
			case 0:
				line = slices.Insert(line, 1, []byte(member+",")...)
			case 1:
				line = slices.Insert(line, len(line)-1, []byte(","+member)...)
			case 2:
				line[i] = byte(r.IntN(256))
			case 3:
				line = slices.Insert(line, i+1, pick(r, []byte("\"\\,:{}[] \t\r0.-e\x1f")...))
			case 4:
				line = slices.Delete(line, max(i, 1), min(max(i, 1)+1, len(line)))
			case 5:
				line = line[:i+1]
			}
		}
		if agree(t, line) {
			fast++
		}
	}
	if fast < rounds/20 || fast > rounds-rounds/20 {
		t.Errorf("%d of %d lines went the fast way, so one way was hardly tried", fast, rounds)
	}
}

func fixture(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func FuzzDecode(f *testing.F) {
	for line := range bytes.SplitSeq(fixture(f), []byte("\n")) {
		f.Add(line)
	}
	f.Add([]byte(`{"v":1,"kind":"x","path":"\"\u009b","future":{"a":[1,"}"]}}`))
	f.Fuzz(func(t *testing.T, line []byte) { agree(t, line) })
}

func TestLinesDoNotDependOnHowTheyArrive(t *testing.T) {
	var text string
	var want []string
	for _, size := range []int{0, 1, readBuffer - 4, readBuffer - 1, readBuffer, 7, 8 * readBuffer, maxLine - 1, maxLine, 3, 3 * maxLine, 5} {
		line := strings.Repeat("x", size)
		if text += line + "\n"; size >= maxLine {
			line = ""
		}
		want = append(want, line)
	}
	text, want = text+"torn", append(want, "torn")
	for name, wrap := range map[string]func(io.Reader) io.Reader{
		"at once": func(r io.Reader) io.Reader { return r }, "halves": iotest.HalfReader, "early EOF": iotest.DataErrReader,
	} {
		var got []string
		for rec, err := range Read(wrap(strings.NewReader(text))) {
			if err == nil {
				t.Errorf("%s: line %d passed for an event", name, rec.Number)
			}
			got = append(got, string(rec.Line))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got other lines, %d for %d", name, len(got), len(want))
		}
	}
}

// BenchmarkDecode measures what the hand-written decoder gains over encoding/json.
func BenchmarkDecode(b *testing.B) {
	lines := bytes.Split(bytes.TrimSpace(fixture(b)), []byte("\n"))
	for name, decode := range map[string]func([]byte, *Event) error{
		"own": decode, "json": func(line []byte, e *Event) error { return json.Unmarshal(line, e) },
	} {
		b.Run(name, func(b *testing.B) {
			var e Event
			for i := 0; b.Loop(); i++ {
				e = Event{}
				if err := decode(lines[i%len(lines)], &e); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkRead(b *testing.B) {
	log := bytes.Repeat(fixture(b), 10000)
	b.SetBytes(int64(len(log)))
	for b.Loop() {
		for _, err := range Read(bytes.NewReader(log)) {
			if err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*bytes.Count(log, []byte("\n"))), "ns/event")
}
