//go:build linux

package network

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

// startNginx serves api.test over HTTP/2 on port 7443, and over HTTP/1.1 on 7444 and, without TLS, on 7080. It ends
// each connection after 100 requests. It reads the whole body for /read, and logs those requests in "arrived".
func startNginx(w *e2e.World) e2e.Server {
	w.Need("nginx")
	s := w.NewServer("api.test")
	s.Write("conf", fmt.Sprintf(`daemon off; master_process off; pid pid; error_log stderr notice; events { worker_connections 4096; }
		http {
			client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			access_log off; log_format short '$args'; client_max_body_size 0; client_body_buffer_size 64k;
			upstream sink { server unix:%[1]s; keepalive 64; }
			server { listen unix:%[1]s; return 200; }
			server {
				listen 7443 ssl http2; listen 7444 ssl; listen 7080; ssl_certificate cert.pem; ssl_certificate_key key.pem;
				keepalive_requests 100;
				location /read { access_log arrived short; proxy_pass http://sink; proxy_http_version 1.1; proxy_set_header Connection ""; }
				location /small { client_max_body_size 1k; }
				location /login { return 401 "log in first"; }
			}
		}`, s.Path("sink")))
	s.Start(w.Net.StartFar, "getrlimit", "nginx", "-e", "stderr", "-p", s.Path(""), "-c", "conf")
	return s
}

func TestNoPostIsLostOrRepeatedAtAGoAway(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	nginx := startNginx(w)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Policy(e2e.Credential("api", "api.test:7443", ""))
	w.Write("small", strings.Repeat("x", 2000))
	w.Write("large", strings.Repeat("x", 1<<20))

	const small, large = 20_000, 250
	post := func(file string, n int) {
		w.Inside(fmt.Sprintf(`curl -sS --http1.1 --no-progress-meter -Z --parallel-immediate --parallel-max 32 --data-binary @%[1]s \
			-w '%%{http_code}\n' 'https://api.test:7443/read?%[1]s[1-%[2]d]' | sort | uniq -c`, file, n)).Prints(fmt.Sprint(n, " 200"))
	}
	post("small", small)
	post("large", large)
	var arrived []string
	w.Eventually("nginx has logged them all", func() bool {
		arrived = strings.Fields(w.Read(nginx.Path("arrived")))
		return len(arrived) >= small+large
	})
	distinct := map[string]bool{}
	for _, name := range arrived {
		distinct[name] = true
	}
	if len(arrived) != small+large || len(distinct) != len(arrived) {
		w.Errorf("%d requests arrived, of which %d differ", len(arrived), len(distinct))
	}

	if !aClientThatKeepsNoCopyFails(w) {
		w.Error("control: nginx declined no request")
	}
}

func aClientThatKeepsNoCopyFails(w *e2e.World) bool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(w.Net.CA())
	client := &http.Client{Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return w.Net.DialNear(testnet.OriginAddr.String() + ":7443")
		},
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
	}}
	defer client.CloseIdleConnections()
	var declined atomic.Bool
	var clients sync.WaitGroup
	for range 32 {
		clients.Go(func() {
			for i := 0; i < 600 && !declined.Load(); i++ {
				if resp, err := client.Post("https://api.test/read", "", io.MultiReader(strings.NewReader("x"))); err == nil {
					resp.Body.Close()
				} else if strings.Contains(err.Error(), "GOAWAY") {
					declined.Store(true)
				}
			}
		})
	}
	clients.Wait()
	return declined.Load()
}

func TestAnAnswerThatOvertakesALargeUpload(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	startNginx(w)
	w.Policy("allow \"api\" {\nhosts = [\"api.test:*\", \"h1.api.test\"]\ninspect = true\n}")
	w.Write("body", strings.Repeat("x", 8<<20))
	// This server says a few words and hangs up, so that the rest of the upload meets a reset.
	w.ServeTCP(":7000", func(c net.Conn) {
		_, _ = io.CopyN(io.Discard, c, 1000)
		_, _ = io.WriteString(c, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
	})
	r := w.StartShell()
	five := func(args string) e2e.Result {
		return r.Do("for i in 1 2 3 4 5; do curl -sS -H Expect: -o /dev/null -w '%{http_code}' " + args + " <body; done")
	}
	for _, site := range []string{
		"--http2 https://api.test:7443", "--http1.1 https://api.test:7443", "--http2 https://api.test:7444", "http://api.test:7080",
	} {
		five("-T body " + site + "/small").Prints("413413413413413")
		five("-T - " + site + "/login").Prints("401401401401401")
	}
	five("-T body http://api.test:7000/").Prints("413413413413413")
	five("-T body --http2 -H 'Host: other.test' https://api.test:7443/").Prints("403403403403403")

	// Python reads the answer only when it has sent everything.
	w.Write("put.py", `import sys, urllib.request as u
try: u.urlopen(sys.argv[1], bytes(30 << 20))
except u.HTTPError as e: print(e.code)`)
	r.Do("python3 put.py https://api.test:7443/small; python3 put.py http://api.test:7080/small").Prints("413\n413")

	// A server may also accept an upload first, and read it then.
	got := make(chan int64, 1)
	w.Net.Mux.HandleFunc("/accept", func(rw http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(rw).EnableFullDuplex()
		rw.Header().Set("Content-Length", "2")
		_, _ = io.WriteString(rw, "ok")
		e2e.Flush(rw)
		n, _ := io.Copy(io.Discard, r.Body)
		got <- n
	})
	for _, site := range []string{"--http1.1 https://api.test", "--http2 https://api.test", "--http2 https://h1.api.test", "http://api.test"} {
		for _, source := range []string{"body", "-"} {
			r.Do("curl -sS -H Expect: -T " + source + " " + site + "/accept <body").Prints("ok")
			if n := e2e.Receive(w, got); n != 8<<20 {
				w.Errorf("%s from %s: %d bytes arrived", site, source, n)
			}
		}
	}
	r.Wait()
}
