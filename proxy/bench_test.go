package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"testing"
	"time"
)

// BenchmarkInjectedRequests sends requests that get a credential over one HTTP/1.1
// connection. Its figures include the client, the server and the log file.
func BenchmarkInjectedRequests(b *testing.B) {
	f := newFixture(b, credentialPolicy, nil)
	address := f.origin.URL + "/v1/models"
	for range 3 { // to open the connections
		f.get(address, f.placeholder)
	}
	b.ReportAllocs()
	for b.Loop() {
		if got := f.get(address, f.placeholder); got.status != http.StatusOK {
			b.Fatal(got)
		}
	}
}

// BenchmarkIdleTunnels reports the memory that an idle tunnel holds, including
// the two sockets at its ends. Run it with -benchtime 1000x.
func BenchmarkIdleTunnels(b *testing.B) {
	upstream := must(net.Listen("tcp", "127.0.0.1:0"))
	defer upstream.Close()
	f := newFixture(b, fmt.Sprintf(`allow "a" { hosts = [%q] }`, upstream.Addr()), nil)
	inUse := func() (heap, stacks float64) {
		time.Sleep(100 * time.Millisecond)
		runtime.GC()
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc), float64(m.StackInuse)
	}
	heapBefore, stacksBefore := inUse()
	for b.Loop() {
		client := must(net.Dial("tcp", f.address))
		defer client.Close()
		fmt.Fprintf(client, "CONNECT %s HTTP/1.1\r\n\r\n\x00", upstream.Addr())
		server := must(upstream.Accept())
		defer server.Close()
		must(bufio.NewReader(client).ReadString('\n'))
		must(io.ReadFull(server, make([]byte, 1)))
	}
	heap, stacks := inUse()
	b.ReportMetric((heap-heapBefore)/float64(b.N), "heap-B/tunnel")
	b.ReportMetric((stacks-stacksBefore)/float64(b.N), "stack-B/tunnel")
}
