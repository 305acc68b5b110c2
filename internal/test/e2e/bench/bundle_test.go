//go:build linux

package bench

import (
	"fmt"
	"strings"
	"testing"
)

const orgDenies = `deny "paste" { hosts = ["paste.site.test"] }` + "\n"

// BenchmarkStartupWithABundle is BenchmarkStartup with a bundle to verify and load.
func BenchmarkStartupWithABundle(b *testing.B) {
	for _, hosts := range []int{100, 100_000} {
		b.Run(fmt.Sprint(hosts, "-hosts"), func(b *testing.B) {
			a := newStartArena(b, false)
			var list strings.Builder
			for n := range hosts {
				fmt.Fprintf(&list, "host-%d.site-%d.example\n", n, n%997)
			}
			p := a.NewPublisher()
			a.Write("org/hosts.txt", list.String())
			p.Publish(p.Signed(1, `allow "list" { hosts_file = "hosts.txt" }`+"\n"+orgDenies, "--expires", "30d"))
			a.Policy(p.Block(p.FileURL(), "", "first"))
			a.Postern("sync").Succeeds()
			compare(b, []contender{a.sandbox(), a.bubblewrap()}, a.startUp)
		})
	}
}
