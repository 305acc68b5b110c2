//go:build linux

package bench

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/textproto"
	"net/url"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2/hpack"
)

// readAhead saves the system call that crypto/tls would make for each 16 KiB.
const readAhead = 256 << 10

type buffered struct {
	net.Conn
	in *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.in.Read(p) }

type loadClient struct {
	address          string
	host, path       string
	upload           []byte // the body of a POST, or empty for a GET
	connect, request []byte
	size, streams    int
	config           *tls.Config
	held             sync.Map // the idle connections
	count, opened    atomic.Int64
}

// loadgen is the benchmarks' HTTPS client. A copy of this test binary runs it when the copy is named loadgen.
// It uses as little CPU as it can, follows HTTPS_PROXY, and fails on any response but a complete 200,
// so that a wrong result can't count.
//
// It prints "ready", waits for a line, does its work, and prints a count and the seconds that it took.
// When its stdin ends, it checks that each idle connection still works, and exits.
func loadgen() {
	work := flag.String("work", "requests", "bytes, requests, connections or idle")
	host := flag.String("host", "", "the origin's name")
	path := flag.String("path", "", "what to get")
	size := flag.Int("size", 0, "the length of its body")
	dial := flag.String("dial", "", "connect here in place of the origin")
	clients := flag.Int("clients", 1, "how many work at once")
	streams := flag.Int("streams", 0, "speak HTTP/2, with this many requests at once for each client")
	post := flag.Int("post", 0, "send a POST with this many bytes")
	idle := flag.Int64("idle", 0, "how many connections to leave open")
	duration := flag.Duration("for", 2*time.Second, "how long to work")
	flag.Parse()

	c, err := newLoadClient(*host, *path, *dial, *post)
	if err != nil {
		log.Fatal(err)
	}
	if c.size, c.streams = *size, *streams; c.streams > 0 {
		c.config.NextProtos = []string{"h2"}
	}
	fmt.Println("ready")
	stdin := bufio.NewReader(os.Stdin)
	_, _ = stdin.ReadString('\n')
	start := time.Now()
	var all sync.WaitGroup
	for range *clients {
		all.Go(func() {
			more := func() bool { return time.Since(start) < *duration }
			if *work == "idle" {
				more = func() bool { return c.opened.Add(1) <= *idle }
			}
			if err := c.work(*work, more); err != nil {
				log.Fatalf("after %d: %v", c.count.Load(), err)
			}
		})
	}
	all.Wait()
	fmt.Println(c.count.Load(), time.Since(start).Seconds())
	_, _ = io.Copy(io.Discard, stdin)
	for held := range c.held.Range {
		conn, _ := held.(net.Conn)
		if err := c.fetch(conn, bufio.NewReader(conn)); err != nil {
			log.Fatalf("on an idle connection: %v", err)
		}
	}
}

func newLoadClient(host, path, dial string, post int) (*loadClient, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	// Every server gets the same curve, so that none is measured with a slower one.
	c := &loadClient{address: dial, config: &tls.Config{ServerName: host, RootCAs: roots, CurvePreferences: []tls.CurveID{tls.X25519}}}
	c.host, c.path, c.upload = host, path, bytes.Repeat([]byte("x"), post)
	c.request = fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: %s\r\n", c.method(), path, host)
	for _, field := range c.header() {
		c.request = fmt.Appendf(c.request, "%s: %s\r\n", textproto.CanonicalMIMEHeaderKey(field.Name), field.Value)
	}
	c.request = slices.Concat(c.request, []byte("\r\n"), c.upload)
	via, err := url.Parse(os.Getenv("HTTPS_PROXY"))
	switch {
	case err != nil:
		return nil, err
	case dial != "":
	case via.Host == "":
		c.address = host + ":443"
	default:
		c.address, c.connect = via.Host, fmt.Appendf(nil, "CONNECT %[1]s:443 HTTP/1.1\r\nHost: %[1]s:443\r\n", host)
		if password, ok := via.User.Password(); ok {
			login := base64.StdEncoding.EncodeToString([]byte(via.User.Username() + ":" + password))
			c.connect = fmt.Appendf(c.connect, "Proxy-Authorization: Basic %s\r\n", login)
		}
		c.connect = append(c.connect, "\r\n"...)
	}
	resolved, err := net.ResolveTCPAddr("tcp4", c.address)
	c.address = resolved.String()
	return c, err
}

func (c *loadClient) method() string {
	if len(c.upload) > 0 {
		return "POST"
	}
	return "GET"
}

func (c *loadClient) header() []hpack.HeaderField {
	fields := []hpack.HeaderField{
		{Name: "user-agent", Value: "loadgen"}, {Name: "accept", Value: "*/*"}, {Name: "authorization", Value: "Bearer " + os.Getenv("API_KEY")},
	}
	if len(c.upload) > 0 {
		fields = append(fields,
			hpack.HeaderField{Name: "content-type", Value: "application/json"}, hpack.HeaderField{Name: "content-length", Value: strconv.Itoa(len(c.upload))})
	}
	return fields
}

func (c *loadClient) work(kind string, more func() bool) (err error) {
	in := bufio.NewReaderSize(nil, 64<<10)
	for conn := net.Conn(nil); more(); {
		if conn == nil {
			if conn, err = c.open(in); err != nil {
				return err
			}
		}
		if c.streams > 0 {
			return c.multiplex(conn, in, more)
		}
		if err := c.fetch(conn, in); err != nil {
			return err
		}
		switch kind {
		case "bytes":
			c.count.Add(int64(c.size))
			continue
		case "connections":
			conn.Close()
			conn = nil
		case "idle":
			c.held.Store(conn, true)
			conn = nil
		}
		c.count.Add(1)
	}
	return nil
}

func (c *loadClient) fetch(conn net.Conn, in *bufio.Reader) error {
	size, err := roundTrip(conn, in, c.request)
	if err == nil && size != c.size {
		err = fmt.Errorf("the answer has %d bytes, not %d", size, c.size)
	}
	return err
}

func (c *loadClient) open(in *bufio.Reader) (net.Conn, error) {
	conn, err := net.Dial("tcp", c.address)
	if err != nil {
		return nil, err
	}
	if in.Reset(conn); c.connect != nil {
		if _, err := roundTrip(conn, in, c.connect); err != nil {
			return nil, err
		}
	}
	if c.size > readAhead {
		conn = buffered{conn, bufio.NewReaderSize(conn, readAhead)}
	}
	secure := tls.Client(conn, c.config)
	in.Reset(secure)
	return secure, nil
}

// roundTrip sends a request and returns the size of the response's body.
func roundTrip(conn net.Conn, in *bufio.Reader, request []byte) (size int, err error) {
	if _, err := conn.Write(request); err != nil {
		return 0, err
	}
	line, err := in.ReadSlice('\n')
	if err == nil && !bytes.Contains(line, []byte(" 200 ")) {
		err = fmt.Errorf("the answer is %q", line)
	}
	for err == nil && len(line) > len("\r\n") {
		if name, value, _ := bytes.Cut(line, []byte(":")); bytes.EqualFold(name, []byte("Content-Length")) {
			size, _ = strconv.Atoi(string(bytes.TrimSpace(value)))
		}
		line, err = in.ReadSlice('\n')
	}
	if err == nil {
		_, err = in.Discard(size)
	}
	return size, err
}
