//go:build linux

package e2e

import (
	"strings"
)

func useMultiprocessing(w *world) {
	w.write("pool.py", `import multiprocessing, urllib.request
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

func useCertifi(w *world) {
	w.needPython("certifi")
	prints(python(getWithCertifi)+" && "+makeVenv+".venv/bin/"+python(getWithCertifi), hello+"\n"+hello)(w)
	// -E makes Python ignore PYTHONPATH.
	w.inside(".venv/bin/" + strings.Replace(python(getWithCertifi), " -c ", " -E -c ", 1)).fails().says("CERTIFICATE_VERIFY_FAILED")
	prints(".venv/bin/"+python(getWithCertifi), hello)(w)
}

func compileJava(w *world) {
	w.write("~/java/Get.java", w.fixture("Get.java"))
	w.outside("javac ~/java/Get.java").succeeds()
}

func useJava(w *world) {
	w.write("Get.class", w.read("~/java/Get.class"))
	r := w.inside("java Get https://docs.test/").succeeds().prints("HTTP_2 " + hello)
	r.check(r.stderr == "", "nothing on stderr")
}

func servePage(w *world) {
	w.serveFiles("docs.test", map[string]string{
		"/":        `<!DOCTYPE html><body><script src="/page.js"></script>`,
		"/page.js": `document.body.append("drawn" + " by " + location.protocol)`,
	})
}

const (
	browse = "chromium --headless --dump-dom https://docs.test/"
	drawn  = "drawn by https:"
)

func useChromium(w *world) { w.inside(browse).succeeds().says(drawn) }

// useHeadlessShell starts it as Playwright and Puppeteer do, with the flag.
func useHeadlessShell(w *world) {
	w.inside("chromium-headless-shell --no-sandbox --dump-dom https://docs.test/").succeeds().says(drawn)
}
