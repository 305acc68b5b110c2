//go:build linux

package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const (
	// peersDir is where .ci/peers puts the programs that postern is measured against.
	peersDir = e2e.ToolsDir + "/peers"
	nginx    = peersDir + "/usr/sbin/nginx"
	haproxy  = peersDir + "/usr/sbin/haproxy"

	// The origin wants the real key at keyedHost.
	keyedHost, openHost = "api.test", "docs.test"
)

// An arena is an unprivileged user's world, with nginx as its origin.
type arena struct{ *e2e.World }

// A version is a version of HTTP.
type version string

const http1, http2 version = "h1", "h2"

func newArena(b *testing.B) arena { return newArenaOf(b, http1) }

// newArenaOf returns an arena whose origin offers HTTP up to the given version.
func newArenaOf(b *testing.B, origin version) arena {
	a := arena{e2e.WorldOn(testnet.NewForBenchmark(b), b, false)}
	if _, err := os.Stat(haproxy); err != nil {
		b.Skip("the peers are not installed; run .ci/peers")
	}
	loadgen, err := os.ReadFile("/proc/self/exe")
	a.Must(err)
	a.Write("loadgen", string(loadgen))
	a.Must(os.Chmod(a.Path("loadgen"), 0o755))
	a.Env = append(a.Env, "API_KEY="+e2e.Key, "NODE_EXTRA_CA_CERTS="+a.ca())
	a.Policy(e2e.Credential("api", keyedHost, "") + fmt.Sprintf("allow \"open\" { hosts = [%q] }\n", openHost))
	for _, host := range []string{keyedHost, openHost} {
		certificate, private := a.Net.KeyPair(host)
		a.Write("~/peers/"+host+".pem", string(certificate)+string(private))
	}

	// Text of the key's own alphabet would be the scrubber's worst case, and zeros its best.
	large := make([]byte, 64<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	a.Write("~/peers/www/large", string(large))
	a.Write("~/peers/www/small", fmt.Sprintf(`{"id": 1, "text": %1000q}`, "a reply of about a kilobyte"))
	// The mirror makes nginx read the whole of a POST before it answers, as an API does. The answer is that to a GET.
	a.startNginx("origin", a.Net.StartFar, fmt.Sprintf(`
		root %[1]s/www; default_type application/json; open_file_cache max=4096;
		server { listen 443 ssl %[5]s backlog=4096; server_name %[2]s; ssl_certificate %[2]s.pem; ssl_certificate_key %[2]s.pem; }
		server { listen 443 ssl; server_name %[3]s; ssl_certificate %[3]s.pem; ssl_certificate_key %[3]s.pem;
			if ($http_authorization != "Bearer %[4]s") { return 401; }
			location /posted/ { alias %[1]s/www/; mirror /nothing; error_page 405 =200 /small; }
			location = /nothing { return 204; } }`, a.Path("~/peers"), openHost, keyedHost, e2e.Key, origin.nginxOption()))
	a.awaitListener(testnet.OriginAddr.String() + ":443")
	a.Outside("curl -sS https://" + keyedHost + "/small").Says("401")
	return a
}

func (v version) nginxOption() string { return map[version]string{http2: "http2"}[v] }

func (a arena) ca() string { return a.Dir + "/testnet-ca.pem" }

// unhurried is like Command, for what may outlast e2e.Timeout. It is ended with the benchmark.
func (a arena) unhurried(args ...string) *exec.Cmd {
	cmd := a.Command(args...)
	cmd.Cancel, cmd.WaitDelay = nil, 0
	a.Cleanup(func() {
		if cmd.Process != nil && cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
		}
	})
	return cmd
}

// startServer returns the server's process id.
func (a arena) startServer(start func(*exec.Cmd) error, args ...string) int {
	cmd := a.unhurried(args...)
	cmd.Stderr, cmd.SysProcAttr.Pdeathsig = os.Stderr, syscall.SIGKILL
	a.Must(start(cmd))
	return cmd.Process.Pid
}

func (a arena) awaitListener(address string) {
	a.Eventually("there is a server at "+address, func() bool {
		conn, err := a.Net.DialNear(address)
		return err == nil && conn.Close() == nil
	})
}

func (a arena) startNginx(name string, start func(*exec.Cmd) error, servers string) int {
	a.Write("~/peers/"+name+".conf", fmt.Sprintf(`daemon off; master_process off; pid %s.pid; error_log stderr crit;
		events { worker_connections 19000; }
		http { access_log off; keepalive_requests 1000000000; keepalive_timeout 1h; ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
			client_body_buffer_size 256k; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			%s }`, name, servers))
	return a.startServer(start, nginx, "-e", "stderr", "-p", a.Path("~/peers"), "-c", name+".conf")
}

// A contender is a way from a client to the origin.
type contender struct {
	name   string
	prefix []string // of the client's command line
	flags  []string // of loadgen
	server int      // the process id of a proxy that stays up; else the client is wrapped by one
}

func viaProxy(name, address string, server int) contender {
	return contender{name: name, prefix: []string{"env", "API_KEY=none", "HTTPS_PROXY=http://" + address}, server: server}
}

func (arena) direct() contender { return contender{name: "direct"} }

func (arena) sandbox() contender {
	return contender{name: "postern", prefix: []string{e2e.Binary(), "run", "--"}}
}

func (arena) bubblewrap() contender {
	return contender{name: "bwrap", prefix: []string{"bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"}}
}

func (a arena) reverseProxy() contender {
	const address = "127.0.0.1:8443"
	server := a.startNginx("proxy", a.Net.Start, fmt.Sprintf(`
		upstream origin { server %[1]s:443; keepalive 512; keepalive_requests 1000000000; }
		server { listen %[2]s ssl http2 backlog=4096; ssl_certificate %[3]s.pem; ssl_certificate_key %[3]s.pem;
			location / { proxy_pass https://origin; proxy_http_version 1.1; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
				proxy_ssl_protocols TLSv1.3; proxy_ssl_server_name on; proxy_ssl_name %[3]s;
				proxy_set_header Connection ""; proxy_set_header Host %[3]s; proxy_set_header Authorization "Bearer %[4]s"; } }`,
		testnet.OriginAddr, address, keyedHost, e2e.Key))
	a.awaitListener(address)
	return contender{name: "nginx", prefix: []string{"env", "API_KEY=none"}, flags: []string{"-dial", address}, server: server}
}

// http2ReverseProxy stands in for nginx, which can't speak HTTP/2 to an origin.
func (a arena) http2ReverseProxy() contender {
	const address = "127.0.0.1:8444"
	a.Write("~/peers/haproxy.conf", fmt.Sprintf(`global
	nbthread 1
	maxconn 2000
	ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
listen proxy
	mode http
	timeout connect 1m
	timeout client 1h
	timeout server 1h
	bind %[1]s ssl crt %[2]s alpn h2,http/1.1
	http-reuse always
	http-request set-header Authorization "Bearer %[3]s"
	server origin %[4]s:443 ssl verify none sni str(%[5]s) alpn h2
`, address, a.Path("~/peers/"+keyedHost+".pem"), e2e.Key, testnet.OriginAddr, keyedHost))
	server := a.startServer(a.Net.Start, haproxy, "-db", "-q", "-f", a.Path("~/peers/haproxy.conf"))
	a.awaitListener(address)
	return contender{name: "haproxy", prefix: []string{"env", "API_KEY=none"}, flags: []string{"-dial", address}, server: server}
}

// squid tunnels, but for the keyed host, where it ends TLS and adds the key.
func (a arena) squid() contender {
	const address = "127.0.0.1:3128"
	a.Write("~/peers/squid.conf", fmt.Sprintf(`http_port %[1]s
http_port 127.0.0.1:3129 ssl-bump generate-host-certificates=off tls-cert=%[2]s
acl keyed dstdomain %[3]s
ssl_bump client-first all
tls_outgoing_options cafile=%[4]s
request_header_access Authorization deny keyed
request_header_add Authorization "Bearer %[5]s" keyed
http_access allow all
server_pconn_for_nonretriable allow all
visible_hostname squid.test
cache deny all
cache_mem 0
max_filedescriptors 19000
pinger_enable off
pid_filename none
access_log none
cache_log /dev/null
`, address, a.Path("~/peers/"+keyedHost+".pem"), keyedHost, a.ca(), e2e.Key))
	// Its shared memory is named after the service, for the whole machine.
	server := a.startServer(a.Net.Start, peersDir+"/usr/sbin/squid", "-N", "-n", fmt.Sprint("bench", rand.Uint32()), "-f", a.Path("~/peers/squid.conf"))
	a.awaitListener(address)
	return viaProxy("squid", address, server)
}

func (a arena) bumpingSquid() contender { return viaProxy("squid", "127.0.0.1:3129", a.squid().server) }

func (a arena) tinyproxy() contender {
	a.Write("~/peers/tinyproxy.conf", "Listen 127.0.0.1\nPort 8888\nMaxClients 10000\nTimeout 3600\nLogLevel Critical\n")
	server := a.startServer(a.Net.Start, "tinyproxy", "-d", "-c", a.Path("~/peers/tinyproxy.conf"))
	a.awaitListener("127.0.0.1:8888")
	return viaProxy("tinyproxy", "127.0.0.1:8888", server)
}

func (a arena) sandboxRuntime() contender {
	a.Write("~/peers/srt.json", fmt.Sprintf(`{
		"network": {"allowedDomains": [%[1]q, %[2]q], "deniedDomains": [], "tlsTerminate": {"excludeDomains": [%[2]q], "extraCaCertPaths": [%[3]q]}},
		"filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
		"credentials": {"envVars": [{"name": "API_KEY", "mode": "mask", "injectHosts": [%[1]q]}]}}`, keyedHost, openHost, a.ca()))
	return contender{name: "srt", prefix: []string{peersDir + "/srt/node_modules/.bin/srt", "--settings", a.Path("~/peers/srt.json"), "--"}}
}

// compare has the contenders take turns, so that all see the same machine. It
// reports each one's medians, and the median of postern's ratio to each other
// in the same round. POSTERN_BENCH_ONLY leaves all but one out, as for a
// profile, and POSTERN_BENCH_BASE adds another build of postern.
func compare(b *testing.B, contenders []contender, measure func(contender) map[string]float64) {
	if only := os.Getenv("POSTERN_BENCH_ONLY"); only != "" {
		contenders = slices.DeleteFunc(contenders, func(c contender) bool { return c.name != only })
	}
	if base := os.Getenv("POSTERN_BENCH_BASE"); base != "" {
		contenders = append(contenders, contender{name: "base", prefix: []string{base, "run", "--"}})
	}
	samples := map[string][]float64{}
	for b.Loop() {
		round := map[string]map[string]float64{}
		for _, c := range contenders {
			round[c.name] = measure(c)
		}
		for name, figures := range round {
			for unit, value := range figures {
				samples[name+"-"+unit] = append(samples[name+"-"+unit], value)
				if ours, ok := round["postern"][unit]; ok && name != "postern" {
					samples["x"+name+"-"+unit] = append(samples["x"+name+"-"+unit], ours/value)
				}
			}
		}
		slices.Reverse(contenders)
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range samples {
		b.ReportMetric(median(values), unit)
	}
}
