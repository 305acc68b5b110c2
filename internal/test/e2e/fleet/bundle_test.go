//go:build linux

package fleet

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const (
	getDocs  = "curl -sS https://docs.site.test"
	getPaste = "curl -sS https://paste.site.test"
)

func TestAnAdminsStory(t *testing.T) {
	t.Parallel()
	admin := newPublisher(e2e.NewWorld(t, false))
	stopServer := serveWithNginx(admin)
	ann, bob := neighbour(admin.World, false), neighbour(admin.World, true)
	fillDisk := smallDisk(ann)
	first := admin.signed(1, orgAllows, "--expires", "30d")
	admin.publish(first)
	for _, w := range []*e2e.World{ann, bob} {
		w.Policy(admin.block(bundleURL, "", "first"))
		w.Inside("echo ran").Exits(125).Says("never been fetched", "postern sync").Prints("")
		w.Postern("sync").Succeeds().Says("serial 1 is new")
		w.Inside(getDocs+"; "+getPaste).Says("hello from docs.site.test", "hello from paste.site.test")
	}
	ann.Postern("sync").Succeeds().Says("serial 1 is up to date")
	admin.Eventually("nginx has sent the file only once to each", func() bool { return admin.Read("~/nginx/access") == "200\n200\n304\n" })

	// A new deny rule reaches Ann's sandbox when she syncs, and Bob's by itself.
	bob.Policy(admin.block(bundleURL, `refresh = "1s"`, "first"))
	ann.ServeEndless()
	anns, bobs := ann.StartShell(), bob.StartShell()
	anns.Download("https://paste.site.test/endless")
	bobs.Download("https://paste.site.test/endless")
	second := admin.signed(2, orgAllows+orgDenies)
	admin.publish(second)
	ann.Postern("sync").Succeeds().Says("serial 2 is new", "1 run reloaded")
	anns.WantDownloadCut()
	bobs.WantDownloadCut()
	bob.AwaitEvent(audit.Policy, audit.Bundle, `bundle "org" has serial 2`)
	bobs.Do(getPaste).Fails()
	if e := bob.WantLogged(audit.Event{Kind: audit.Connect, Decision: audit.Deny, Rule: "deny.bundle:org/paste"}); e.Source != "bundle:org/policy.hcl:2" || e.Layer != "user" {
		t.Errorf("the refusal cites %s in layer %s", e.Source, e.Layer)
	}

	// Each of these would lift the deny rule.
	lastGoodStays := func(why string) {
		t.Helper()
		ann.Postern("sync").Exits(1).Says(why, "serial 2 stays in use")
		anns.Do(getDocs + "; " + getPaste).Says("hello from docs").Omits("hello from paste")
		if ann.Read(bundleCopy(ann)) != second {
			t.Errorf("%s: the copy has changed", why)
		}
	}
	third := admin.signed(3, orgAllows)
	for _, bad := range []struct{ file, why string }{
		{first, "its serial is 1, which is lower than 2"},
		{admin.signed(2, orgAllows), "still 2, but its content or expiry differs"},
		{admin.signed(3, orgAllows, "--key", "second.key"), "not among the public keys"},
		{admin.signed(3, orgAllows, "--name", "staging"), `another bundle, named "staging"`},
		{admin.signed(3, orgAllows+`limit { modes = [] }`), "can't load serial 3"},
		{"<html>Sign in to this network</html>", "not a bundle"},
		{"", "not a bundle"},
		{strings.Replace(third, "sites", "sitez", 1), "its signature is wrong"},
	} {
		admin.publish(bad.file)
		lastGoodStays(bad.why)
	}
	bob.AwaitEvent(audit.Policy, audit.Kept, "its signature is wrong")
	bobs.Do(getPaste).Fails()
	bobs.Wait().Says(`refused bundle "org"`)

	admin.publish(third)
	free := fillDisk()
	lastGoodStays("no space left on device")
	free()
	ann.Postern("sync").Succeeds().Says("serial 3 is new")
	anns.Do(getPaste).Says("hello from paste")
	anns.Wait()

	// The key is rotated, and then the old one counts for nothing.
	ann.Policy(admin.block(bundleURL, "", "first", "second"))
	admin.publish(admin.signed(4, orgAllows+orgDenies, "--key", "second.key"))
	ann.Postern("sync").Succeeds().Says("serial 4 is new")
	ann.Policy(admin.block(bundleURL, "", "second"))
	admin.publish(admin.signed(5, orgAllows))
	ann.Postern("sync").Exits(1).Says("not among the public keys", "serial 4 stays")

	// An expired bundle grants until its grace is over, and denies for good.
	anns = ann.StartShell()
	ago := func(d time.Duration) string { return time.Now().Add(-d).Format(time.RFC3339) }
	admin.publish(admin.signed(5, orgAllows+orgDenies, "--key", "second.key", "--expires", ago(time.Hour)))
	ann.Postern("sync").Succeeds().Says("its grants will lapse")
	anns.Do(getDocs).Says("hello from docs")
	admin.publish(admin.signed(6, orgAllows+orgDenies, "--key", "second.key", "--expires", ago(8*24*time.Hour)))
	ann.Postern("sync").Succeeds().Says("its grants have lapsed")
	anns.Do(getDocs).Fails()
	anns.Wait().Says("allow.bundle:org/sites expired", "postern sync")

	stopServer()
	ann.Postern("sync").Exits(1).Says(`can't fetch bundle "org" from `+bundleURL, "serial 6 stays in use")
	ann.Inside(getDocs+"; "+getPaste, "--allow", "*.site.test").Says("hello from docs", "its grants have lapsed").Omits("hello from paste")
	bob.Inside(getDocs).Succeeds().Says("hello from docs")
}

func TestABundleLapsesInARunningSandbox(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	p := newPublisher(w)
	expiry := time.Now().Add(-time.Hour).Truncate(time.Second)
	p.publish(p.signed(1, `mode = "monitor"`+"\n"+orgAllows+orgDenies, "--expires", expiry.Format(time.RFC3339)))
	w.Policy(p.block(p.fileURL(), "", "first"))
	w.Postern("sync").Succeeds()
	w.ServeEndless()
	for _, host := range []string{"docs.site.test", "only-monitored.test"} {
		w.Policy(p.block(p.fileURL(), "", "first"))
		run := w.StartShell()
		run.Download("https://" + host + "/endless")
		// Nothing on the disk changes at the moment itself.
		w.Policy(p.block(p.fileURL(), fmt.Sprintf("grace = %q", time.Since(expiry)+1500*time.Millisecond), "first"))
		run.WantDownloadCut()
		w.AwaitEvent(audit.Policy, audit.Bundle, "its grants have lapsed")
		run.Do("curl -sS https://" + host).Fails()
		run.Wait().Says("its grants will lapse", "its grants have lapsed")
	}
}

func TestShortRunsRefreshABundleOnceAndDoNotWait(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		p := newPublisher(w)
		p.publish(p.signed(1, orgAllows))
		w.Policy(p.block(p.fileURL(), "", "first"))
		w.Postern("sync").Succeeds()

		var fetches atomic.Int32
		release, next := make(chan struct{}), p.signed(2, orgAllows+orgDenies)
		w.Net.Mux.HandleFunc("/org.bundle", func(rw http.ResponseWriter, r *http.Request) {
			fetches.Add(1)
			select {
			case <-release:
				fmt.Fprint(rw, next)
			case <-r.Context().Done():
			}
		})
		// At a new URL it is due.
		w.Policy(p.block("https://policy.test/org.bundle", "", "first"))
		w.Eventually("a run has started a fetch", func() bool { return w.Inside("true").Succeeds().Status != 0 || fetches.Load() > 0 })
		for range 3 {
			w.Inside(getPaste).Succeeds()
		}
		close(release)
		w.Eventually("the fetch has ended, with no run left", func() bool { return w.Read(bundleCopy(w)) == next })
		w.Inside(getPaste).Fails()
		w.Postern("sync", "--if-due").Succeeds().Prints("")
		if n := fetches.Load(); n != 1 {
			w.Errorf("the server was asked %d times", n)
		}
	})
}

func TestSyncTakesOnlyWhatItShouldFromAServer(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	p := newPublisher(w)
	var files []string
	for serial := range 5 {
		files = append(files, p.signed(serial+1, orgAllows))
	}
	var served atomic.Int32
	w.Net.Mux.HandleFunc("/each", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, files[(5+5-served.Add(1)%5)%5]) })
	w.Net.Mux.Handle("/moved", http.RedirectHandler("https://cdn.test/each", http.StatusFound))
	w.Net.Mux.Handle("/plain", http.RedirectHandler("http://cdn.test/each", http.StatusFound))
	w.Net.Mux.Handle("/local", http.RedirectHandler(p.fileURL(), http.StatusFound))
	w.Net.Mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	w.Net.Mux.Handle("/gone", http.NotFoundHandler())
	w.Net.Mux.HandleFunc("/huge", func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write(make([]byte, 33<<20)) })
	for path, why := range map[string]string{"plain": "not https", "local": "not https", "loop": "more than 5 times", "gone": "404", "huge": "32 MiB"} {
		w.Policy(p.block("https://policy.test/"+path+"?sig=made-up", "", "first"))
		w.Postern("sync").Exits(1).Says(why, "runs stop until").Omits("made-up")
	}

	// The newest is served first, and the older ones that race it must not win.
	w.Policy(p.block("https://policy.test/moved", "", "first"))
	var syncs []*e2e.Process
	for range files {
		syncs = append(syncs, w.Start(w.Command(e2e.Binary(), "sync")))
	}
	for _, sync := range syncs {
		sync.Wait()
	}
	if got := w.Read(bundleCopy(w)); got != files[4] {
		t.Errorf("the copy is\n%s", got)
	}
}

func TestSyncKeepsTheCopyThatItsSubscriberNeeds(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	p := newPublisher(w)
	block := p.block(p.fileURL(), "", "first")
	second := p.signed(2, orgAllows)
	w.Write("org/presets/wiki.hcl", `allow "a" { hosts = ["wiki.test"] }`)
	p.publish(p.signed(1, orgAllows))
	w.Policy(block + `use = ["org/wiki"]`)
	w.Postern("sync").Succeeds()
	p.publish(second)
	w.Postern("sync").Exits(1).Says(`preset "org/wiki"`, "serial 1 stays in use")
	w.Postern("explain", "https://wiki.test").Succeeds()
	// A mistake that the old copy shares holds nothing back.
	w.Policy(block + `use = ["org/wika"]`)
	w.Postern("sync").Succeeds().Says("serial 2 is new")
}

func TestTheCopyIsVerifiedAtEachLoad(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	p := newPublisher(w)
	old, current := p.signed(1, orgAllows), p.signed(2, orgAllows+orgDenies)
	p.publish(current)
	w.Policy(p.block(p.fileURL(), "min_serial = 2", "first"))
	w.Postern("sync").Succeeds()
	w.Write(bundleCopy(w), old)
	w.Inside("true").Exits(125).Says("min_serial is 2")
	w.Policy(p.block(p.fileURL(), "", "first"))
	w.Postern("sync").Succeeds().Says("serial 2 is new")
	run := w.StartShell()
	run.Do("cat " + bundleCopy(w)).Fails()

	w.Write(bundleCopy(w), strings.Replace(current, `"paste.`, `"pasta.`, 1))
	w.Inside("true").Exits(125).Says("its signature is wrong", "postern sync")
	// Without min_serial its user can put an old one back, though not for a run that has the newer.
	w.Write(bundleCopy(w), old)
	w.Postern("allow", "other.test").Succeeds().Says("1 run reloaded")
	run.Do(getPaste).Fails()
	w.Postern("explain", "https://paste.site.test").Succeeds()

	w.Policy(p.block(p.fileURL(), "", "second"))
	w.Postern("check").Exits(1).Says("not among the public keys")
	w.AwaitEvent(audit.Policy, audit.Bundle, "no longer meets the block")
	run.Do(getDocs).Fails()
}

func TestNoFileInReachOfTheSandboxSubscribes(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	p := newPublisher(w)
	block := p.block("https://policy.test/org.bundle", "", "first")
	w.Inside("true").Succeeds()
	w.Write("postern.hcl", block)
	w.Inside("true", "--trust").Exits(125).Says("only your own policy or the admin's")
	w.Postern("sync").Succeeds().Says("nothing to fetch")

	w.Policy("")
	w.Must(os.Rename(w.Path("postern.hcl"), w.Path("dotfile.hcl")))
	w.Outside(`ln -sf "$PWD/dotfile.hcl" ~/.config/postern/policy.hcl`).Succeeds()
	w.Postern("sync").Exits(1).Says("the sandbox can write to")
	w.WantNoPackets()
}

func TestTheAdminsBundleBindsEveryUser(t *testing.T) {
	t.Parallel()
	root := e2e.NewWorld(t, true)
	p := newPublisher(root)
	root.AdminPolicy(p.block(p.fileURL(), "", "first"))
	// The near side has a mount namespace of its own by now.
	root.Outside(`test "$(readlink /proc/self/ns/mnt)" != "` + mountNamespace(root) + `" && mount -n -t tmpfs -o mode=755 tmpfs /var/lib`).Succeeds()
	if t.Failed() {
		return
	}
	user := neighbour(root, !testnet.HasUsers())
	const limit = `limit { hosts = ["*.site.test"] }` + "\n"
	old := p.signed(1, limit+orgAllows)
	p.publish(old)
	user.Inside("true").Exits(125).Says("postern sync")
	root.Outside("umask 077; " + e2e.Binary() + " sync").Succeeds().Omits("warning")
	// A block of the user's own can't stand in for the admin's.
	user.Policy(p.block("file:///nowhere", "", "second") + `allow "more" { hosts = ["other.test"] }`)
	user.Inside(getPaste+"; curl -sS https://other.test").Says("hello from paste", "bundle:org/policy.hcl:1").Omits("hello from other")

	run := user.StartShell()
	root.ServeEndless()
	run.Download("https://paste.site.test/endless")
	p.publish(p.signed(2, limit+orgAllows+orgDenies))
	root.Postern("sync").Succeeds()
	run.WantDownloadCut()
	p.publish(old)
	user.Postern("sync").Exits(1).Says("lower than 2")
}

// mountNamespace returns that of the tests themselves.
func mountNamespace(w *e2e.World) string {
	name, err := os.Readlink("/proc/thread-self/ns/mnt")
	w.Must(err)
	return name
}

func TestCheckPassesAnAdminsDraftWithABundle(t *testing.T) {
	t.Parallel()
	p := newPublisher(e2e.NewWorld(t, false))
	p.Write("org/presets/extra.hcl", `allow "extra" { hosts = ["extra.test"] }`)
	p.publish(p.signed(1, orgAllows))
	block, draft := p.block(p.fileURL(), "", "first"), p.Path("~/draft.hcl")
	expecting := func(verdict string) string {
		return block + fmt.Sprintf("use = [\"org/extra\"]\ntest \"site\" {\nrequest = \"a.site.test:443\"\nexpect = %q\n}\n", verdict)
	}
	p.Write(draft, expecting("allow"))
	p.Postern("check", "--admin", draft).Succeeds().Says(`no usable copy of bundle "org"`, "the bundle may change that", "ok: 0 rules, 0 tests")
	p.Write(draft, p.block("http://policy.test/org.bundle", "", "first"))
	p.Postern("check", "--admin", draft).Exits(1).Says("url must start with")

	// Once the machine has a copy, the bundle's rules count and a test can fail.
	p.Policy(block)
	p.Postern("sync").Succeeds()
	p.Write(draft, expecting("allow"))
	p.Postern("check", "--admin", draft).Succeeds().Prints("ok: 2 rules, 1 test").Omits("warning")
	p.Write(draft, expecting("deny"))
	p.Postern("check", "--admin", draft).Exits(1).Says("1 of 1 test failed")
}
