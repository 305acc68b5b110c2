//go:build linux

package fleet

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

// A publisher signs the bundle "org", and puts it in ~/www.
type publisher struct {
	*e2e.World
	published int
}

func newPublisher(w *e2e.World) *publisher {
	w.Write("~/www/index.html", "")
	for _, path := range []string{w.Dir, w.Home, w.Path("~/www")} {
		w.Must(os.Chmod(path, 0o755))
	}
	for _, name := range []string{"first", "second"} {
		w.Postern("bundle", "keygen", "--out", name, "--no-passphrase").Succeeds()
	}
	return &publisher{World: w}
}

// signed returns a bundle's file. It is by the first key, unless the flags say otherwise.
func (p *publisher) signed(serial int, policy string, flags ...string) string {
	p.Helper()
	p.Write("org/policy.hcl", policy)
	p.Postern(slices.Concat([]string{"bundle", "sign", "org", "--key", "first.key", "--serial", fmt.Sprint(serial), "--out", "org.bundle"}, flags)...).Succeeds()
	return p.Read("org.bundle")
}

// publish gives each file a time of its own, of which nginx makes its ETag.
func (p *publisher) publish(file string) {
	p.Helper()
	p.published++
	next := p.Path("~/www/next")
	p.Write(next, file)
	p.Must(os.Chmod(next, 0o644))
	p.Must(os.Chtimes(next, time.Time{}, time.Unix(1e9+int64(p.published), 0)))
	p.Must(os.Rename(next, p.Path("~/www/org.bundle")))
}

func (p *publisher) fileURL() string { return "file://" + p.Path("~/www/org.bundle") }

// block returns a subscription under the named keys.
func (p *publisher) block(url, settings string, keys ...string) string {
	quoted := ""
	for _, name := range keys {
		quoted += fmt.Sprintf("%q, ", strings.Split(p.Read(name+".pub"), "\n")[1])
	}
	return fmt.Sprintf("bundle \"org\" {\nurl = %q\npublic_keys = [%s]\n%s\n}\n", url, quoted, settings)
}

const (
	bundleServer = "203.0.113.90:9443"
	bundleURL    = "https://policy.test:9443/org.bundle"
	orgAllows    = `allow "sites" { hosts = ["*.site.test"] }` + "\n"
	orgDenies    = `deny "paste" { hosts = ["paste.site.test"] }` + "\n"
)

// serveWithNginx has nginx serve ~/www at bundleURL, and log each status in ~/nginx/access.
func serveWithNginx(p *publisher) (stop func()) {
	p.Need("nginx")
	dir := p.Path("~/nginx")
	certificate, key := p.Net.KeyPair("policy.test")
	p.Write(dir+"/pair.pem", string(certificate)+string(key))
	p.Write(dir+"/conf", fmt.Sprintf(`daemon off; master_process off; pid %[1]s/pid; events {}
http {
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	log_format short $status;
	access_log %[1]s/access short;
	gzip on; gzip_types *;
	server { listen %[2]s ssl; ssl_certificate %[1]s/pair.pem; ssl_certificate_key %[1]s/pair.pem; root %[3]s; }
}`, dir, bundleServer, p.Path("~/www")))
	p.Net.Name("policy.test", strings.Split(bundleServer, ":")[0])
	cmd := p.Command("nginx", "-e", "stderr", "-c", dir+"/conf")
	var out bytes.Buffer
	cmd.Cancel, cmd.WaitDelay, cmd.Stderr = nil, 0, &out
	p.Must(p.Net.StartFar(cmd))
	stop = func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); p.Failed() {
			p.Log(&out)
		}
	}
	p.Cleanup(stop)
	p.Eventually("nginx listens", func() bool {
		conn, err := p.Net.DialNear(bundleServer)
		return err == nil && conn.Close() == nil
	})
	return stop
}

// bundleCopy returns the path of the user's only copy.
func bundleCopy(w *e2e.World) string {
	w.Helper()
	paths, _ := filepath.Glob(w.Path("~/.local/state/postern/bundles/*.bundle"))
	if len(paths) != 1 {
		w.Fatalf("want one copy, got %q", paths)
	}
	return paths[0]
}

// smallDisk keeps the user's bundles on a file system of their own, and returns what fills it.
func smallDisk(w *e2e.World) (fill func() (free func())) {
	dir := w.Path("~/.local/state/postern/bundles")
	w.Must(os.MkdirAll(dir, 0o700))
	w.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, "size=256k,mode=700"))
	w.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	w.Chown(dir)
	return func() func() {
		if err := os.WriteFile(dir+"/ballast", make([]byte, 1<<20), 0o600); err == nil {
			w.Fatal("the disk has not filled up")
		}
		return func() { w.Must(os.Remove(dir + "/ballast")) }
	}
}

// neighbour is another user of the same machine and network.
func neighbour(w *e2e.World, root bool) *e2e.World {
	return e2e.WorldOn(w.Net, w.TB, root || w.Root && !testnet.HasUsers())
}
