//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
)

const Key = "sk-made-up-5f2a9c71e3"

func Credential(name, host, extra string) string {
	return fmt.Sprintf("credential %q {\nhosts = [%q]\nenv = \"API_KEY\"\nsecret = env(\"API_KEY\")\n%s\n}\n", name, host, extra)
}

// RequestsWithKey lists the requests that brought the key to an origin.
func (w *World) RequestsWithKey() []string {
	var got []string
	for _, r := range w.Net.Requests() {
		if strings.Contains(fmt.Sprint(r), Key) {
			got = append(got, r.Method+" "+r.Host+r.URI)
		}
	}
	return got
}

func (w *World) WantKeySentTo(want ...string) {
	w.Helper()
	if got := w.RequestsWithKey(); !slices.Equal(got, want) {
		w.Errorf("the key went to %q, want %q", got, want)
	}
}

func (w *World) LastHeader(name string) string {
	all := w.Net.Requests()
	if len(all) == 0 {
		return ""
	}
	return strings.Join(all[len(all)-1].Header.Values(name), "|")
}

// SearchScript prints where its stdin's text is found: in any process's environment,
// arguments or open files, or in any readable file. For the sake of time it
// leaves out /usr and /opt, which are the host's own and read-only.
const SearchScript = `import os, stat, sys
needle = sys.stdin.readline().strip().encode()
def look(path):
    try:
        if not stat.S_ISREG(os.stat(path).st_mode): return
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as f:
            if needle in (f.read(1 << 24) or b""): print("found in", path)
    except OSError: pass
count = 0
for folder, folders, files in os.walk("/"):
    if folder in ("/usr", "/opt"): folders.clear()
    for name in files:
        if name not in ("kmsg", "pagemap"): look(os.path.join(folder, name)); count += 1
print("searched", count > 100)`

func (w *World) SearchInside(before string, args ...string) Result {
	w.Helper()
	p := w.Start(w.Command(append([]string{Binary(), "run", "sh", "-c", before + "\n" + Python(SearchScript), "sh"}, args...)...))
	fmt.Fprintln(p.Stdin, Key)
	return p.Wait().Says("searched True")
}
