//go:build linux

package network

import (
	"encoding/xml"
	"fmt"
	"os"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestGRPCInterop(t *testing.T) {
	w := e2e.NewWorld(t, false)
	w.Need("grpc-interop-client", "grpc-interop-server")
	server := w.NewServer("grpc.test")
	for port, flags := range map[int]string{50051: "-use_tls -tls_cert_file cert.pem -tls_key_file key.pem", 50052: ""} {
		server.Start(w.Net.StartFar, "listening", "sh", "-c", fmt.Sprintf("GRPC_GO_LOG_SEVERITY_LEVEL=info exec grpc-interop-server -port %d %s", port, flags))
	}
	// The credential's replies go through the scrubber.
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Policy(e2e.Credential("api", "grpc.test:50051", "") + "allow \"plain\" {\nhosts = [\"grpc.test:50052\"]\ninspect = true\n}")

	// These are all the cases that need no Google account, load balancer or load reports.
	const script = `for flags in '-server_port 50051 -use_tls -additional_metadata authorization:'"$API_KEY" '-server_port 50052'; do
		for name in empty_unary large_unary client_streaming server_streaming ping_pong empty_stream timeout_on_sleeping_server \
			cancel_after_begin cancel_after_first_response status_code_and_message special_status_message custom_metadata \
			unimplemented_method unimplemented_service rpc_soak channel_soak; do
			grpc-interop-client -server_host grpc.test $flags -test_case $name -soak_iterations 3 \
				-soak_overall_timeout_seconds 60 -soak_per_iteration_max_acceptable_latency_ms 60000 || { echo "$name failed: $flags"; failed=1; }
		done; done; exit $failed`
	w.Outside(script).Succeeds()
	w.Inside(script).Succeeds()
	for _, port := range []uint16{50051, 50052} {
		w.WantLogged(audit.Event{Kind: audit.HTTP, Port: port, Path: "/grpc.testing.TestService/FullDuplexCall"})
	}
	w.WantLogged(audit.Event{Kind: audit.HTTP, Credential: "api"})
}

func TestH2spec(t *testing.T) {
	w := e2e.NewWorld(t, false)
	w.Need("h2spec", "nginx")
	server := w.NewServer("docs.test")
	server.Write("index.html", "a page that is longer than h2spec's smallest windows\n")
	server.Write("nginx.conf", `daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}
		http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			server { listen 9443 ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem; root .; error_page 405 =200 $uri; } }`)
	server.Start(w.Net.StartFar, "OS:", "nginx", "-e", "stderr", "-p", server.Path(""), "-c", "nginx.conf")
	w.Policy("allow \"docs\" {\nhosts = [\"docs.test:9443\"]\ninspect = true\n}")

	const h2spec = "h2spec --tls --strict -h docs.test -p 9443 "
	run := func(side func(string) e2e.Result, arguments string) (passed, failed []string) {
		side(h2spec + "-j report.xml " + arguments)
		return readH2specReport(w, "report.xml")
	}
	passed, failed := run(func(script string) e2e.Result { return w.Inside(script) }, "--timeout 3")
	if t.Logf("%d cases passed, and these did not: %q", len(passed), failed); len(passed) < 130 {
		t.FailNow()
	}
	for _, id := range failed {
		if id == "http2/6.5.3/1" {
			continue // net/http refuses a SETTINGS frame that names one setting twice, and has no option for that.
		}
		// The second try is for a case that only ran out of time.
		if directly, _ := run(w.Outside, "--timeout 1 "+id); directly != nil {
			w.Inside(h2spec + "--timeout 30 " + id).Succeeds()
		}
	}
	// By itself, net/http closes the connection after just this long, and so passes only by luck.
	w.Eventually("a connection ends soon after a fatal error", func() bool {
		return w.Inside("for _ in $(seq 10); do "+h2spec+"--timeout 1 http2/5.1/12 || exit; done").Status == 0
	})
	w.WantLogged(audit.Event{Kind: audit.HTTP, Method: "GET", Port: 9443})
}

// readH2specReport returns the ids of the cases in a report, and removes it. A case that was run alone gets a wrong number.
func readH2specReport(w *e2e.World, name string) (passed, failed []string) {
	var report struct {
		Suites []struct {
			ID    string `xml:"package,attr"`
			Cases []struct {
				Problems []struct{} `xml:",any"`
			} `xml:"testcase"`
		} `xml:"testsuite"`
	}
	w.Must(xml.Unmarshal([]byte(w.Read(name)), &report))
	w.Must(os.Remove(w.Path(name)))
	for _, suite := range report.Suites {
		for i, c := range suite.Cases {
			if id := fmt.Sprintf("%s/%d", suite.ID, i+1); c.Problems == nil {
				passed = append(passed, id)
			} else {
				failed = append(failed, id)
			}
		}
	}
	return passed, failed
}
