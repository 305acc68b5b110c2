//go:build linux

package fleet

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const (
	bundleServer = "203.0.113.90:9443"
	bundleURL    = "https://policy.test:9443/org.bundle"
	orgAllows    = `allow "sites" { hosts = ["*.site.test"] }` + "\n"
	orgDenies    = `deny "paste" { hosts = ["paste.site.test"] }` + "\n"
)

// serve has nginx serve ~/www at bundleURL, and log each status in ~/nginx/access.
func serve(p *e2e.Publisher) (stop func()) {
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
