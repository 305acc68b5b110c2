//go:build linux

package bench

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

const allowDocs = "allow \"docs\" { hosts = [\"docs.test\"] }\n"

// newStartArena has a trusted policy with a rule, a preset and a credential, and
// the machine's own roots, whose size counts.
func newStartArena(b *testing.B, root bool) arena {
	a := arena{e2e.NewWorld(b, root)}
	a.Need("bwrap")
	a.Env = []string{"PATH=" + e2e.SystemPath, "HOME=" + a.Home, "API_KEY=" + e2e.Key}
	a.Write("postern.hcl", "use = [\"github\"]\n"+e2e.Credential("api", keyedHost, "")+allowDocs)
	a.Postern("trust").Succeeds()
	return a
}

func (a arena) startUp(c contender) map[string]float64 {
	// The kernel takes the previous one's namespaces down meanwhile.
	time.Sleep(40 * time.Millisecond)
	cmd := a.Command(append(slices.Clone(c.prefix), "true")...)
	start := time.Now()
	a.Run(cmd).Succeeds()
	return map[string]float64{"ms": time.Since(start).Seconds() * 1000}
}

func BenchmarkStartup(b *testing.B) {
	for name, prepare := range map[string]func(arena){
		"user": nil, "root": nil,
		"100000-hosts": func(a arena) {
			var list strings.Builder
			for n := range 100_000 {
				fmt.Fprintf(&list, "host-%d.site-%d.example\n", n, n%997)
			}
			a.Write("~/.config/postern/hosts.txt", list.String())
			a.Policy(`allow "list" { hosts_file = "hosts.txt" }`)
		},
		"50000-files-10000-runs": func(a arena) {
			a.Inside("true").Succeeds()
			a.Outside(`mkdir src && cd src && for d in $(seq 500); do mkdir $d && (cd $d && touch $(seq 100)); done &&
				cd ~/.local/state/postern/workspaces/*/logs && stamp=$(ls *.jsonl | cut -d- -f1) && touch $(seq -f "$stamp-run%g.jsonl" 10000)`).Succeeds()
		},
	} {
		b.Run(name, func(b *testing.B) {
			a := newStartArena(b, name == "root")
			if prepare != nil {
				prepare(a)
			}
			compare(b, []contender{a.sandbox(), a.bubblewrap()}, a.startUp)
		})
	}
}

// untilStarted also reports when the command began, as the end of a run waits for a walk of the workspace.
func (a arena) untilStarted(c contender) map[string]float64 {
	time.Sleep(40 * time.Millisecond)
	start := time.Now()
	p := a.Start(a.Command(append(slices.Clone(c.prefix), "echo", "up")...))
	p.Expect("up")
	began := time.Since(start)
	p.Wait().Succeeds()
	return map[string]float64{"start-ms": began.Seconds() * 1000, "ms": time.Since(start).Seconds() * 1000}
}

// BenchmarkWorkspaceSize runs in a repository with no files, and in one with 100,000.
func BenchmarkWorkspaceSize(b *testing.B) {
	a := newStartArena(b, false)
	a.Outside(`for size in 0 1000; do git init -q ../$size; (cd ../$size; for d in $(seq $size); do mkdir -p $((d / 30))/$d; (cd $((d / 30))/$d; touch $(seq 100)); done; git add -A); done`).Succeeds()
	var contenders []contender
	for name, flags := range map[string][]string{"review": {"--review"}, "direct": nil} {
		for size, dir := range map[string]string{"empty": "../0", "100000": "../1000"} {
			contenders = append(contenders, contender{name: name + "-" + size, prefix: slices.Concat([]string{"env", "-C", dir, e2e.Binary(), "run"}, flags, []string{"--"})})
		}
	}
	slices.SortFunc(contenders, func(a, b contender) int { return strings.Compare(b.name, a.name) })
	compare(b, contenders, a.untilStarted)
}

func BenchmarkSandboxRuntimeStarts(b *testing.B) {
	a := newArena(b)
	compare(b, []contender{a.sandboxRuntime()}, a.startUp)
}

// BenchmarkSandboxes starts many at once, and adds up their own processes while their commands wait.
func BenchmarkSandboxes(b *testing.B) {
	for _, count := range []int{1, 10, 100} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			a := newStartArena(b, false)
			contenders := []contender{a.sandbox(), a.bubblewrap()}
			if _, err := os.Stat(peersDir); err == nil && count == 1 {
				contenders = append(contenders, a.sandboxRuntime())
			}
			compare(b, contenders, func(c contender) map[string]float64 {
				time.Sleep(time.Duration(count) * 20 * time.Millisecond)
				var all []*e2e.Process
				start := time.Now()
				for range count {
					all = append(all, a.Start(a.Command(append(slices.Clone(c.prefix), "cat")...)))
					all[len(all)-1].Proceed()
				}
				for _, p := range all {
					p.Expect("")
				}
				figures := map[string]float64{"ms": time.Since(start).Seconds() * 1000}
				time.Sleep(2 * time.Second)
				for _, p := range all {
					figures["MiB"] += mebibytes(a.World, a.processesOf(c, p.Cmd.Process.Pid), "Pss")
				}
				for _, p := range all {
					p.Wait().Succeeds()
				}
				return figures
			})
		})
	}
}
