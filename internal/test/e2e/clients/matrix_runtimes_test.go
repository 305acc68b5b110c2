//go:build linux

package clients

import (
	"strings"

	"github.com/postern/postern/internal/test/e2e"
)

func useMultiprocessing(w *e2e.World) {
	w.Write("pool.py", `import multiprocessing, urllib.request
def get(url): return urllib.request.urlopen(url).read().decode()
if __name__ == "__main__":
    for method in "fork", "spawn", "forkserver":
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(*set(pool.map(get, ["https://docs.test/"] * 2)), end="")
`)
	prints("python3 pool.py", strings.TrimSpace(strings.Repeat(hello+"\n", 3)))(w)
}

// makeVenv makes a virtual environment with a certifi that has roots of its own,
// as PyPI's does. Debian's is patched to name the system's.
const makeVenv = `python3 -m venv --without-pip .venv && site=$(echo .venv/lib/*/site-packages) &&
	cp -RL $(python3 -c 'import certifi; print(*certifi.__path__)') $site/ &&
	sed -i "s|'/etc/ssl/certs/ca-certificates.crt'|__file__.replace('core.py', 'cacert.pem')|" $site/certifi/core.py && `

const getWithCertifi = `import certifi, ssl, urllib.request as u
print(u.urlopen("https://docs.test/", context=ssl.create_default_context(cafile=certifi.where())).read().decode(), end="")`

func useCertifi(w *e2e.World) {
	w.NeedPython("certifi")
	prints(e2e.Python(getWithCertifi)+" && "+makeVenv+".venv/bin/"+e2e.Python(getWithCertifi), hello+"\n"+hello)(w)
	// -E makes Python ignore PYTHONPATH.
	w.Inside(".venv/bin/" + strings.Replace(e2e.Python(getWithCertifi), " -c ", " -E -c ", 1)).Fails().Says("CERTIFICATE_VERIFY_FAILED")
	prints(".venv/bin/"+e2e.Python(getWithCertifi), hello)(w)
}

func compileJava(w *e2e.World) {
	w.Write("~/java/Get.java", fixture(w, "Get.java"))
	w.Outside("javac ~/java/Get.java").Succeeds()
}

func useJava(w *e2e.World) {
	w.Write("Get.class", w.Read("~/java/Get.class"))
	r := w.Inside("java Get https://docs.test/").Succeeds().Prints("HTTP_2 " + hello)
	r.Check(r.Stderr == "", "nothing on stderr")
}

func servePage(w *e2e.World) {
	serveFiles(w, "docs.test", map[string]string{
		"/":        `<!DOCTYPE html><body><script src="/page.js"></script>`,
		"/page.js": `document.body.append("drawn" + " by " + location.protocol)`,
	})
}

const (
	browse = "chromium --headless --dump-dom https://docs.test/"
	drawn  = "drawn by https:"
)

func useChromium(w *e2e.World) { w.Inside(browse).Succeeds().Says(drawn) }

// useHeadlessShell starts it as Playwright and Puppeteer do, with the flag.
func useHeadlessShell(w *e2e.World) {
	w.Inside("chromium-headless-shell --no-sandbox --dump-dom https://docs.test/").Succeeds().Says(drawn)
}
