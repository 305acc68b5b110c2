//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/test/testnet"
)

const (
	bundleServer = "203.0.113.90:9443"
	bundleURL    = "https://policy.test:9443/org.bundle"
	orgAllows    = `allow "sites" { hosts = ["*.site.test"] }` + "\n"
	orgDenies    = `deny "paste" { hosts = ["paste.site.test"] }` + "\n"
)

// A publisher signs the bundle "org", and puts it in ~/www.
type publisher struct {
	*world
	published int
}

func (w *world) publisher() *publisher {
	w.write("~/www/index.html", "")
	for _, path := range []string{w.dir, w.home, w.path("~/www")} {
		w.must(os.Chmod(path, 0o755))
	}
	for _, name := range []string{"first", "second"} {
		w.postern("bundle", "keygen", "--out", name, "--no-passphrase").succeeds()
	}
	return &publisher{world: w}
}

// signed returns a bundle's file. It is by the first key, unless the flags say otherwise.
func (p *publisher) signed(serial int, policy string, flags ...string) string {
	p.Helper()
	p.write("org/policy.hcl", policy)
	p.postern(slices.Concat([]string{"bundle", "sign", "org", "--key", "first.key", "--serial", fmt.Sprint(serial), "--out", "org.bundle"}, flags)...).succeeds()
	return p.read("org.bundle")
}

// publish gives each file a time of its own, of which nginx makes its ETag.
func (p *publisher) publish(file string) {
	p.Helper()
	p.published++
	next := p.path("~/www/next")
	p.write(next, file)
	p.must(os.Chmod(next, 0o644))
	p.must(os.Chtimes(next, time.Time{}, time.Unix(1e9+int64(p.published), 0)))
	p.must(os.Rename(next, p.path("~/www/org.bundle")))
}

func (p *publisher) fileURL() string { return "file://" + p.path("~/www/org.bundle") }

// block returns a subscription under the named keys.
func (p *publisher) block(url, settings string, keys ...string) string {
	quoted := ""
	for _, name := range keys {
		quoted += fmt.Sprintf("%q, ", strings.Split(p.read(name+".pub"), "\n")[1])
	}
	return fmt.Sprintf("bundle \"org\" {\nurl = %q\npublic_keys = [%s]\n%s\n}\n", url, quoted, settings)
}

// serve has nginx serve ~/www at bundleURL, and log each status in ~/nginx/access.
func (p *publisher) serve() (stop func()) {
	p.need("nginx")
	dir := p.path("~/nginx")
	certificate, key := p.net.KeyPair("policy.test")
	p.write(dir+"/pair.pem", string(certificate)+string(key))
	p.write(dir+"/conf", fmt.Sprintf(`daemon off; master_process off; pid %[1]s/pid; events {}
http {
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	log_format short $status;
	access_log %[1]s/access short;
	gzip on; gzip_types *;
	server { listen %[2]s ssl; ssl_certificate %[1]s/pair.pem; ssl_certificate_key %[1]s/pair.pem; root %[3]s; }
}`, dir, bundleServer, p.path("~/www")))
	p.net.Name("policy.test", strings.Split(bundleServer, ":")[0])
	cmd := p.command("nginx", "-e", "stderr", "-c", dir+"/conf")
	var out bytes.Buffer
	cmd.Cancel, cmd.WaitDelay, cmd.Stderr = nil, 0, &out
	p.must(p.net.StartFar(cmd))
	stop = func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); p.Failed() {
			p.Log(&out)
		}
	}
	p.Cleanup(stop)
	p.eventually("nginx listens", func() bool {
		conn, err := p.net.DialNear(bundleServer)
		return err == nil && conn.Close() == nil
	})
	return stop
}

// bundleCopy returns the path of the user's only copy.
func (w *world) bundleCopy() string {
	w.Helper()
	paths, _ := filepath.Glob(w.path("~/.local/state/postern/bundles/*.bundle"))
	if len(paths) != 1 {
		w.Fatalf("want one copy, got %q", paths)
	}
	return paths[0]
}

// smallDisk keeps the user's bundles on a file system of their own, and returns what fills it.
func (w *world) smallDisk() (fill func() (free func())) {
	dir := w.path("~/.local/state/postern/bundles")
	w.must(os.MkdirAll(dir, 0o700))
	w.must(unix.Mount("tmpfs", dir, "tmpfs", 0, "size=256k,mode=700"))
	w.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	w.own(dir)
	return func() func() {
		if err := os.WriteFile(dir+"/ballast", make([]byte, 1<<20), 0o600); err == nil {
			w.Fatal("the disk has not filled up")
		}
		return func() { w.must(os.Remove(dir + "/ballast")) }
	}
}

// neighbour is another user of the same machine and network.
func (w *world) neighbour(root bool) *world {
	return worldOn(w.net, w.TB, root || w.root && !testnet.HasUsers())
}
