//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
)

const (
	getDocs  = "curl -sS https://docs.site.test"
	getPaste = "curl -sS https://paste.site.test"
)

func TestAnAdminsStory(t *testing.T) {
	t.Parallel()
	admin := newWorld(t, false).publisher()
	stopServer := admin.serve()
	ann, bob := admin.neighbour(false), admin.neighbour(true)
	fillDisk := ann.smallDisk()
	first := admin.signed(1, orgAllows, "--expires", "30d")
	admin.publish(first)
	for _, w := range []*world{ann, bob} {
		w.policy(admin.block(bundleURL, "", "first"))
		w.inside("echo ran").exits(125).says("never been fetched", "postern sync").prints("")
		w.postern("sync").succeeds().says("serial 1 is new")
		w.inside(getDocs+"; "+getPaste).says("hello from docs.site.test", "hello from paste.site.test")
	}
	ann.postern("sync").succeeds().says("serial 1 is up to date")
	admin.eventually("nginx has sent the file only once to each", func() bool { return admin.read("~/nginx/access") == "200\n200\n304\n" })

	// A new deny rule reaches Ann's sandbox when she syncs, and Bob's by itself.
	bob.policy(admin.block(bundleURL, `refresh = "1s"`, "first"))
	ann.serveEndless()
	anns, bobs := ann.liveRun(), bob.liveRun()
	anns.download("https://paste.site.test/endless")
	bobs.download("https://paste.site.test/endless")
	second := admin.signed(2, orgAllows+orgDenies)
	admin.publish(second)
	ann.postern("sync").succeeds().says("serial 2 is new", "1 run reloaded")
	anns.wantDownloadCut()
	bobs.wantDownloadCut()
	bob.awaitEvent(audit.Policy, audit.Bundle, `bundle "org" has serial 2`)
	bobs.do(getPaste).fails()
	if e := bob.logged(audit.Event{Kind: audit.Connect, Decision: audit.Deny, Rule: "deny.bundle:org/paste"}); e.Source != "bundle:org/policy.hcl:2" || e.Layer != "user" {
		t.Errorf("the refusal cites %s in layer %s", e.Source, e.Layer)
	}

	// Each of these would lift the deny rule.
	lastGoodStays := func(why string) {
		t.Helper()
		ann.postern("sync").exits(1).says(why, "serial 2 stays in use")
		anns.do(getDocs + "; " + getPaste).says("hello from docs").omits("hello from paste")
		if ann.read(ann.bundleCopy()) != second {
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
	bob.awaitEvent(audit.Policy, audit.Kept, "its signature is wrong")
	bobs.do(getPaste).fails()
	bobs.wait().says(`refused bundle "org"`)

	admin.publish(third)
	free := fillDisk()
	lastGoodStays("no space left on device")
	free()
	ann.postern("sync").succeeds().says("serial 3 is new")
	anns.do(getPaste).says("hello from paste")
	anns.wait()

	// The key is rotated, and then the old one counts for nothing.
	ann.policy(admin.block(bundleURL, "", "first", "second"))
	admin.publish(admin.signed(4, orgAllows+orgDenies, "--key", "second.key"))
	ann.postern("sync").succeeds().says("serial 4 is new")
	ann.policy(admin.block(bundleURL, "", "second"))
	admin.publish(admin.signed(5, orgAllows))
	ann.postern("sync").exits(1).says("not among the public keys", "serial 4 stays")

	// An expired bundle grants until its grace is over, and denies for good.
	anns = ann.liveRun()
	ago := func(d time.Duration) string { return time.Now().Add(-d).Format(time.RFC3339) }
	admin.publish(admin.signed(5, orgAllows+orgDenies, "--key", "second.key", "--expires", ago(time.Hour)))
	ann.postern("sync").succeeds().says("its grants will lapse")
	anns.do(getDocs).says("hello from docs")
	admin.publish(admin.signed(6, orgAllows+orgDenies, "--key", "second.key", "--expires", ago(8*24*time.Hour)))
	ann.postern("sync").succeeds().says("its grants have lapsed")
	anns.do(getDocs).fails()
	anns.wait().says("allow.bundle:org/sites expired", "postern sync")

	stopServer()
	ann.postern("sync").exits(1).says(`can't fetch bundle "org" from `+bundleURL, "serial 6 stays in use")
	ann.inside(getDocs+"; "+getPaste, "--allow", "*.site.test").says("hello from docs", "its grants have lapsed").omits("hello from paste")
	bob.inside(getDocs).succeeds().says("hello from docs")
}

func TestABundleLapsesInARunningSandbox(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	p := w.publisher()
	expiry := time.Now().Add(-time.Hour).Truncate(time.Second)
	p.publish(p.signed(1, `mode = "monitor"`+"\n"+orgAllows+orgDenies, "--expires", expiry.Format(time.RFC3339)))
	w.policy(p.block(p.fileURL(), "", "first"))
	w.postern("sync").succeeds()
	w.serveEndless()
	for _, host := range []string{"docs.site.test", "only-monitored.test"} {
		w.policy(p.block(p.fileURL(), "", "first"))
		run := w.liveRun()
		run.download("https://" + host + "/endless")
		// Nothing on the disk changes at the moment itself.
		w.policy(p.block(p.fileURL(), fmt.Sprintf("grace = %q", time.Since(expiry)+1500*time.Millisecond), "first"))
		run.wantDownloadCut()
		w.awaitEvent(audit.Policy, audit.Bundle, "its grants have lapsed")
		run.do("curl -sS https://" + host).fails()
		run.wait().says("its grants will lapse", "its grants have lapsed")
	}
}

func TestShortRunsRefreshABundleOnceAndDoNotWait(t *testing.T) {
	eachUser(t, func(w *world) {
		p := w.publisher()
		p.publish(p.signed(1, orgAllows))
		w.policy(p.block(p.fileURL(), "", "first"))
		w.postern("sync").succeeds()

		var fetches atomic.Int32
		release, next := make(chan struct{}), p.signed(2, orgAllows+orgDenies)
		w.net.Mux.HandleFunc("/org.bundle", func(rw http.ResponseWriter, r *http.Request) {
			fetches.Add(1)
			select {
			case <-release:
				fmt.Fprint(rw, next)
			case <-r.Context().Done():
			}
		})
		// At a new URL it is due.
		w.policy(p.block("https://policy.test/org.bundle", "", "first"))
		w.eventually("a run has started a fetch", func() bool { return w.inside("true").succeeds().status != 0 || fetches.Load() > 0 })
		for range 3 {
			w.inside(getPaste).succeeds()
		}
		close(release)
		w.eventually("the fetch has ended, with no run left", func() bool { return w.read(w.bundleCopy()) == next })
		w.inside(getPaste).fails()
		w.postern("sync", "--if-due").succeeds().prints("")
		if n := fetches.Load(); n != 1 {
			w.Errorf("the server was asked %d times", n)
		}
	})
}

func TestSyncTakesOnlyWhatItShouldFromAServer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	p := w.publisher()
	var files []string
	for serial := range 5 {
		files = append(files, p.signed(serial+1, orgAllows))
	}
	var served atomic.Int32
	w.net.Mux.HandleFunc("/each", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, files[(5+5-served.Add(1)%5)%5]) })
	w.net.Mux.Handle("/moved", http.RedirectHandler("https://cdn.test/each", http.StatusFound))
	w.net.Mux.Handle("/plain", http.RedirectHandler("http://cdn.test/each", http.StatusFound))
	w.net.Mux.Handle("/local", http.RedirectHandler(p.fileURL(), http.StatusFound))
	w.net.Mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	w.net.Mux.Handle("/gone", http.NotFoundHandler())
	w.net.Mux.HandleFunc("/huge", func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write(make([]byte, 33<<20)) })
	for path, why := range map[string]string{"plain": "not https", "local": "not https", "loop": "more than 5 times", "gone": "404", "huge": "32 MiB"} {
		w.policy(p.block("https://policy.test/"+path+"?sig=made-up", "", "first"))
		w.postern("sync").exits(1).says(why, "runs stop until").omits("made-up")
	}

	// The newest is served first, and the older ones that race it must not win.
	w.policy(p.block("https://policy.test/moved", "", "first"))
	var syncs []*process
	for range files {
		syncs = append(syncs, w.start(w.command(binary(), "sync")))
	}
	for _, sync := range syncs {
		sync.wait()
	}
	if got := w.read(w.bundleCopy()); got != files[4] {
		t.Errorf("the copy is\n%s", got)
	}
}

func TestSyncKeepsTheCopyThatItsSubscriberNeeds(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	p := w.publisher()
	block := p.block(p.fileURL(), "", "first")
	second := p.signed(2, orgAllows)
	w.write("org/presets/wiki.hcl", `allow "a" { hosts = ["wiki.test"] }`)
	p.publish(p.signed(1, orgAllows))
	w.policy(block + `use = ["org/wiki"]`)
	w.postern("sync").succeeds()
	p.publish(second)
	w.postern("sync").exits(1).says(`preset "org/wiki"`, "serial 1 stays in use")
	w.postern("explain", "https://wiki.test").succeeds()
	// A mistake that the old copy shares holds nothing back.
	w.policy(block + `use = ["org/wika"]`)
	w.postern("sync").succeeds().says("serial 2 is new")
}

func TestSyncGoesThroughTheCompanyProxy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	p := w.publisher()
	file := p.signed(1, orgAllows)
	w.net.Mux.HandleFunc("/org.bundle", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, file) })
	w.startSquid()
	w.net.Name("outside.test") // only Squid can resolve it
	w.policy(p.block("https://outside.test/org.bundle", "", "first"))
	w.postern("sync").exits(1)
	w.env = append(w.env, "HTTPS_PROXY="+squidURL())
	w.postern("sync").succeeds()
}

func TestTheCopyIsVerifiedAtEachLoad(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	p := w.publisher()
	old, current := p.signed(1, orgAllows), p.signed(2, orgAllows+orgDenies)
	p.publish(current)
	w.policy(p.block(p.fileURL(), "min_serial = 2", "first"))
	w.postern("sync").succeeds()
	w.write(w.bundleCopy(), old)
	w.inside("true").exits(125).says("min_serial is 2")
	w.policy(p.block(p.fileURL(), "", "first"))
	w.postern("sync").succeeds().says("serial 2 is new")
	run := w.liveRun()
	run.do("cat " + w.bundleCopy()).fails()

	w.write(w.bundleCopy(), strings.Replace(current, `"paste.`, `"pasta.`, 1))
	w.inside("true").exits(125).says("its signature is wrong", "postern sync")
	// Without min_serial its user can put an old one back, though not for a run that has the newer.
	w.write(w.bundleCopy(), old)
	w.postern("allow", "other.test").succeeds().says("1 run reloaded")
	run.do(getPaste).fails()
	w.postern("explain", "https://paste.site.test").succeeds()

	w.policy(p.block(p.fileURL(), "", "second"))
	w.postern("check").exits(1).says("not among the public keys")
	w.awaitEvent(audit.Policy, audit.Bundle, "no longer meets the block")
	run.do(getDocs).fails()
}

func TestNoFileInReachOfTheSandboxSubscribes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	p := w.publisher()
	block := p.block("https://policy.test/org.bundle", "", "first")
	w.inside("true").succeeds()
	w.write("postern.hcl", block)
	w.inside("true", "--trust").exits(125).says("only your own policy or the admin's")
	w.postern("sync").succeeds().says("nothing to fetch")

	w.policy("")
	w.must(os.Rename(w.path("postern.hcl"), w.path("dotfile.hcl")))
	w.outside(`ln -sf "$PWD/dotfile.hcl" ~/.config/postern/policy.hcl`).succeeds()
	w.postern("sync").exits(1).says("the sandbox can write to")
	w.silent()
}

func TestTheAdminsBundleBindsEveryUser(t *testing.T) {
	t.Parallel()
	root := newWorld(t, true)
	p := root.publisher()
	root.adminPolicy(p.block(p.fileURL(), "", "first"))
	// The near side has a mount namespace of its own by now.
	root.outside(`test "$(readlink /proc/self/ns/mnt)" != "` + mountNamespace(root) + `" && mount -n -t tmpfs -o mode=755 tmpfs /var/lib`).succeeds()
	if t.Failed() {
		return
	}
	user := root.neighbour(!testnet.HasUsers())
	const limit = `limit { hosts = ["*.site.test"] }` + "\n"
	old := p.signed(1, limit+orgAllows)
	p.publish(old)
	user.inside("true").exits(125).says("postern sync")
	root.outside("umask 077; " + binary() + " sync").succeeds().omits("warning")
	// A block of the user's own can't stand in for the admin's.
	user.policy(p.block("file:///nowhere", "", "second") + `allow "more" { hosts = ["other.test"] }`)
	user.inside(getPaste+"; curl -sS https://other.test").says("hello from paste", "bundle:org/policy.hcl:1").omits("hello from other")

	run := user.liveRun()
	root.serveEndless()
	run.download("https://paste.site.test/endless")
	p.publish(p.signed(2, limit+orgAllows+orgDenies))
	root.postern("sync").succeeds()
	run.wantDownloadCut()
	p.publish(old)
	user.postern("sync").exits(1).says("lower than 2")
}

// mountNamespace returns that of the tests themselves.
func mountNamespace(w *world) string {
	name, err := os.Readlink("/proc/thread-self/ns/mnt")
	w.must(err)
	return name
}
