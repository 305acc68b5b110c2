//go:build linux

package clients

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// A client is a row of the table in docs/reference/clients.md.
type client struct {
	name  string
	needs []string
	// target is its hosts entry.
	target string
	// raw clients speak no HTTP, so they are only ever tunnelled.
	raw   bool
	serve func(*e2e.World)
	// use runs in a new workspace with a new private home, so no cache can answer.
	use func(*e2e.World)
}

// prints is the use of a client that a script's output shows.
func prints(script, want string) func(*e2e.World) {
	return func(w *e2e.World) { w.Inside(script).Succeeds().Prints(want).Omits("postern:") }
}

const hello = "hello from docs.test"

var matrix = []client{
	{name: "curl", target: "docs.test", use: prints("curl -sS -w '%{http_version}' https://docs.test/", hello+"\n2")},
	{name: "wget", needs: []string{"wget"}, target: "docs.test", use: prints("wget -nv -O- https://docs.test/", hello)},
	{
		name: "git", target: "docs.test", serve: (*e2e.World).ServeGit,
		use: prints(`git clone -q https://docs.test/git/repo.git && cd repo && git push -q origin main:b$POSTERN_RUN && cat file`, "content"),
	},
	{
		name: "Node fetch", needs: []string{"node"}, target: "docs.test",
		use: prints(`node -e 'fetch("https://docs.test/").then(r => r.text()).then(console.log)'`, hello),
	},
	{name: "npm", needs: []string{"node", "npm"}, target: "npm.test", serve: serveNPM, use: useNPM},
	{
		name: "Python urllib", target: "docs.test",
		use: prints(e2e.Python(`import urllib.request as u; print(u.urlopen("https://docs.test/").read().decode())`), hello),
	},
	{name: "Python multiprocessing", target: "docs.test", use: useMultiprocessing},
	{name: "Python certifi", target: "docs.test", use: useCertifi},
	{name: "Python websockets", target: "ws.test:9443", serve: serveWebSocket, use: useWebSocket},
	{name: "pip", needs: []string{"pip"}, target: "pypi.test", serve: servePyPI, use: usePip},
	{name: "go mod download", needs: []string{"go"}, target: "modules.test", serve: serveGoModules, use: useGo},
	{name: "Java HttpClient", needs: []string{"java", "javac"}, target: "docs.test", serve: compileJava, use: useJava},
	{name: "cargo", needs: []string{"cargo", "rustc"}, target: "crates.test", serve: serveCrates, use: useCargo},
	{name: "Chromium", needs: []string{"chromium"}, target: "docs.test", serve: servePage, use: useChromium},
	{name: "Chromium headless shell", needs: []string{"chromium-headless-shell"}, target: "docs.test", serve: servePage, use: useHeadlessShell},
	{name: "grpcurl", needs: []string{"grpcurl", "grpc-testserver"}, target: "grpc.test:50051", serve: serveGRPC, use: useGRPC},
	{name: "ssh", needs: []string{"ssh", "ssh-keygen", "sshd"}, target: "ssh.test:22", raw: true, serve: serveSSH, use: useSSH},
	{name: "psql", needs: []string{"psql", "initdb", "postgres"}, target: "db.test:5432", raw: true, serve: servePostgres, use: usePsql},
}

func TestMatrix(t *testing.T) {
	t.Parallel()
	for _, c := range matrix {
		t.Run(c.name, func(t *testing.T) {
			e2e.EachUser(t, func(w *e2e.World) {
				w.Need(c.needs...)
				w.AddAccounts()
				if c.serve != nil {
					c.serve(w)
				}
				carry(w, c, false)
				if !c.raw {
					carry(w, c, true)
				}
			})
		})
	}
}

// carry uses a client one way, and has the log confirm which way it was.
func carry(w *e2e.World, c client, inspect bool) {
	w.Logf("inspect = %t", inspect)
	w.Work = w.Path(fmt.Sprintf("~/code/inspect-%t", inspect))
	w.Cwd = w.Work
	w.Write(".keep", "")
	allowHosts(w, c.target, inspect)
	c.use(w)

	host, _, _ := strings.Cut(c.target, ":")
	w.WantLogged(audit.Event{Kind: audit.Connect, Decision: audit.Allow, Host: host, Rule: "allow.client"})
	requests := 0
	for _, e := range w.Events() {
		if e.Kind == audit.HTTP && e.Host == host {
			requests++
		}
	}
	if inspect != (requests > 0) {
		w.Errorf("with inspect = %t, postern saw %d requests", inspect, requests)
	}
}

func allowHosts(w *e2e.World, target string, inspect bool) {
	w.Policy(fmt.Sprintf("allow \"client\" {\nhosts = [%q]\ninspect = %t\n}\n", target, inspect))
}

// fixture returns a file of testdata/matrix.
func fixture(w *e2e.World, name string) string {
	w.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "matrix", name))
	w.Must(err)
	return string(data)
}

func TestTheManualListsTheMatrix(t *testing.T) {
	want := map[string]string{}
	for _, c := range matrix {
		want[c.name] = map[bool]string{false: "yes yes", true: "yes no"}[c.raw]
	}
	manual, err := os.ReadFile("../../../../docs/reference/clients.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(manual), "---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	got := map[string]string{}
	for row := range strings.Lines(table) {
		cells := strings.Split(strings.TrimPrefix(row, "| "), " | ")
		if len(cells) < 4 {
			t.Fatalf("a row is too short: %s", row)
		}
		got[cells[0]] = cells[2] + " " + cells[3]
	}
	if !maps.Equal(got, want) {
		t.Errorf("tunnelled and inspected are\nin the manual: %q\nin the matrix: %q", got, want)
	}
}
