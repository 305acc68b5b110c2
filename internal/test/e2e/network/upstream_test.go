//go:build linux

package e2e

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
func (w *world) startSquid() {
	w.need("squid")
	dir := w.path("~/squid")
	w.write(dir+"/auth", "#!/bin/sh\nwhile read user password; do [ \"$password\" = made-up%2Fpa55%3Aw%40rd -o \"$password\" = '"+proxyPassword+"' ] && echo OK || echo ERR; done\n")
	w.write(dir+"/hosts", "203.0.113.10 outside.test\n")
	w.write(dir+"/conf", fmt.Sprintf(`http_port %s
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
	for _, path := range []string{w.dir, w.home, dir} {
		w.must(os.Chmod(path, 0o755))
	}
	// Its shared memory is named after the service, for the whole machine.
	service := strings.Map(func(r rune) rune { return 'a' + r%26 }, w.dir)
	cmd := w.command("squid", "-N", "-d0", "-n", service[len(service)-12:], "-f", dir+"/conf")
	var out bytes.Buffer
	if cmd.Stderr = &out; w.root {
		testnet.AsUser(cmd)
	}
	w.must(w.net.StartFar(cmd))
	w.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); w.Failed() {
			w.Log(&out)
		}
	})
	w.eventually("Squid listens", func() bool {
		conn, err := w.net.DialNear(squidAt)
		return err == nil && conn.Close() == nil
	})
}

// dialled lists where the TCP connections since the last call went.
func (w *world) dialled(since *int) string {
	all := w.net.Packets()
	recent := slices.DeleteFunc(all[*since:], func(p string) bool { return !strings.HasPrefix(p, "tcp") })
	*since = len(all)
	slices.Sort(recent)
	return strings.ReplaceAll(strings.Join(slices.Compact(recent), " "), "tcp ", "")
}

func TestSquidAsTheCompanyProxy(t *testing.T) {
	eachUser(t, func(w *world) {
		w.startSquid()
		w.serveTCP(":7000", func(c net.Conn) { fmt.Fprintln(c, "greeting") })
		w.net.Name("outside.test") // only Squid can resolve it
		w.net.Name("private.test", "10.0.0.7")
		w.net.Name("fake.test", "198.18.7.7")
		w.env = append(w.env, "API_KEY="+key, "HTTPS_PROXY="+squidURL(), "http_proxy="+squidURL(), "NO_PROXY=other.example, .wiki.corp.test.")
		w.policy(credential("api", "api.test", "") + `environment { pass = ["*"] }
			allow "docs" { hosts = ["docs.test:*", "outside.test", "private.test", "fake.test", "wiki.corp.test"] }`)
		seen := 0
		w.dialled(&seen)

		for _, prefix := range []string{"", noProxy} {
			for _, host := range []string{"other.test", "private.test", "203.0.113.10"} {
				w.inside(prefix + "curl -sS https://" + host + " http://" + host).says("blocked").omits("hello")
			}
		}
		if got := w.dialled(&seen); strings.ReplaceAll(got, squidAt, "") != "" || len(w.net.Requests()) > 0 {
			w.Errorf("what was refused reached %s", got)
		}

		for _, prefix := range []string{"", noProxy} {
			for _, target := range []string{"https://docs.test", "http://docs.test", "https://outside.test", "http://outside.test", "https://fake.test", "https://api.test"} {
				w.inside(prefix + "curl -sS " + target).says("hello").omits("postern:")
			}
			for _, uri := range []string{"/a%2fb;c?x=1;y", "//a/b?c"} {
				w.inside(prefix + "curl -sS --path-as-is -d body 'http://docs.test" + uri + "'").says("hello")
				if all := w.net.Requests(); all[len(all)-1].URI != uri || !strings.Contains(w.lastHeader("Via"), "squid.test") {
					w.Errorf("%s arrived as %+v", uri, all[len(all)-1])
				}
			}
		}
		// Squid opens no tunnel to this port.
		w.inside(noProxy + "curl -sS http://docs.test:8080/").says("hello")
		w.inside(python(doors[0] + "print(dial(7000).recv(99).decode())")).prints("greeting")
		w.wantKeyed("GET api.test/", "GET api.test/")
		if got := w.dialled(&seen); got != squidAt {
			w.Errorf("it connected to %s", got)
		}
		w.inside("curl -sS https://wiki.corp.test/").says("hello")
		if got := w.dialled(&seen); !strings.Contains(got, "203.0.113.10:443") {
			w.Errorf("for NO_PROXY it connected to %s", got)
		}

		w.inside("curl -sS https://docs.test:8443/").fails().says("502", "upstream proxy "+squidAt+" answered 403", "no_proxy")
		w.logged(audit.Event{Kind: audit.Result, Reason: audit.Upstream})
	})
}

func TestTheProxysPasswordStaysOutside(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte("me:" + proxyPassword))
	eachUser(t, func(w *world) {
		w.startSquid()
		// A proxy answers TRACE with the request's headers, and its error pages quote
		// them. Only some, such as a recent Squid, blank the password.
		const probes = `curl -si -X TRACE -H Max-Forwards:0 http://docs.test/; curl -si -X OPTIONS -H Max-Forwards:0 http://docs.test/
			curl -si http://docs.test:9/; `
		w.outside("export http_proxy="+squidURL()+"; "+probes).says("Proxy-Authorization: ", "ERR_UNSUP_REQ")

		w.write("~/notes/proxy.env", "OTHER=1\nexport PASSWORD='"+proxyPassword+"'\n")
		w.write("search.py", search)
		base := w.env
		for variable, setting := range map[string]string{
			"ALL_PROXY=" + squidURL():     "",
			"PASSWORD=" + proxyPassword:   `password = env("PASSWORD")`,
			"HTTPS_PROXY=203.0.113.80:99": `password = file("~/notes/proxy.env", "PASSWORD")`,
		} {
			w.env = append(slices.Clone(base), variable)
			text := "environment { pass = [\"*\"] }\n"
			if setting != "" {
				text += "upstream {\nproxy = \"http://" + squidAt + "\"\nuser = \"me\"\n" + setting + "\n}\n"
			}
			if strings.Contains(setting, "file(") {
				text += `filesystem { read = ["~/notes"] }`
			}
			w.policy(text)
			p := w.start(w.sandboxed("curl -sS https://docs.test/ http://docs.test/; "+probes+"python3 search.py", "--allow", "docs.test:*"))
			fmt.Fprintln(p.stdin, "pa55")
			p.wait().says("hello from docs.test\nhello from docs.test", "502").omits("found in", "pa55", encoded, "Proxy-Authorization", "ERR_")
			w.postern("log", "--json").omits("pa55", encoded)
		}
		if strings.Contains(fmt.Sprint(w.net.Requests()), encoded) {
			w.Error("the password reached an origin")
		}

		w.policy("")
		w.env = append(slices.Clone(base), "ALL_PROXY=me:wrong-pa55@"+squidAt)
		w.inside("curl -si https://docs.test/ http://docs.test/", "--allow", "docs.test").says("502", "another user or password").omits("pa55", "HTTP/1.1 407")
		w.env = append(slices.Clone(base), "HTTPS_PROXY=http://me:"+proxyPassword+"@"+squidAt)
		w.inside("true").exits(125).says("HTTPS_PROXY", "percent-encoded").omits("pa55")
		w.policy(`upstream { proxy = "direct" }`)
		w.inside("curl -sS https://docs.test/", "--allow", "docs.test").says("hello")
	})
}

func TestOtherKindsOfUpstreamProxy(t *testing.T) {
	eachUser(t, func(w *world) {
		// postern's own door is a SOCKS server, reached here through its socket.
		socket := w.path("~/outer.sock")
		outer := w.start(w.command(binary(), "serve", "--socket", socket, "--allow", "docs.test", "--log", w.path("~/outer.jsonl")))
		w.eventually("it serves", func() bool { _, err := os.Stat(socket + ".ca.pem"); return err == nil })
		dialOuter := func() (net.Conn, error) { return net.Dial("unix", socket) }
		w.serveTCP(":1080", func(c net.Conn) { splice(c, dialOuter) })
		// The test network's origin stands in for a proxy that is reached over TLS.
		w.net.Mux.HandleFunc("CONNECT /", func(rw http.ResponseWriter, r *http.Request) {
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
			w.policy(`upstream { proxy = "` + proxy + `" }`)
			w.inside("curl -sS https://docs.test/", "--allow", "docs.test").says("hello")
			w.inside("curl -sS https://other.test/", "--allow", "other.test").fails().says(refusal)
		}
		w.policy(`upstream { proxy = "https://self-signed.proxy.test" }`)
		w.inside("curl -sS https://docs.test/", "--allow", "docs.test").fails().says("can't be reached", "certificate")
		w.must(outer.cmd.Process.Signal(os.Interrupt))
		outer.wait().succeeds()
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
	eachUser(t, func(w *world) {
		w.env = append(slices.DeleteFunc(w.env, func(v string) bool { return strings.Contains(v, "testnet-ca") }), "API_KEY="+key)
		rules := credential("api", "api.test", "") + "allow \"docs\" { hosts = [\"docs.test\"] }\n"
		w.policy(rules)
		w.inside("curl -sS https://api.test/ https://docs.test/").says("its certificate is not valid").omits("hello")

		w.write("~/.config/postern/corp.pem", "made-up private key\r\n"+strings.ReplaceAll(string(w.net.CA()), "\n", "\r\n"))
		w.policy(rules + `upstream { ca_files = ["corp.pem"] }`)
		w.inside(`curl -sS https://api.test/ https://docs.test/; grep made-up "$SSL_CERT_FILE"`).prints("hello from api.test\nhello from docs.test")

		// Whoever chooses the roots or the proxy can be sent the keys.
		w.write("corp.pem", string(w.net.CA()))
		w.policy(`upstream { ca_files = ["` + w.path("corp.pem") + `"] }`)
		w.inside("true", "--trust").exits(125).says("upstream", "the sandbox can write to")
		w.policy("")
		w.write("postern.hcl", `upstream { proxy = "http://proxy.test" }`)
		w.inside("true", "--trust").exits(125).says("postern.hcl:1: upstream")
		w.postern("trust").exits(1)
	})
}

func TestTheProxysSettingsElsewhereOnTheMachine(t *testing.T) {
	eachUser(t, func(w *world) {
		w.startSquid()
		w.net.Name("squid.test", "203.0.113.80")
		address := strings.Replace(squidURL(), "203.0.113.80", "squid.test", 1)
		w.net.Replace("/etc/profile", "if true; then\n  export https_proxy='"+address+"'\nfi\n")
		w.env = append(w.env, "https_proxy="+address, "JAVA_OPTS=-Dhttp.proxyPassword="+proxyPassword)
		w.policy(`environment { pass = ["JAVA_OPTS"] }`)
		script := "cat /etc/profile; echo $JAVA_OPTS '" + address + "'; sh -lc 'curl -sS https://docs.test/'"
		w.outside(script).says(proxyPassword, "hello")
		w.inside(script, "--allow", "docs.test").says("hello", "proxyPassword=[redacted]").omits("pa55", "blocked")
		w.postern("log", "--json").omits("pa55")
		w.inside("curl -sS -x squid.test:3128 https://docs.test/").says("the proxy that postern itself goes through").omits("postern allow")
	})
}

func TestAProxysOwnPageIsScrubbed(t *testing.T) {
	eachUser(t, func(w *world) {
		// The origin on port 8080 stands in for a proxy whose block page quotes the request.
		w.net.Mux.HandleFunc("/", func(rw http.ResponseWriter, r *http.Request) {
			http.Error(rw, "you sent "+r.Header.Get("Proxy-Authorization"), http.StatusForbidden)
		})
		w.env = append(w.env, "http_proxy=http://me:made-up-password@proxy.test:8080")
		w.outside("curl -s http://docs.test/").prints("you sent Basic bWU6bWFkZS11cC1wYXNzd29yZA==")
		w.inside("curl -s http://docs.test/", "--allow", "docs.test").prints("you sent Basic redacted")
	})
}
