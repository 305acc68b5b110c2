//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

// A load is a loadgen that has done its work, and still holds its connections.
type load struct {
	*e2e.Process
	name           string // the contender's
	count, seconds float64
	cpu            float64 // the proxy's, in seconds
	proxy          []string
}

func (a arena) load(c contender, file string, flags ...string) load {
	info, err := os.Stat(a.Path("~/peers/www/" + file))
	a.Must(err)
	return a.loadWith(c, slices.Concat([]string{a.Path("loadgen"), "-path", "/" + file, "-size", fmt.Sprint(info.Size())}, c.flags, flags)...)
}

// loadWith runs a client that talks on its stdin and stdout as loadgen does.
func (a arena) loadWith(c contender, client ...string) load {
	l := load{name: c.name, Process: a.Start(a.unhurried(slices.Concat(c.prefix, client)...))}
	l.Expect("ready")
	l.proxy = a.processesOf(c, l.Cmd.Process.Pid)
	before := a.cpuSeconds(l.proxy)
	l.Proceed()
	if _, err := fmt.Fscanln(l.Stdout, &l.count, &l.seconds); err != nil {
		a.Fatalf("%s: %v\n%s", c.name, err, l.Wait().Stderr)
	}
	l.cpu = a.cpuSeconds(l.proxy) - before
	return l
}

// processesOf returns the contender's own processes, and not its client.
func (a arena) processesOf(c contender, client int) []string {
	if c.server != 0 {
		return []string{strconv.Itoa(c.server)}
	}
	parents := map[string]string{}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		if name, fields := readStat(path); fields != nil && !slices.Contains([]string{"loadgen", "cat", "dash"}, name) {
			parents[filepath.Base(filepath.Dir(path))] = fields[1]
		}
	}
	var own []string
	for pid := range parents {
		for p := pid; p != ""; p = parents[p] {
			if p == strconv.Itoa(client) {
				own = append(own, pid)
			}
		}
	}
	return own
}

// readStat returns a process's name and the fields that follow it.
func readStat(path string) (name string, fields []string) {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), "(")
	if end := strings.LastIndexByte(rest, ')'); end >= 0 {
		return rest[:end], strings.Fields(rest[end+1:])
	}
	return "", nil
}

func (a arena) cpuSeconds(pids []string) (seconds float64) {
	const user, system, ticks = 11, 12, 100
	for _, pid := range pids {
		if _, fields := readStat("/proc/" + pid + "/stat"); fields != nil {
			for _, field := range []int{user, system} {
				n, err := strconv.ParseFloat(fields[field], 64)
				a.Must(err)
				seconds += n / ticks
			}
		}
	}
	return seconds
}

// finish ends the load and returns its figures. They are divided by perRate and multiplied by perCPU to fit their units.
func (l load) finish(rateUnit string, perRate float64, cpuUnit string, perCPU float64) map[string]float64 {
	figures := map[string]float64{rateUnit: l.count / l.seconds / perRate}
	if l.proxy != nil {
		figures[cpuUnit] = l.cpu / l.count * perCPU
	}
	if l.name == "postern" {
		figures["MiB"] = mebibytes(l.World, l.proxy, "Pss")
	}
	l.Wait().Succeeds()
	return figures
}

func (a arena) bulk(host string) func(contender) map[string]float64 {
	return func(c contender) map[string]float64 {
		return a.load(c, "large", "-work", "bytes", "-host", host).finish("MB/s", 1e6, "CPU-s/GB", 1e9)
	}
}

func (a arena) rate(work, host string, clients int, flags ...string) func(contender) map[string]float64 {
	flags = append(flags, "-work", work, "-host", host, "-clients", strconv.Itoa(clients))
	return func(c contender) map[string]float64 {
		return a.load(c, "small", flags...).finish(work+"/s", 1, "CPU-µs", 1e6)
	}
}

func BenchmarkTunnelBulk(b *testing.B) {
	a := newArena(b)
	compare(b, []contender{a.direct(), a.sandbox(), a.squid(), a.tinyproxy(), a.sandboxRuntime()}, a.bulk(openHost))
}

// BenchmarkTunnelCurl has curl download a gigabyte. Unlike loadgen, curl reads one TLS record at a time.
func BenchmarkTunnelCurl(b *testing.B) { benchCurl(b, 1) }

func BenchmarkTenfoldTunnel(b *testing.B) { benchCurl(b, 10) }

func benchCurl(b *testing.B, gigabytes int) {
	script := fmt.Sprintf(`echo ready; read _; curl -fsS -o /dev/null -w '%%{size_download} %%{time_total}\n' 'https://%s/gigabyte?[1-%d]' |
		awk '{ bytes += $1; seconds += $2 } END { print bytes, seconds }'; cat`, openHost, gigabytes)
	a := newArena(b)
	a.Write("~/peers/www/gigabyte", "")
	a.Must(os.Truncate(a.Path("~/peers/www/gigabyte"), 1e9))
	a.Outside("cat ~/peers/www/gigabyte >/dev/null").Succeeds() // This fills the page cache, which would slow the first contender.
	compare(b, []contender{a.direct(), a.sandbox(), a.squid()}, func(c contender) map[string]float64 {
		l := a.loadWith(c, "dash", "-c", script)
		if l.count != float64(gigabytes)*1e9 {
			b.Fatalf("%s: got %v bytes\n%s", c.name, l.count, l.Wait().Stderr)
		}
		return l.finish("MB/s", 1e6, "CPU-s/GB", 1e9)
	})
}

func BenchmarkNewConnections(b *testing.B) {
	for _, clients := range []int{4, 40} {
		b.Run(strconv.Itoa(clients), func(b *testing.B) {
			a := newArena(b)
			compare(b, []contender{a.direct(), a.sandbox(), a.squid(), a.tinyproxy(), a.sandboxRuntime()}, a.rate("connections", openHost, clients))
		})
	}
}

// BenchmarkInjectedRequests has 32 requests under way. Its cases are named like h2-to-h1/POST, for the versions
// of HTTP that the client and the origin speak.
func BenchmarkInjectedRequests(b *testing.B) {
	for _, origin := range []version{http1, http2} {
		for _, client := range []version{http1, http2} {
			b.Run(string(client+"-to-"+origin), func(b *testing.B) {
				b.Run("GET", traffic{client, origin, 32, 0}.bench)
				b.Run("POST", traffic{client, origin, 32, 16e3}.bench)
			})
		}
	}
}

// BenchmarkTenfoldRequests has ten times as many requests under way, or ten times as much in each.
func BenchmarkTenfoldRequests(b *testing.B) {
	b.Run("h1-to-h1/GET/clients", traffic{http1, http1, 320, 0}.bench)
	b.Run("h2-to-h2/GET/clients", traffic{http2, http2, 320, 0}.bench)
	b.Run("h2-to-h1/POST/clients", traffic{http2, http1, 320, 16e3}.bench) // HAProxy refuses some of so many POSTs.
	b.Run("h2-to-h2/POST/size", traffic{http2, http2, 32, 160e3}.bench)
}

// traffic describes requests that get a key.
type traffic struct {
	client, origin version
	atOnce         int
	upload         int // the size of a POST, or 0 for a GET
}

func (t traffic) bench(b *testing.B) {
	const streams = 8 // on each HTTP/2 connection
	a := newArenaOf(b, t.origin)
	contenders := []contender{map[version]func() contender{http1: a.reverseProxy, http2: a.http2ReverseProxy}[t.origin](), a.sandbox()}
	connections, flags := t.atOnce, []string(nil)
	if t.client == http2 {
		connections, flags = t.atOnce/streams, []string{"-streams", strconv.Itoa(streams)}
	} else {
		contenders = append(contenders, a.bumpingSquid()) // It speaks only HTTP/1.1, to either origin.
	}
	if t.upload > 0 {
		flags = append(flags, "-post", strconv.Itoa(t.upload), "-path", "/posted/small")
	}
	if t == (traffic{http1, http1, 32, 0}) {
		contenders = append(contenders, a.sandboxRuntime()) // With more clients, it resets connections.
	}
	compare(b, contenders, a.rate("requests", keyedHost, connections, flags...))
}

func BenchmarkInjectedBulk(b *testing.B) {
	a := newArena(b)
	compare(b, []contender{a.reverseProxy(), a.sandbox(), a.bumpingSquid(), a.sandboxRuntime()}, a.bulk(keyedHost))
}

// BenchmarkIdleTunnels starts each proxy anew, since none gives all its memory back.
// A tunnel takes two descriptors, so 9,400 are about as many as a limit of 20,000 allows.
func BenchmarkIdleTunnels(b *testing.B) {
	for _, tunnels := range []int{500, 5000, 9400} {
		b.Run(strconv.Itoa(tunnels), func(b *testing.B) {
			peers := map[string]func(arena) contender{
				"postern": arena.sandbox, "squid": arena.squid, "tinyproxy": arena.tinyproxy, "srt": arena.sandboxRuntime,
			}
			contenders := []contender{{name: "postern"}, {name: "squid"}, {name: "tinyproxy"}}
			if tunnels == 500 {
				contenders = append(contenders, contender{name: "srt"}) // it takes two processes for each
			}
			compare(b, contenders, func(c contender) map[string]float64 {
				a := newArena(b)
				if start, ok := peers[c.name]; ok { // The base build comes with its command.
					c = start(a)
				}
				l := a.load(c, "small", "-work", "idle", "-host", openHost, "-clients", "8", "-idle", strconv.Itoa(tunnels))
				time.Sleep(3 * time.Second)
				held := mebibytes(a.World, a.processesOf(c, l.Cmd.Process.Pid), "Pss")
				if l.Wait().Succeeds(); c.server != 0 {
					a.Must(syscall.Kill(c.server, syscall.SIGKILL))
				}
				return map[string]float64{"MiB": held}
			})
		})
	}
}
