//go:build linux

package network

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

const (
	okLine    = "HTTP/1.1 200 OK\r\n"
	plainBody = "Content-Length: 5\r\n\r\nhello"
	chunks    = "\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"
	isChunked = "Transfer-Encoding: chunked\r\n"
	splitKey  = "\r\n5\r\nsk-ma\r\n10\r\nde-up-5f2a9c71e3\r\n0\r\n\r\n"
)

// A quirk is a reply of an odd server. curl reads "hello" from it, both directly and through postern, unless the row
// says otherwise.
type quirk struct {
	name, reply string
	curlFails   bool   // directly, in at least some of its versions
	cause       string // what postern says, if it refuses the reply or cuts it off
}

var quirks = []quirk{
	{name: "chunked twice", reply: okLine + isChunked + isChunked + chunks},
	{name: "chunked twice in a line", reply: okLine + "Transfer-Encoding: chunked, Chunked\r\n" + chunks},
	{name: "identity", reply: okLine + "Transfer-Encoding: identity\r\n" + plainBody},
	{name: "identity and chunked", reply: okLine + "Transfer-Encoding: identity, chunked\r\n" + chunks},
	{name: "chunked in HTTP/1.0", reply: "HTTP/1.0 200 OK\r\n" + isChunked + chunks},
	{name: "chunked with a length", reply: okLine + "Content-Length: 99\r\n" + isChunked + chunks},
	{name: "chunk extensions and spaces", reply: okLine + isChunked + "\r\n2;a=b\r\nhe\r\n003 \r\nllo\r\n0\r\n\r\n"},
	{name: "a length announced as a trailer", reply: okLine + "Trailer: Content-Length\r\n" + isChunked + chunks},
	{name: "the length twice", reply: okLine + "Content-Length: 5\r\n" + plainBody},
	{name: "the length twice in a line", reply: okLine + "Content-Length: 5, 5\r\n\r\nhello"},
	{name: "no length", reply: "HTTP/1.0 200 OK\r\n\r\nhello"},
	{name: "more than the length", reply: okLine + plainBody + "\r\n"},
	{name: "bare line feeds", reply: "HTTP/1.1 200 OK\nContent-Length: 5\n\nhello"},
	{name: "no reason", reply: "HTTP/1.1 200\r\n" + plainBody},
	{name: "no space before the reason", reply: "HTTP/1.1 200OK\r\n" + plainBody},
	{name: "a colon after the status", reply: "HTTP/1.1 200: OK\r\n" + plainBody},
	{name: "HTTP/2 as text", reply: "HTTP/2 200\r\n" + plainBody, curlFails: true},
	{name: "a blank line first", reply: "\r\n" + okLine + plainBody, curlFails: true},
	{name: "status 999", reply: "HTTP/1.1 999 Denied\r\n" + plainBody},
	{name: "100 Continue unasked", reply: "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n" + okLine + isChunked + isChunked + chunks},
	{name: "a folded line", reply: okLine + "X-A: b\r\n c\r\n" + plainBody},
	{name: "spaces in a name", reply: okLine + "Secured by us : yes\r\n" + plainBody},
	{name: "brackets in a name", reply: okLine + "X-A[0]: b\r\nX-\xfc: c\r\n" + plainBody},
	{name: "no name", reply: okLine + ": b\r\n" + plainBody},
	{name: "no colon", reply: okLine + "HTTP/1.1 200 OK\r\n" + plainBody, curlFails: true},
	{name: "controls and Latin-1 in a value", reply: okLine + "X-A: b\x01\x7f\xfc\r\n" + plainBody},
	{name: "a long header", reply: okLine + "X-A: " + strings.Repeat("b", 30_000) + "\r\n" + isChunked + isChunked + chunks},
	{name: "an encoding that is none", reply: okLine + "Content-Encoding: UTF-8\r\n" + plainBody},

	{name: "bare line feeds in chunks", reply: okLine + isChunked + "\r\n5\nhello\n0\n\n", cause: "a chunk of its answer ends in a bare line feed"},
	{name: "two lengths", reply: okLine + "Content-Length: 4\r\n" + plainBody, curlFails: true, cause: "Content-Lengths that differ"},
	{name: "another coding", reply: okLine + "Transfer-Encoding: " + e2e.Key + ", chunked\r\n" + chunks, curlFails: true, cause: "a Transfer-Encoding other than chunked"},
	{name: "a length in words", reply: okLine + "Content-Length: " + e2e.Key + "\r\n\r\nhello", curlFails: true, cause: "is not a number"},
	{name: "HTTP/0.9", reply: e2e.Key + "\r\n", curlFails: true, cause: "its answer is not HTTP/1"},
	{name: "no status", reply: "HTTP/1.1 " + e2e.Key + "\r\n" + plainBody, curlFails: true, cause: "no valid status code"},
	{name: "nothing", curlFails: true, cause: "it closed the connection without answering"},
	{name: "half a header", reply: okLine + "X-A: b\r\n", curlFails: true, cause: "within the header of its answer"},
	{name: "half a body", reply: okLine + "Content-Length: 9\r\n\r\nhe", curlFails: true, cause: "before the end of its answer"},
	{name: "bad chunks", reply: okLine + isChunked + "\r\nzz\r\n", curlFails: true, cause: "the chunks of its answer are not valid"},
	{name: "a bad trailer", reply: okLine + isChunked + "\r\n0\r\n" + e2e.Key + "\r\n\r\n", curlFails: true, cause: "a trailer of its answer is not valid"},
	{name: "not gzip", reply: okLine + "Content-Encoding: gzip\r\n\r\nhello, and more", curlFails: true, cause: "can't be decompressed"},
}

// serveText answers each request over TLS with what reply makes of its path and of its header as it was written.
func serveText(w *e2e.World, port int, config *tls.Config, reply func(path, header string) string) {
	pair, err := tls.X509KeyPair(w.Net.KeyPair("api.test"))
	w.Must(err)
	if config.Certificates == nil {
		config.Certificates = []tls.Certificate{pair}
	}
	w.ServeTCP(fmt.Sprint(":", port), func(raw net.Conn) {
		c := tls.Server(raw, config)
		defer c.Close()
		var header string
		for lines := textproto.NewReader(bufio.NewReader(c)); !strings.HasSuffix(header, "\n\n"); {
			line, err := lines.ReadLine()
			if err != nil {
				return
			}
			header += line + "\n"
		}
		_, _ = io.WriteString(c, reply(strings.Fields(header)[1][1:], header))
	})
}

func TestOddRepliesReadAsTheyDoDirectly(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Policy(e2e.Credential("api", "api.test:7000", `header = "X-LAB-KEY"`))
	hiding := map[string]string{
		"old": "HTTP/1.0 200 OK\r\n" + isChunked + splitKey, "twice": okLine + isChunked + isChunked + splitKey,
		"spaced": okLine + "Transfer-Encoding : chunked\r\n" + splitKey,
	}
	serveText(w, 7000, new(tls.Config), func(path, header string) string {
		if i, err := strconv.Atoi(path); err == nil {
			return quirks[i].reply
		} else if path == "echo" {
			return okLine + "\r\n" + header
		}
		return hiding[path]
	})
	r := w.StartShell()
	for i, q := range quirks {
		get := fmt.Sprintf(" https://api.test:7000/%d", i)
		if !q.curlFails {
			direct := w.Outside("curl -sS" + get)
			direct.Check(direct.Stdout == "hello", "curl to read "+q.name)
		}
		for _, version := range []string{"--http1.1", "--http2"} {
			if got := r.Do("curl -sS " + version + get); q.cause == "" {
				got.Check(got.Status == 0 && strings.TrimSpace(got.Stdout) == "hello", "postern to carry "+q.name)
			} else if got.Omits(e2e.Key); got.Status == 0 {
				got.Says(q.cause)
			}
		}
	}
	for path := range hiding {
		placeholder := r.Do("echo $API_KEY").Stdout
		r.Do("curl -sS https://api.test:7000/" + path).Prints(strings.TrimSpace(placeholder))
	}
	r.Do(`curl -sS -H "x-lab-key: $API_KEY" -H 'SOAPAction: a' https://api.test:7000/echo`).Says("\nX-LAB-KEY: ", "\nSOAPAction: a").Omits("X-Lab-Key")
	r.Wait()
	log := w.Postern("log", "--json")
	log.Omits(e2e.Key, "could not be read")
	for _, q := range quirks {
		log.Says(q.cause)
	}
}

func TestOldTLSServersAreReachedAsTheyAreDirectly(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("openssl", "node")
	s := w.NewServer("api.test")
	s.Prepare(`cert() { name=$1; shift; openssl req -x509 -key rsa.key -subj /CN=api.test -out $name.pem "$@"; }
		openssl genrsa -out rsa.key 2048
		cert ca -subj /CN=old; cert rsa -CA ca.pem -CAkey rsa.key -addext subjectAltName=DNS:api.test
		cert negative -CA ca.pem -CAkey rsa.key -addext subjectAltName=DNS:api.test -set_serial -5
		cert common -CA ca.pem -CAkey rsa.key`)
	w.Write("~/ca.pem", w.Read(s.Path("ca.pem"))+string(w.Net.CA()))
	w.Policy("allow \"api\" {\nhosts = [\"api.test:*\", \"*.api.test\"]\ninspect = true\n}\nupstream { ca_files = [\"~/ca.pem\"] }")
	r, port := w.StartShell(), 7000
	compare := func(direct bool, says string) {
		get := fmt.Sprintf("curl -sS https://api.test:%d/", port)
		if port++; direct {
			w.Outside(get + " --cacert ~/ca.pem").Succeeds()
		}
		r.Do(get).Says(says)
	}
	const served = "s_server" // its page repeats its command line
	for _, c := range []struct {
		flags  string
		direct bool
		says   string
	}{
		{"-cert rsa.pem -tls1_2 -cipher AES256-GCM-SHA384", true, served},
		{"-cert rsa.pem -tls1_2 -cipher AES128-SHA", true, served},
		{"-cert rsa.pem -tls1_2 -cipher ECDHE-RSA-AES128-SHA256", true, "no cipher in common"},
		{"-cert rsa.pem -verify 1", true, served},
		{"-cert rsa.pem -tls1_2 -servername other.test -cert2 rsa.pem -key2 rsa.key", true, served},
		{"-cert negative.pem", true, served},
		{"-cert common.pem", true, "it has only a Common Name"},
		{"-cert rsa.pem -tls1_2 -cipher ECDHE-RSA-AES256-SHA384", true, "no cipher in common"},
		{"-cert rsa.pem -tls1 -cipher DEFAULT@SECLEVEL=0", false, "no TLS version from 1.2 on"},
		{"-cert rsa.pem -Verify 1", false, "it wants a client certificate"},
	} {
		s.Start(w.Net.StartFar, "ACCEPT", strings.Fields(fmt.Sprintf("openssl s_server -www -key rsa.key -accept %d %s", port, c.flags))...)
		compare(c.direct, c.says)
	}

	// IIS and Apache renegotiate like this to ask for a client certificate.
	s.Start(w.Net.StartFar, "ready", "node", "-e", fmt.Sprintf(`
		https.createServer({key: fs.readFileSync("rsa.key"), cert: fs.readFileSync("rsa.pem"), maxVersion: "TLSv1.2"},
			(q, a) => q.socket.renegotiate({requestCert: true, rejectUnauthorized: false}, () => a.end("hello"))
		).listen(%d, () => console.log("ready"))`, port))
	compare(true, "hello")

	// This server gives up on a ClientHello that is longer than a packet. Only the user may weaken the offer for it.
	serveText(w, port, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.SupportedCurves[0] == tls.X25519MLKEM768 {
			hello.Conn.Close()
		}
		return nil, nil
	}}, func(string, string) string { return okLine + plainBody })
	w.Env = append(w.Env, "GODEBUG=tlsmlkem=0")
	w.Inside(fmt.Sprintf("curl -sS https://api.test:%d/", port)).Prints("hello")
	r.Do(fmt.Sprintf("curl -sS https://api.test:%d/", port)).Says("it closed the connection during the TLS handshake")

	// A certificate that is not valid is refused, whatever the offer, and the names in it are not repeated.
	for host, cause := range map[string]string{"wrong-name": "it is not for wrong-name.api.test", "expired": "it is only for the time", "self-signed": "unknown authority"} {
		r.Do("curl -sS https://" + host + ".api.test/").Says(cause).Omits("another.test")
	}
	r.Wait()
}
