//go:build linux

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// serveFiles serves a host's files by their paths as written, escapes and all.
func (w *world) serveFiles(host string, files map[string]string) {
	w.net.Mux.HandleFunc(host+"/", func(rw http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if text, ok := files[r.URL.EscapedPath()]; ok {
			_, _ = io.WriteString(rw, text)
		} else {
			http.NotFound(rw, r)
		}
	})
}

func (w *world) tarball(files map[string]string) string {
	var b bytes.Buffer
	compressed := gzip.NewWriter(&b)
	archive := tar.NewWriter(compressed)
	for name, text := range files {
		w.must(archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		_, err := io.WriteString(archive, text)
		w.must(err)
	}
	w.must(errors.Join(archive.Close(), compressed.Close()))
	return b.String()
}

func (w *world) zipped(files map[string]string) string {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for name, text := range files {
		f, err := archive.Create(name)
		w.must(err)
		_, err = io.WriteString(f, text)
		w.must(err)
	}
	w.must(archive.Close())
	return b.String()
}

func serveNPM(w *world) {
	tarball := w.tarball(map[string]string{
		"package/package.json": `{"name": "@acme/greet", "version": "1.0.0"}`,
		"package/index.js":     `module.exports = "from npm"`,
	})
	sum := sha512.Sum512([]byte(tarball))
	w.serveFiles("npm.test", map[string]string{
		"/@acme/greet/-/greet-1.0.0.tgz": tarball,
		"/@acme%2fgreet": fmt.Sprintf(`{"name": "@acme/greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
			"name": "@acme/greet", "version": "1.0.0",
			"dist": {"tarball": "https://npm.test/@acme/greet/-/greet-1.0.0.tgz", "integrity": "sha512-%s"}}}}`,
			base64.StdEncoding.EncodeToString(sum[:])),
	})
}

func useNPM(w *world) {
	w.write("package.json", "{}")
	prints(`npm install --registry https://npm.test @acme/greet >&2 && node -p 'require("@acme/greet")'`, "from npm")(w)
}

func servePyPI(w *world) {
	const name = "greet-1.0-py3-none-any.whl"
	wheel := w.zipped(map[string]string{
		"greet.py":                     `print("from pip")`,
		"greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
		"greet-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greet-1.0.dist-info/RECORD":   "",
	})
	w.serveFiles("pypi.test", map[string]string{
		"/files/" + name: wheel,
		"/simple/greet/": fmt.Sprintf(`<!DOCTYPE html><a href="/files/%s#sha256=%x">%[1]s</a>`, name, sha256.Sum256([]byte(wheel))),
	})
}

func usePip(w *world) {
	prints(`pip install --index-url https://pypi.test/simple --target . greet >&2 && python3 -m greet`, "from pip")(w)
}

func serveGoModules(w *world) {
	const goMod = "module example.test/greet\n"
	w.serveFiles("modules.test", map[string]string{
		"/example.test/greet/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
		"/example.test/greet/@v/v1.0.0.mod":  goMod,
		"/example.test/greet/@v/v1.0.0.zip": w.zipped(map[string]string{
			"example.test/greet@v1.0.0/go.mod": goMod, "example.test/greet@v1.0.0/greet.go": "package greet",
		}),
	})
}

func useGo(w *world) {
	w.write("go.mod", "module app\n\ngo 1.21\n\nrequire example.test/greet v1.0.0\n")
	prints(`GOPROXY=https://modules.test GONOSUMDB=example.test go mod download &&
		cat ~/go/pkg/mod/example.test/greet@v1.0.0/greet.go`, "package greet")(w)
}

func serveCrates(w *world) {
	crate := w.tarball(map[string]string{
		"greet-1.0.0/Cargo.toml": "[package]\nname = \"greet\"\nversion = \"1.0.0\"\n",
		"greet-1.0.0/src/lib.rs": "// from cargo",
	})
	w.serveFiles("crates.test", map[string]string{
		"/index/config.json":          `{"dl": "https://crates.test/files"}`,
		"/files/greet/1.0.0/download": crate,
		"/index/gr/ee/greet": fmt.Sprintf(`{"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x"}`,
			sha256.Sum256([]byte(crate))),
	})
}

func useCargo(w *world) {
	w.write(".cargo/config.toml", `registries.acme.index = "sparse+https://crates.test/index/"`)
	w.write("Cargo.toml", "[package]\nname = \"app\"\nedition = \"2021\"\n[dependencies]\ngreet = { version = \"1\", registry = \"acme\" }\n")
	w.write("src/lib.rs", "")
	prints(`cargo fetch && cat ~/.cargo/registry/src/*/greet-1.0.0/src/lib.rs`, "// from cargo")(w)
}
