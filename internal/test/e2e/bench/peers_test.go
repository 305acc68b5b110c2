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
	count, seconds float64
	cpu            float64 // the proxy's, in seconds
	proxy          []string
}

func (a arena) load(c contender, file string, flags ...string) load {
	info, err := os.Stat(a.Path("~/peers/www/" + file))
	a.Must(err)
	flags = append(flags, "-path", "/"+file, "-size", fmt.Sprint(info.Size()))
	l := load{Process: a.Start(a.unhurried(slices.Concat(c.prefix, []string{a.Path("loadgen")}, c.flags, flags)...))}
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
		if name, fields := readStat(path); fields != nil && name != "loadgen" && name != "cat" {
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

func (a arena) bulk(host string) func(contender) map[string]float64 {
	return func(c contender) map[string]float64 {
		l := a.load(c, "large", "-work", "bytes", "-host", host)
		l.Wait().Succeeds()
		figures := map[string]float64{"MB/s": l.count / l.seconds / 1e6}
		if l.proxy != nil {
			figures["CPU-s/GB"] = l.cpu / l.count * 1e9
		}
		return figures
	}
}

func (a arena) rate(work, host string, clients int) func(contender) map[string]float64 {
	return func(c contender) map[string]float64 {
		l := a.load(c, "small", "-work", work, "-host", host, "-clients", strconv.Itoa(clients), "-for", "2s")
		l.Wait().Succeeds()
		return map[string]float64{work + "/s": l.count / l.seconds}
	}
}

func BenchmarkTunnelBulk(b *testing.B) {
	a := newArena(b)
	compare(b, []contender{a.direct(), a.sandbox(), a.squid(), a.tinyproxy(), a.sandboxRuntime()}, a.bulk(openHost))
}

func BenchmarkNewConnections(b *testing.B) {
	for _, clients := range []int{4, 40} {
		b.Run(strconv.Itoa(clients), func(b *testing.B) {
			a := newArena(b)
			compare(b, []contender{a.direct(), a.sandbox(), a.squid(), a.tinyproxy(), a.sandboxRuntime()}, a.rate("connections", openHost, clients))
		})
	}
}

func BenchmarkInjectedRequests(b *testing.B) {
	for _, clients := range []int{32, 320} {
		b.Run(strconv.Itoa(clients), func(b *testing.B) {
			a := newArena(b)
			contenders := []contender{a.reverseProxy(), a.sandbox(), a.bumpingSquid()}
			if clients == 32 {
				contenders = append(contenders, a.sandboxRuntime()) // with more, it resets connections
			}
			compare(b, contenders, a.rate("requests", keyedHost, clients))
		})
	}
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
