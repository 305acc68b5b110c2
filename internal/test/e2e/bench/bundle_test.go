//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkStartupWithABundle is BenchmarkStartup with a bundle to verify and load.
func BenchmarkStartupWithABundle(b *testing.B) {
	for _, hosts := range []int{100, 100_000} {
		b.Run(fmt.Sprint(hosts, "-hosts"), func(b *testing.B) {
			a := newStartArena(b, false)
			var list strings.Builder
			for n := range hosts {
				fmt.Fprintf(&list, "host-%d.site-%d.example\n", n, n%997)
			}
			p := a.publisher()
			a.write("org/hosts.txt", list.String())
			p.publish(p.signed(1, `allow "list" { hosts_file = "hosts.txt" }`+"\n"+orgDenies, "--expires", "30d"))
			a.policy(p.block(p.fileURL(), "", "first"))
			a.postern("sync").succeeds()
			compare(b, []contender{a.sandbox(), a.bubblewrap()}, a.startUp)
		})
	}
}
