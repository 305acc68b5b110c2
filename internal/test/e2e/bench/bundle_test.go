//go:build linux

package bench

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
			a.Write("org/hosts.txt", list.String())
			a.Write("org/policy.hcl", `allow "list" { hosts_file = "hosts.txt" }`+"\n"+`deny "paste" { hosts = ["paste.site.test"] }`)
			a.Postern("bundle", "keygen", "--out", "org", "--no-passphrase").Succeeds()
			a.Postern("bundle", "sign", "org", "--key", "org.key", "--serial", "1", "--expires", "30d", "--out", a.Path("~/org.bundle")).Succeeds()
			a.Policy(fmt.Sprintf("bundle \"org\" {\nurl = %q\npublic_keys = [%q]\n}", "file://"+a.Path("~/org.bundle"), strings.Split(a.Read("org.pub"), "\n")[1]))
			a.Postern("sync").Succeeds()
			compare(b, []contender{a.sandbox(), a.bubblewrap()}, a.startUp)
		})
	}
}
