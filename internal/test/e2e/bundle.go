//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// A Publisher signs the bundle "org", and puts it in ~/www.
type Publisher struct {
	*World
	published int
}

func (w *World) NewPublisher() *Publisher {
	w.Write("~/www/index.html", "")
	for _, path := range []string{w.Dir, w.Home, w.Path("~/www")} {
		w.Must(os.Chmod(path, 0o755))
	}
	for _, name := range []string{"first", "second"} {
		w.Postern("bundle", "keygen", "--out", name, "--no-passphrase").Succeeds()
	}
	return &Publisher{World: w}
}

// Signed returns a bundle's file. It is by the first key, unless the flags say otherwise.
func (p *Publisher) Signed(serial int, policy string, flags ...string) string {
	p.Helper()
	p.Write("org/policy.hcl", policy)
	p.Postern(slices.Concat([]string{"bundle", "sign", "org", "--key", "first.key", "--serial", fmt.Sprint(serial), "--out", "org.bundle"}, flags)...).Succeeds()
	return p.Read("org.bundle")
}

// Publish gives each file a time of its own, of which nginx makes its ETag.
func (p *Publisher) Publish(file string) {
	p.Helper()
	p.published++
	next := p.Path("~/www/next")
	p.Write(next, file)
	p.Must(os.Chmod(next, 0o644))
	p.Must(os.Chtimes(next, time.Time{}, time.Unix(1e9+int64(p.published), 0)))
	p.Must(os.Rename(next, p.Path("~/www/org.bundle")))
}

func (p *Publisher) FileURL() string { return "file://" + p.Path("~/www/org.bundle") }

// Block returns a subscription under the named keys.
func (p *Publisher) Block(url, settings string, keys ...string) string {
	quoted := ""
	for _, name := range keys {
		quoted += fmt.Sprintf("%q, ", strings.Split(p.Read(name+".pub"), "\n")[1])
	}
	return fmt.Sprintf("bundle \"org\" {\nurl = %q\npublic_keys = [%s]\n%s\n}\n", url, quoted, settings)
}
