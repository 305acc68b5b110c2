//go:build linux

package network

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// withServerInside returns a script that runs client while a web server inside serves the workspace.
func withServerInside(address string, port int, client string) string {
	return e2e.Python(fmt.Sprintf(`import http.server as h, socket, subprocess, sys, threading
class Server(h.ThreadingHTTPServer): address_family = socket.AF_INET6 if ":" in %[1]q else socket.AF_INET
h.SimpleHTTPRequestHandler.log_message = lambda *_: None
threading.Thread(target=Server((%[1]q, %[2]d), h.SimpleHTTPRequestHandler).serve_forever, daemon=True).start()
sys.exit(subprocess.call(%[3]q, shell=True))`, address, port, client))
}

// serveOnHost answers "host" at an address of the host, and counts the connections.
func serveOnHost(w *e2e.World, address string) *atomic.Int32 {
	var connections atomic.Int32
	server := &http.Server{
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprintln(rw, "host") }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		},
	}
	l := w.Net.ListenNear("tcp", address)
	go func() { _ = server.Serve(l) }()
	return &connections
}

const throughProxy = "curl -sS --noproxy '' "

func TestEveryLoopbackTargetStaysInside(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("index.html", "inside\n")
		w.Net.Replace("/etc/hosts", "127.0.0.1 localhost\n127.0.1.1 App.Test # mine\n")
		reached := serveOnHost(w, ":8123")
		hosts := strings.Fields("localhost a.localhost 127.0.0.1 127.0.0.2 [::1] 0.0.0.0 [::] [::ffff:127.0.0.1] postern app.test")
		clients := []string{
			"curl -sS --noproxy '*' ", throughProxy, throughProxy + "--proxytunnel ", throughProxy + "--socks5-hostname ${HTTP_PROXY#*//} ",
			e2e.Python("import sys, urllib.request as u; print(*(u.urlopen(a).read().decode() for a in sys.argv[1:]), sep='', end='')") + " ",
		}
		urls := "http://" + strings.Join(hosts, ":8123/ http://") + ":8123/;"
		script := withServerInside("::", 8123, "set -f;"+strings.Join(clients, urls)+urls)
		want := strings.TrimSpace(strings.Repeat("inside\n", len(hosts)*len(clients)))
		for _, policy := range []string{"", `mode = "ask"`, `allow "other" { hosts = ["localhost:8124", "*.test.example"] }`} {
			w.Policy(policy)
			r := w.Inside(script).Prints(want)
			// A run that lasts for a second is told of its server.
			r.Check(strings.Count(r.Stderr, "postern:") == strings.Count(r.Stderr, "postern: a server inside listens"), "no other notice")
		}
		w.WantLogged(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Reason: audit.Local, Host: "::1", Port: 8123})
		w.Postern("suggest").Omits("8123")
		w.Inside(withServerInside("::1", 8123, throughProxy+"http://localhost:8123/ http://a.localhost:8123/"), "--allow", "*:*").Prints("inside\ninside")
		w.Inside(throughProxy + "$HTTP_PROXY").Says("refused the connection")
		if w.WantNoPackets(); reached.Load() != 0 {
			w.Error("the host's server was reached")
		}

		// A rule leads the port to the host, however the client writes the address.
		w.Policy("")
		w.Inside(throughProxy+"http://[::1]:8123/ http://a.localhost:8123/ http://0.0.0.0:8123/", "--allow", "localhost:8123").Prints("host\nhost\nhost")
		w.Inside(throughProxy+"http://app.test:8123/", "--allow", "localhost:8123").Says("its Host header names another server")
		w.Inside(throughProxy+"http://localhost:8123/", "--allow", "localhost:*").Prints("host")
	})
}

func TestDotnetReachesAServerInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("dotnet")
	w.Write("index.html", "inside")
	w.Write("nuget.config", "<configuration><packageSources><clear/></packageSources></configuration>")
	w.Write("Program.cs", `System.Console.WriteLine(await new System.Net.Http.HttpClient().GetStringAsync("http://[::1]:8123/"));`)
	w.Outside(`echo "<Project Sdk='Microsoft.NET.Sdk'><PropertyGroup><OutputType>Exe</OutputType><UseAppHost>false</UseAppHost>
		<TargetFramework>net$(dotnet --version | cut -d. -f1).0</TargetFramework></PropertyGroup></Project>" >get.csproj
		DOTNET_CLI_TELEMETRY_OPTOUT=1 dotnet build --disable-build-servers -o out`).Succeeds()
	w.Inside(withServerInside("::1", 8123, "dotnet out/get.dll")).Prints("inside")
}

func TestARefusedPortOfTheHostShowsInWhy(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		for i, c := range []struct {
			server, client string
			flags          []string
		}{
			{"127.0.0.1", "curl -sf http://localhost", nil},
			{"[::1]", "curl -sf --noproxy '*' http://[::1]", nil},
			{"0.0.0.0", throughProxy + "-f http://[::1]", nil},
			{"127.0.0.1", "curl -sf http://127.0.0.1", []string{"--allow", "*:*"}},
			{"127.0.0.1", "curl -sf http://127.0.0.1", []string{"--posture", "landlock"}},
		} {
			port := fmt.Sprint(":", 5430+i)
			reached, get := serveOnHost(w, c.server+port), c.client+port
			r := w.Inside(get+" || postern why", c.flags...).Says("localhost" + port + ": the server on that port is outside the sandbox")
			if reached.Load() != 0 {
				w.Errorf("%s: the host's server was reached", get)
			}
			w.PrintedRemedy(r)
			w.Inside(get, c.flags...).Prints("host")
		}
	})
}

func TestOtherRefusedPortsAreNoBlocks(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("index.html", "inside\n")
	serveOnHost(w, "127.0.0.1:3000")
	w.Inside(withServerInside("127.0.0.1", 3000, "curl -s --noproxy '*' http://[::1]:3000 http://localhost:3000; postern why")).Prints("inside\nnothing was blocked")
	w.Inside("curl -s http://localhost:3001; echo $?; postern why", "--expose", "3001").Prints("7\nnothing was blocked")
	w.Inside("curl -s http://localhost:3000").Says("postern: blocked localhost:3000") // The run's end does not lose it.
}

func TestRefusalsAreNoPortScanner(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	serveOnHost(w, "127.0.0.1:3005")
	serveOnHost(w, "127.0.0.1:3090")
	w.Inside("curl -s 'http://127.0.0.1:[3000-3099]'; postern why").Says("localhost:3005").Omits("localhost:3090")
	logged := 0
	for _, e := range w.Events() {
		if e.Host == "localhost" {
			logged++
		}
	}
	if logged != 32+1 {
		w.Errorf("want an event for each port that was looked at, and one for giving up:\n%s", w.Postern("log").Stdout)
	}
}
