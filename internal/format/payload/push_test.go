package payload

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	zero      = "0000000000000000000000000000000000000000"
	one       = "1111111111111111111111111111111111111111"
	update    = one + " " + one + " "
	beginning = "-----BEGIN SSH SIGNATURE-----\n"
)

// packets takes "" for a flush.
func packets(lines ...string) (text string) {
	for _, line := range lines {
		if line == "" {
			text += "0000"
		} else {
			text += fmt.Sprintf("%04x%s", len(line)+4, line)
		}
	}
	return text
}

func signed(lines ...string) string {
	return packets(slices.Concat([]string{"push-cert\x00report-status", "certificate version 0.1\n", "pusher me 1 +0000\n"}, lines, []string{"push-cert-end\n", ""})...)
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	w.Close()
	return b.String()
}

// read also checks that the body goes on as it came, and that the budget is given back.
func read(t *testing.T, p Protocol, line, body string, headers ...string) *Content {
	t.Helper()
	q := Request{Header: http.Header{}}
	q.Method, q.Path, _ = strings.Cut(line, " ")
	q.Path, q.Query, _ = strings.Cut(q.Path, "?")
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		q.Header.Add(name, value)
	}
	var budget Budget
	if body == "" {
		return q.Read(nil, p)
	}
	q.Body = budget.Hold(io.NopCloser(iotest.HalfReader(strings.NewReader(body))))
	c := q.Read(nil, p)
	if sent, err := io.ReadAll(q.Body); err != nil || string(sent) != body {
		t.Errorf("%d bytes of %d go on: %v", len(sent), len(body), err)
	}
	if q.Body.Release(); budget.used.Load() != 0 {
		t.Errorf("%d bytes of the budget are still taken", budget.used.Load())
	}
	return c
}

// wants takes the operations and refs as they are logged, or "!" and a part of the fault.
func wants(t *testing.T, c *Content, want string) {
	t.Helper()
	refs, operations := c.Logged()
	got := strings.Join(slices.Concat(operations, refs), ", ")
	if fault := c.readings[0].Fault; fault != nil {
		if got = "!" + fault.Error(); want[0] == '!' && strings.Contains(got, want[1:]) {
			return
		}
	} else if again, err := Described(refs, operations); err != nil || again.readings[0].Protocol != c.readings[0].Protocol ||
		!slices.Equal(again.readings[0].Operations, c.readings[0].Operations) || !slices.Equal(again.readings[0].Refs, c.readings[0].Refs) {
		t.Errorf("%s is not read back from a log: %v", got, err)
	}
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

var pushes = []struct{ name, body, want string }{
	{"probe", "0000", "git push"},
	{"two", packets(update+"refs/heads/a\x00 report-status", one+" "+zero+" refs/tags/é\n", "") + "PACK", "git push, refs/heads/a, :refs/tags/é"},
	{"shallow", packets("shallow "+one+"\n", update+"refs/heads/a\x00", "") + "PACK", "git push, refs/heads/a"},
	{"sha256", packets(one+one[:24]+" "+zero+zero[:24]+" refs/heads/a", ""), "git push, :refs/heads/a"},
	{"options", packets(update+"refs/a/b\x00push-options", "", "ci.skip", "x=secret", ""), "git push, git push-option ci.skip, git push-option x, refs/a/b"},
	{"signed", signed("push-option o=1\n", "\n", update+"refs/heads/a\n", beginning, "AAAA\n"), "git push, git push-option o, refs/heads/a"},

	{"options unannounced", packets(update+"refs/a/b\x00push-options=1", "", "ci.skip", ""), "!not as git writes"},
	{"a second list", packets(update+"refs/heads/a", "", update+"refs/heads/main", ""), "!not as git writes"},
	{"a list after the probe", packets("", update+"refs/heads/main", ""), "!not as git writes"},
	{"late capabilities", packets(update+"refs/heads/a", update+"refs/heads/main\x00/x", ""), "!not a valid name"},
	{"two in a packet", packets(update+"refs/heads/a\n"+update+"refs/heads/main", ""), "!not a valid name"},
	{"a short zero", packets(one+one[:24]+" "+zero+" refs/heads/a", ""), "!not as git writes"},
	{"a delimiter", packets(update+"refs/heads/a") + "0001", "!not as git writes"},
	{"an empty packet", "0004" + packets(update+"refs/heads/a", ""), "!not as git writes"},
	{"a signed length", "+05" + "0", "!not as git writes"},
	{"no flush", packets(update + "refs/heads/a"), "!cut off"},
	{"a command after the certificate", strings.TrimSuffix(signed("\n", update+"refs/heads/a\n", beginning), "0000") + packets(update+"refs/heads/main", ""), "!not as git writes"},
	{"a command in the header", signed("pushee x\n\n"+update+"refs/heads/main\n", "\n", update+"refs/heads/a\n", beginning), "!not as git writes"},
	{"a command in the signature", signed("\n", update+"refs/heads/a\n", beginning, update+"refs/heads/main\n", beginning), "!not as git writes"},
	{"a line in two packets", signed("\n", update+"refs/heads/a", "b\n", beginning), "!not as git writes"},
}

func TestPushes(t *testing.T) {
	for _, c := range pushes {
		t.Run(c.name, func(t *testing.T) {
			wants(t, read(t, Git, "POST /r/git-receive-pack", c.body), c.want)
			wants(t, read(t, Git, "POST /r/git-receive-pack", gzipped(c.body), "Content-Encoding: gzip"), c.want)
		})
	}
	endless := strings.Repeat(packets(update+"refs/heads/a"), 20_000)
	wants(t, read(t, Git, "POST /r/git-receive-pack", endless), "!over 1 MiB")
	wants(t, read(t, Git, "POST /r/git-receive-pack", gzipped(endless), "Content-Encoding: gzip"), "!over 1 MiB")
	wants(t, read(t, Git, "POST /r/git-receive-pack", "0000", "Content-Encoding: br"), "!not gzip")
}

func TestRefNames(t *testing.T) {
	for _, name := range []string{
		"HEAD", "heads/a", "refs/heads/a/../main", "refs/heads//a", "refs/heads/a/", "refs/heads/.a", "refs/heads/a.lock", "refs/heads/a.",
		`refs/heads/a\b`, "refs/heads/a b", "refs/heads/a@{1}", "refs/heads/*", "refs/heads/a\r", "refs/heads/ma\u200cin", "refs/heads/\xff",
	} {
		if IsRef(name) {
			t.Errorf("%q is taken for a ref", name)
		}
	}
}

func TestALongPushIsCutInTheLogAndWholeInItsRefusal(t *testing.T) {
	lines := []string{update + "refs/heads/0\x00report-status side-band-64k"}
	for i := 1; i < 5000; i++ {
		lines = append(lines, update+"refs/heads/"+strconv.Itoa(i))
	}
	c := read(t, Git, "POST /r/git-receive-pack", packets(append(lines, "")...))
	refs, operations := c.Logged()
	if again, _ := Described(refs, operations); len(refs) != maxLoggedRefs+1 || again != nil {
		t.Errorf("%d refs are logged, and read back as %v", len(refs), again)
	}
	refusal, _ := c.Refuse("no", "not so")
	bands, _ := unpack(string(refusal.Body))
	report := ""
	for _, band := range bands[1:] {
		report += band[1:]
	}
	if got, _ := unpack(report); len(got) != 5001 || got[5000] != "ng refs/heads/4999 postern: refused\n" || bands[0] != "\x02not so\n" {
		t.Errorf("the report has %d lines, after %q", len(got), bands[0])
	}
}

// unpack returns the packets before the first flush.
func unpack(text string) (lines []string, ok bool) {
	for len(text) >= 4 {
		size, err := strconv.ParseUint(text[:4], 16, 16)
		if err != nil || size < 4 || int(size) > min(len(text), maxPacket) {
			return lines, err == nil && size == 0
		}
		lines, text = append(lines, text[4:size]), text[size:]
	}
	return nil, false
}

// FuzzPush compares the reader with the laxest of servers, which acts on each line
// before the flush that looks like a command, however the packets divide it.
func FuzzPush(f *testing.F) {
	for _, c := range pushes {
		f.Add(c.body)
	}
	command := regexp.MustCompile(`(?m)^[[:xdigit:]]{40,64} ([[:xdigit:]]{40,64}) (.*)$`)
	f.Fuzz(func(t *testing.T, body string) {
		r := read(t, Git, "POST /r/git-receive-pack", body).In(Git)
		if r.Fault != nil {
			return
		}
		lines, ok := unpack(body)
		text, inCertificate := "", false
		for _, line := range lines {
			if line, _, _ = strings.Cut(line, "\x00"); !inCertificate {
				line += "\n"
			}
			text, inCertificate = text+line, inCertificate || strings.HasPrefix(line, "push-cert")
		}
		var want []Ref
		for _, m := range command.FindAllStringSubmatch(text, -1) {
			want = append(want, Ref{m[2], strings.Trim(m[1], "0") == ""})
		}
		if !ok || !slices.Equal(r.Refs, want) {
			t.Errorf("got %v, and a server may see %v", r.Refs, want)
		}
	})
}

func TestGitURLs(t *testing.T) {
	const lfs = "Content-Type: application/vnd.git-lfs+json; charset=utf-8"
	oid := one + one[:24]
	for _, c := range []struct{ line, body, want string }{
		{"GET /r/info/refs?service=git-upload-pack", "", Fetch},
		{"GET /r/info/refs?service=git-receive-pack", "", Push},
		{"GET /r/info/refs?service=git-upload-pack&service=git-receive-pack", "", "!just one service"},
		{"GET /r/info/refs?service=git-%72eceive-pack", "", "!just one service"},
		{"GET /r/info/refs", "", "!just one service"},
		{"GET /r/HEAD", "", "!not a request of git's"},
		{"PUT /r/refs/heads/main", one, "!not a request of git's"},
		{"POST /r/git-upload-pack", "0000", Fetch},
		{"POST /r/git-upload-pack?service=git-receive-pack", "0000", "!parameters"},
		{"POST /r/git-%72eceive-pack", "0000", "!not a request of git's"},
		{"POST /r/info/lfs/objects/batch", `{"operation":"download"}`, Download},
		{"POST /r/info/lfs/objects/batch", `{"operation":"upload"}`, Upload},
		{"POST /r/info/lfs/objects/batch", `{"operation":"download","Operation":"upload"}`, "!twice"},
		{"POST /r/info/lfs/objects/batch?operation=upload", `{"operation":"download"}`, "!parameters"},
		{"GET /r/info/lfs/objects/" + oid, "", Download},
		{"PUT /r/gitlab-lfs/objects/" + oid + "/3", "abc", Upload},
		{"PUT /r/info/lfs/objects/" + oid + "/..", "abc", "!not a request of git's"},
		{"GET /r/info/lfs/locks?path=a", "", Download},
		{"POST /r/info/lfs/locks/7/unlock", `{"force":false}`, Lock},
		{"POST /r/info/lfs/locks/7/unlock", `{"Force":true}`, BreakLock},
	} {
		t.Run(c.line, func(t *testing.T) { wants(t, read(t, Git, c.line, c.body, lfs), c.want) })
	}
}
