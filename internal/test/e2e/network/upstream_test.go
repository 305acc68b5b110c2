//go:build linux

package network

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const (
	squidAt       = "203.0.113.80:3128"
	proxyPassword = "made-up/pa55:w@rd"
)

func squidURL() string {
	return (&url.URL{Scheme: "http", User: url.UserPassword("me", proxyPassword), Host: squidAt}).String()
}

// startSquid runs a company's proxy, which wants a password and tunnels only to ports 443 and 7000.
func startSquid(w *e2e.World) {
	w.Need("squid")
	dir := w.Path("~/squid")
	w.Write(dir+"/auth", "#!/bin/sh\nwhile read user password; do [ \"$password\" = made-up%2Fpa55%3Aw%40rd -o \"$password\" = '"+proxyPassword+"' ] && echo OK || echo ERR; done\n")
	w.Write(dir+"/hosts", "203.0.113.10 outside.test\n")
	w.Write(dir+"/conf", fmt.Sprintf(`http_port %s
auth_param basic program /bin/sh %[2]s/auth
acl known proxy_auth REQUIRED
acl open_ports port 443 7000
http_access deny CONNECT !open_ports
http_access allow known
hosts_file %[2]s/hosts
visible_hostname squid.test
cache deny all
cache_mem 0
max_filedescriptors 1024
pinger_enable off
pid_filename none
access_log none
cache_log /dev/null
`, squidAt, dir))
	for _, path := range []string{w.Dir, w.Home, dir} {
		w.Must(os.Chmod(path, 0o755))
	}
	// Its shared memory is named after the service, for the whole machine.
	service := strings.Map(func(r rune) rune { return 'a' + r%26 }, w.Dir)
	cmd := w.Command("squid", "-N", "-d0", "-n", service[len(service)-12:], "-f", dir+"/conf")
	var out bytes.Buffer
	if cmd.Stderr = &out; w.Root {
		testnet.AsUser(cmd)
	}
	w.Must(w.Net.StartFar(cmd))
	w.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); w.Failed() {
			w.Log(&out)
		}
	})
	w.Eventually("Squid listens", func() bool {
		conn, err := w.Net.DialNear(squidAt)
		return err == nil && conn.Close() == nil
	})
}

// dialled lists where the TCP connections since the last call went.
func dialled(w *e2e.World, since *int) string {
	all := w.Net.Packets()
	recent := slices.DeleteFunc(all[*since:], func(p string) bool { return !strings.HasPrefix(p, "tcp") })
	*since = len(all)
	slices.Sort(recent)
	return strings.ReplaceAll(strings.Join(slices.Compact(recent), " "), "tcp ", "")
}

func TestSquidAsTheCompanyProxy(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		startSquid(w)
		w.ServeTCP(":7000", func(c net.Conn) { fmt.Fprintln(c, "greeting") })
		w.Net.Name("outside.test") // only Squid can resolve it
		w.Net.Name("private.test", "10.0.0.7")
		w.Net.Name("fake.test", "198.18.7.7")
		w.Env = append(w.Env, "API_KEY="+e2e.Key, "HTTPS_PROXY="+squidURL(), "http_proxy="+squidURL(), "NO_PROXY=other.example, .wiki.corp.test.")
		w.Policy(e2e.Credential("api", "api.test", "") + `environment { pass = ["*"] }
			allow "docs" { hosts = ["docs.test:*", "outside.test", "private.test", "fake.test", "wiki.corp.test"] }`)
		seen := 0
		dialled(w, &seen)

		for _, prefix := range []string{"", e2e.NoProxy} {
			for _, host := range []string{"other.test", "private.test", "203.0.113.10"} {
				w.Inside(prefix + "curl -sS https://" + host + " http://" + host).Says("blocked").Omits("hello")
			}
		}
		if got := dialled(w, &seen); strings.ReplaceAll(got, squidAt, "") != "" || len(w.Net.Requests()) > 0 {
			w.Errorf("what was refused reached %s", got)
		}

		for _, prefix := range []string{"", e2e.NoProxy} {
			for _, target := range []string{"https://docs.test", "http://docs.test", "https://outside.test", "http://outside.test", "https://fake.test", "https://api.test"} {
				w.Inside(prefix + "curl -sS " + target).Says("hello").Omits("postern:")
			}
			for _, uri := range []string{"/a%2fb;c?x=1;y", "//a/b?c"} {
				w.Inside(prefix + "curl -sS --path-as-is -d body 'http://docs.test" + uri + "'").Says("hello")
				if all := w.Net.Requests(); all[len(all)-1].URI != uri || !strings.Contains(w.LastHeader("Via"), "squid.test") {
					w.Errorf("%s arrived as %+v", uri, all[len(all)-1])
				}
			}
		}
		// Squid opens no tunnel to this port.
		w.Inside(e2e.NoProxy + "curl -sS http://docs.test:8080/").Says("hello")
		w.Inside(e2e.Python(doors[0] + "print(dial(7000).recv(99).decode())")).Prints("greeting")
		w.WantKeySentTo("GET api.test/", "GET api.test/")
		if got := dialled(w, &seen); got != squidAt {
			w.Errorf("it connected to %s", got)
		}
		w.Inside("curl -sS https://wiki.corp.test/").Says("hello")
		if got := dialled(w, &seen); !strings.Contains(got, "203.0.113.10:443") {
			w.Errorf("for NO_PROXY it connected to %s", got)
		}

		w.Inside("curl -sS https://docs.test:8443/").Fails().Says("502", "upstream proxy "+squidAt+" answered 403", "no_proxy")
		w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.Upstream})
	})
}

func TestTheProxysPasswordStaysOutside(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte("me:" + proxyPassword))
	e2e.EachUser(t, func(w *e2e.World) {
		startSquid(w)
		// A proxy answers TRACE with the request's headers, and its error pages quote
		// them. Only some, such as a recent Squid, blank the password.
		const probes = `curl -si -X TRACE -H Max-Forwards:0 http://docs.test/; curl -si -X OPTIONS -H Max-Forwards:0 http://docs.test/
			curl -si http://docs.test:9/; `
		w.Outside("export http_proxy="+squidURL()+"; "+probes).Says("Proxy-Authorization: ", "ERR_UNSUP_REQ")

		w.Write("~/notes/proxy.env", "OTHER=1\nexport PASSWORD='"+proxyPassword+"'\n")
		w.Write("search.sh", e2e.SearchScript)
		base := w.Env
		for variable, setting := range map[string]string{
			"ALL_PROXY=" + squidURL():     "",
			"PASSWORD=" + proxyPassword:   `password = env("PASSWORD")`,
			"HTTPS_PROXY=203.0.113.80:99": `password = file("~/notes/proxy.env", "PASSWORD")`,
		} {
			w.Env = append(slices.Clone(base), variable)
			text := "environment { pass = [\"*\"] }\n"
			if setting != "" {
				text += "upstream {\nproxy = \"http://" + squidAt + "\"\nuser = \"me\"\n" + setting + "\n}\n"
			}
			if strings.Contains(setting, "file(") {
				text += `filesystem { read = ["~/notes"] }`
			}
			w.Policy(text)
			p := w.Start(w.Sandboxed("curl -sS https://docs.test/ http://docs.test/; "+probes+"sh search.sh", "--allow", "docs.test:*"))
			fmt.Fprintln(p.Stdin, "pa55")
			p.Wait().Says("hello from docs.test\nhello from docs.test", "502").Omits("found in", "pa55", encoded, "Proxy-Authorization", "ERR_")
			w.Postern("log", "--json").Omits("pa55", encoded)
		}
		if strings.Contains(fmt.Sprint(w.Net.Requests()), encoded) {
			w.Error("the password reached an origin")
		}

		w.Policy("")
		w.Env = append(slices.Clone(base), "ALL_PROXY=me:wrong-pa55@"+squidAt)
		w.Inside("curl -si https://docs.test/ http://docs.test/", "--allow", "docs.test").Says("502", "another user or password").Omits("pa55", "HTTP/1.1 407")
		w.Env = append(slices.Clone(base), "HTTPS_PROXY=http://me:"+proxyPassword+"@"+squidAt)
		w.Inside("true").Exits(125).Says("HTTPS_PROXY", "percent-encoded").Omits("pa55")
		w.Policy(`upstream { proxy = "direct" }`)
		w.Inside("curl -sS https://docs.test/", "--allow", "docs.test").Says("hello")
	})
}

func TestOtherKindsOfUpstreamProxy(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		// postern's own door is a SOCKS server, reached here through its socket.
		socket := w.Path("~/outer.sock")
		outer := w.Start(w.Command(e2e.Binary(), "serve", "--socket", socket, "--allow", "docs.test", "--log", w.Path("~/outer.jsonl")))
		w.Eventually("it serves", func() bool { _, err := os.Stat(socket + ".ca.pem"); return err == nil })
		dialOuter := func() (net.Conn, error) { return net.Dial("unix", socket) }
		w.ServeTCP(":1080", func(c net.Conn) { splice(c, dialOuter) })
		// The test network's origin stands in for a proxy that is reached over TLS.
		w.Net.Mux.HandleFunc("CONNECT /", func(rw http.ResponseWriter, r *http.Request) {
			request, _ := httputil.DumpRequest(r, false)
			if conn, _, err := http.NewResponseController(rw).Hijack(); err == nil {
				splice(conn, func() (net.Conn, error) {
					to, err := dialOuter()
					if err == nil {
						_, err = to.Write(request)
					}
					return to, err
				})
			}
		})
		for proxy, refusal := range map[string]string{"socks5://proxy.test": "not allowed by ruleset", "https://proxy.test": "answered 403"} {
			w.Policy(`upstream { proxy = "` + proxy + `" }`)
			w.Inside("curl -sS https://docs.test/", "--allow", "docs.test").Says("hello")
			w.Inside("curl -sS https://other.test/", "--allow", "other.test").Fails().Says(refusal)
		}
		w.Policy(`upstream { proxy = "https://self-signed.proxy.test" }`)
		w.Inside("curl -sS https://docs.test/", "--allow", "docs.test").Fails().Says("can't be reached", "certificate")
		w.Must(outer.Cmd.Process.Signal(os.Interrupt))
		outer.Wait().Succeeds()
	})
}

func splice(from net.Conn, dial func() (net.Conn, error)) {
	defer from.Close()
	if to, err := dial(); err == nil {
		defer to.Close()
		go func() { _, _ = io.Copy(to, from); to.Close() }()
		_, _ = io.Copy(from, to)
	}
}

func TestTheCompanysCA(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(slices.DeleteFunc(w.Env, func(v string) bool { return strings.Contains(v, "testnet-ca") }), "API_KEY="+e2e.Key)
		rules := e2e.Credential("api", "api.test", "") + "allow \"docs\" { hosts = [\"docs.test\"] }\n"
		w.Policy(rules)
		w.Inside("curl -sS https://api.test/ https://docs.test/").Says("its certificate is not valid").Omits("hello")

		w.Write("~/.config/postern/corp.pem", "made-up private key\r\n"+strings.ReplaceAll(string(w.Net.CA()), "\n", "\r\n"))
		w.Policy(rules + `upstream { ca_files = ["corp.pem"] }`)
		w.Inside(`curl -sS https://api.test/ https://docs.test/; grep made-up "$SSL_CERT_FILE"`).Prints("hello from api.test\nhello from docs.test")

		// Whoever chooses the roots or the proxy can be sent the keys.
		w.Write("corp.pem", string(w.Net.CA()))
		w.Policy(`upstream { ca_files = ["` + w.Path("corp.pem") + `"] }`)
		w.Inside("true", "--trust").Exits(125).Says("upstream", "the sandbox can write to")
		w.Policy("")
		w.Write("postern.hcl", `upstream { proxy = "http://proxy.test" }`)
		w.Inside("true", "--trust").Exits(125).Says("postern.hcl:1: upstream")
		w.Postern("trust").Exits(1)
	})
}

func TestTheProxysSettingsElsewhereOnTheMachine(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		startSquid(w)
		w.Net.Name("squid.test", "203.0.113.80")
		address := strings.Replace(squidURL(), "203.0.113.80", "squid.test", 1)
		w.Net.Replace("/etc/profile", "if true; then\n  export https_proxy='"+address+"'\nfi\n")
		w.Env = append(w.Env, "https_proxy="+address, "JAVA_OPTS=-Dhttp.proxyPassword="+proxyPassword)
		w.Policy(`environment { pass = ["JAVA_OPTS"] }`)
		script := "cat /etc/profile; echo $JAVA_OPTS '" + address + "'; sh -lc 'curl -sS https://docs.test/'"
		w.Outside(script).Says(proxyPassword, "hello")
		w.Inside(script, "--allow", "docs.test").Says("hello", "proxyPassword=[redacted]").Omits("pa55", "blocked")
		w.Postern("log", "--json").Omits("pa55")
		w.Inside("curl -sS -x squid.test:3128 https://docs.test/").Says("the proxy that postern itself goes through").Omits("postern allow")
	})
}

func TestAProxysOwnPageIsScrubbed(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		// The origin on port 8080 stands in for a proxy whose block page quotes the request.
		w.Net.Mux.HandleFunc("/", func(rw http.ResponseWriter, r *http.Request) {
			http.Error(rw, "you sent "+r.Header.Get("Proxy-Authorization"), http.StatusForbidden)
		})
		w.Env = append(w.Env, "http_proxy=http://me:made-up-password@proxy.test:8080")
		w.Outside("curl -s http://docs.test/").Prints("you sent Basic bWU6bWFkZS11cC1wYXNzd29yZA==")
		w.Inside("curl -s http://docs.test/", "--allow", "docs.test").Prints("you sent Basic redacted")
	})
}
