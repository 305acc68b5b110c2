//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/audit"
)

const (
	forgeToken  = "forge-token-0123456789abcdef"
	agentPushes = `repositories = ["org/app"]` + "\n" + `push = ["refs/heads/agent/**"]`
	// cloneApp leaves the shell in a clone that has one commit to push.
	cloneApp = `git config --global user.name t; git config --global user.email t@example.test; export GIT_TERMINAL_PROMPT=0; ` +
		`git clone -q https://forge.test/org/app /tmp/app && cd /tmp/app && git commit -q --allow-empty -m second`
)

// A forge is git http-backend and an LFS store, for whoever has the token.
type forge struct {
	*world
	mu      sync.Mutex
	objects map[string][]byte
}

func (w *world) serveForge() *forge {
	w.need("git")
	w.outside(`set -e; cd; for format in sha1 sha256; do
			git init -q -b main --object-format=$format $format; echo content >$format/file; git -C $format add .
			git -C $format -c user.name=t -c user.email=t@example.test commit -qm first; git -C $format branch agent/old
		done
		git clone -q --bare sha1 forge/org/app.git; git clone -q --bare sha1 forge/org/other.git; git clone -q --bare sha256 forge/org/new.git`).succeeds()
	w.write("~/forge.gitconfig", "[safe]\ndirectory = *\n[http]\nreceivepack\n[receive]\nadvertisePushOptions\ncertNonceSeed = seed\nshallowUpdate\n[core]\ncompression = 0\n")
	git, err := exec.LookPath("git")
	w.must(err)
	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + w.path("~/forge"), "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_GLOBAL=" + w.path("~/forge.gitconfig")},
	}
	f := &forge{world: w, objects: map[string][]byte{}}
	w.net.Mux.HandleFunc("/org/", func(rw http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case password != forgeToken:
			_, _ = io.Copy(io.Discard, r.Body)
			http.Error(rw, "who are you?", http.StatusUnauthorized)
		case strings.Contains(r.URL.Path, "/info/lfs/"):
			f.serveLFS(rw, r)
		default:
			spooled(rw, r, backend)
		}
	})
	w.env = append(w.env, "FORGE_TOKEN="+forgeToken)
	return f
}

// spooled gives a body the length that CGI needs.
func spooled(rw http.ResponseWriter, r *http.Request, next http.Handler) {
	file, err := os.CreateTemp("", "body")
	if err == nil {
		defer os.Remove(file.Name())
		defer file.Close()
		r.ContentLength, err = io.Copy(file, r.Body)
	}
	if err != nil {
		http.Error(rw, err.Error(), http.StatusInternalServerError)
		return
	}
	r.Body, r.TransferEncoding = io.NopCloser(io.NewSectionReader(file, 0, r.ContentLength)), nil
	next.ServeHTTP(rw, r)
}

func (f *forge) serveLFS(rw http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	rw.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	switch dir, name := path.Split(r.URL.Path); {
	case name == "batch":
		var batch struct {
			Operation string `json:"operation"`
			Objects   []struct {
				OID     string                       `json:"oid"`
				Size    int                          `json:"size"`
				Actions map[string]map[string]string `json:"actions"`
			} `json:"objects"`
		}
		_ = json.Unmarshal(body, &batch)
		for i, o := range batch.Objects {
			batch.Objects[i].Actions = map[string]map[string]string{batch.Operation: {"href": "https://" + r.Host + dir + o.OID}}
		}
		_ = json.NewEncoder(rw).Encode(batch)
	case strings.Contains(r.URL.Path, "/locks"):
		fmt.Fprint(rw, `{"ours":[],"theirs":[],"locks":[]}`)
	case r.Method == http.MethodPut:
		f.objects[name] = body
	default:
		_, _ = rw.Write(f.objects[name])
	}
}

func (f *forge) stored() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.objects)
}

// refs lists the refs of all the repositories.
func (f *forge) refs() string {
	return f.outside(`cd ~/forge/org; for r in *; do git -c safe.directory='*' --git-dir=$r for-each-ref --format="$r %(refname) %(subject)"; done`).succeeds().stdout
}

func (f *forge) wantRef(line string) {
	f.Helper()
	if refs := f.refs(); !strings.Contains(refs, line+"\n") {
		f.Errorf("want %q among:\n%s", line, refs)
	}
}

func forgeCredential(block string) string {
	return `credential "forge" {
		hosts  = ["forge.test", "h1.forge.test"]
		basic  = "agent:{secret}"
		secret = env("FORGE_TOKEN")
		git {
			` + block + `
		}
	}
	`
}

func (w *world) loggedRefs(decision audit.Decision, refs ...string) {
	w.Helper()
	if !slices.ContainsFunc(w.events(), func(e audit.Event) bool { return e.Decision == decision && slices.Equal(e.Refs, refs) }) {
		w.Errorf("the log has no %s of %q:\n%s", decision, refs, w.postern("log").stdout)
	}
}

func TestPushGoesOnlyToItsRefs(t *testing.T) {
	eachUser(t, func(w *world) {
		f := w.serveForge()
		w.policy(forgeCredential(agentPushes))
		r := w.liveRun()
		r.do(cloneApp + " && git tag v1").succeeds()
		before := f.refs()
		refused := map[string]string{
			"origin HEAD:main":  "[remote rejected] HEAD -> main (postern: credential.forge does not allow a push to refs/heads/main, only to refs/heads/agent/**)",
			"origin v1":         "does not allow a push to refs/tags/v1",
			"origin :agent/old": "does not allow deleting refs/heads/agent/old, which needs delete = true",
			"origin HEAD:refs/heads/agent/y HEAD:main":          "[remote rejected] HEAD -> agent/y (postern: credential.forge does not allow a push to refs/heads/main",
			"https://h1.forge.test/org/app.git HEAD:main":       "to allow it, change credential.forge at ~/.config/postern/policy.hcl:1",
			"https://forge.test/org/other.git HEAD:agent/old":   "no rule allows this repository",
			"-o merge_request.auto_merge origin HEAD:agent/old": "does not allow the push option merge_request.auto_merge",
		}
		for push, why := range refused {
			r.do("git push " + push).fails().says(why)
		}
		if after := f.refs(); after != before {
			w.Fatalf("refused pushes changed the refs from\n%sto\n%s", before, after)
		}
		r.do("git push origin HEAD:refs/heads/agent/x").succeeds()
		f.wantRef("app.git refs/heads/agent/x second")
		r.do("git -c protocol.version=0 fetch https://forge.test/org/app.git && git ls-remote origin").succeeds().says("agent/x")
		r.do("GIT_SMART_HTTP=0 git ls-remote origin").fails().says("git's smart protocol")
		r.wait()
		w.loggedRefs(audit.Allow, "refs/heads/agent/x")
		w.loggedRefs(audit.Deny, ":refs/heads/agent/old")
		w.postern("log").says("(git push, refs/tags/v1)")
		w.postern("check", "--replay").succeeds().says("0 would differ")

		// The server refuses none of them itself.
		w.policy(forgeCredential(`repositories = ["org/*"]` + "\n" + `push = ["refs/**"]` + "\ndelete = true\n" + `push_options = ["merge_request.*"]`))
		w.postern("check", "--replay").succeeds().says("newly allowed")
		w.inside(cloneApp + `; set -e; git tag v1; git push -o merge_request.auto_merge origin HEAD:main v1 :agent/old; git push -f https://forge.test/org/other.git HEAD:agent/old`).succeeds()
		f.wantRef("app.git refs/heads/main second")
		f.wantRef("app.git refs/tags/v1 second")
		w.loggedRefs(audit.Allow, "refs/heads/agent/old")
		if strings.Contains(f.refs(), "app.git refs/heads/agent/old") {
			w.Error("the branch was not deleted")
		}
	})
}

func TestPushInEachOfItsForms(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("ssh-keygen")
	f := w.serveForge()
	w.policy(forgeCredential(`repositories = ["org/app", "org/new.git"]` + "\n" + `push = ["refs/heads/agent/**"]`))
	r := w.liveRun()
	r.do(cloneApp).succeeds()
	// What is over http.postBuffer comes in chunks, after a probe.
	const large = "head -c 3000000 /dev/urandom >large && git add large && git commit -qm second"
	for _, form := range []struct{ name, prepare, push string }{
		{"large", large, "git push origin"},
		{"large-h1", large, "git push https://h1.forge.test/org/app"},
		{"signed", "ssh-keygen -q -t ed25519 -N '' -f /tmp/key", "git -c gpg.format=ssh -c user.signingKey=/tmp/key push --signed origin"},
		{"shallow", "git clone -q --depth 1 -b agent/large https://forge.test/org/app /tmp/s && cd /tmp/s && git commit -q --allow-empty -m second", "git push -f origin"},
		{"sha256", "git clone -q https://forge.test/org/new /tmp/n && cd /tmp/n && git commit -q --allow-empty -m second", "git push origin"},
	} {
		r.do(form.prepare).succeeds()
		r.do(form.push + " HEAD:main").fails().says("[remote rejected] HEAD -> main (postern: credential.forge does not allow a push to refs/heads/main")
		r.do(form.push + " HEAD:refs/heads/agent/" + form.name).succeeds()
		f.wantRef("refs/heads/agent/" + form.name + " second")
	}
	f.wantRef("app.git refs/heads/main first")
	f.wantRef("new.git refs/heads/main first")

	// git itself sends none of these, and its server takes them all.
	r.do(`cd /tmp/app; send() { line="$(git rev-parse origin/main) $(git rev-parse agent-tip) $1"; shift; ` +
		`{ printf '%04x%s\0report-status0000' $((${#line} + 18)) "$line"; git pack-objects -q --stdout </dev/null; } | gzip | ` +
		`curl -sS --data-binary @- -H 'Content-Encoding: gzip' -H 'Content-Type: application/x-git-receive-pack-request' "$@" https://forge.test/org/app/git-receive-pack; }; ` +
		`git branch agent-tip`).succeeds()
	r.do("send refs/heads/main --http1.1 -H 'Expect: 100-continue'").says("ng refs/heads/main postern: credential.forge does not allow")
	r.do("send refs/heads/agent/../main").says("is not a valid name for a ref")
	r.do("send refs/heads/agent/old --http1.1 -H 'Expect: 100-continue'").says("ok refs/heads/agent/old")
	f.wantRef("app.git refs/heads/main first")
}

func TestPushGetsNoTokenFromAnotherRuleOrAMode(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	f := w.serveForge()
	for _, more := range []string{`mode = "monitor"`, `mode = "ask"`, `ask "all" {
			hosts = ["forge.test"]
			paths = ["/**/git-receive-pack"]
		}`} {
		w.policy(forgeCredential(agentPushes) + more)
		w.inside(cloneApp + "; git push origin HEAD:main").fails().says("does not allow a push to refs/heads/main")
	}

	// An approval is of the refs that it shows, and for once.
	r := w.liveRun()
	r.do(cloneApp).succeeds()
	r.begin("git push origin HEAD:agent/old")
	q := w.awaitQuestion(1)
	w.postern("approvals").says("(git push, refs/heads/agent/old)")
	w.postern("approve", "--run", q.ID).fails()
	w.postern("approve", q.ID).succeeds()
	r.end().succeeds()
	r.wait()
	f.wantRef("app.git refs/heads/agent/old second")

	w.policy(forgeCredential(agentPushes))
	w.inside(cloneApp+"; git push origin HEAD:main", "--allow", "forge.test").fails()
	if e := w.logged(audit.Event{Kind: audit.HTTP, Path: "/org/app/git-receive-pack"}); e.Credential != "" || !strings.Contains(e.Message, "without a secret") {
		w.Errorf("got %+v", e)
	}
	w.logged(audit.Event{Kind: audit.Result, Status: http.StatusUnauthorized})
	f.wantRef("app.git refs/heads/main first")
	w.policy("")
	w.postern("suggest").succeeds().says("would allow more than a git, graphql or mcp block").omits(`allow "forge.test`)
}

func TestPushAndFetchWithLFS(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("git-lfs")
	f := w.serveForge()
	const commit = `; git lfs install; git lfs track '*.bin'; echo "large content $POSTERN_RUN" >a.bin; git add .; git commit -qm second; `
	w.policy(forgeCredential(agentPushes))
	w.inside(cloneApp + commit + "git push origin HEAD:refs/heads/agent/x").succeeds()

	w.policy(forgeCredential(`repositories = ["org/app"]`))
	w.inside("git clone -q -b agent/x https://forge.test/org/app /tmp/app; cat /tmp/app/a.bin").succeeds().says("large content")
	w.inside(cloneApp+"; git push origin HEAD:agent/old").fails().says("remote: postern: blocked", "the repository is read-only")
	w.inside(cloneApp+commit+"git -c lfs.locksverify=false lfs push origin main 2>&1").fails().
		says("batch response: postern: blocked", "does not allow lfs upload")
	if f.stored() != 1 {
		w.Errorf("the server has %d objects", f.stored())
	}
}

// The client ends its pack only once the server has the start, which a proxy that waited for all would never allow.
func TestPushStreamsItsPack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	begun := make(chan struct{})
	w.net.Mux.HandleFunc("/org/app/git-receive-pack", func(rw http.ResponseWriter, r *http.Request) {
		n, _ := io.CopyN(io.Discard, r.Body, 2<<20)
		close(begun)
		rest, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintln(rw, n+rest)
	})
	w.policy("allow \"forge\" {\nhosts = [\"forge.test\"]\ngit {\n" + agentPushes + "\n}\n}")
	line := strings.Repeat("0", 40) + " " + strings.Repeat("1", 40) + " refs/heads/agent/x"
	start := fmt.Sprintf("%04x%s0000PACK", len(line)+4, line)
	p := w.start(w.sandboxed(`{ printf '` + start + `'; head -c 3000000 /dev/zero; read _; head -c 1000 /dev/zero; } | curl -sS -X POST -T - https://forge.test/org/app/git-receive-pack`))
	receive(w, begun)
	p.proceed()
	p.wait().succeeds().prints(fmt.Sprint(len(start) + 3001000))
}

// BenchmarkLargePush reports what a push of 200 MB adds to postern's peak memory.
func BenchmarkLargePush(b *testing.B) {
	for b.Loop() {
		w := newWorld(b, false)
		f := w.serveForge()
		w.policy(forgeCredential(agentPushes))
		r := w.liveRun()
		peak := func() (kibibytes float64) {
			_, rest, _ := strings.Cut(w.read(fmt.Sprintf("/proc/%d/status", r.cmd.Process.Pid)), "VmHWM:")
			_, err := fmt.Sscan(rest, &kibibytes)
			w.must(err)
			return kibibytes
		}
		// On a busy machine these take longer than one line may.
		slowly := func(line string) result {
			r.do("rm -f /tmp/status; { (" + line + ") >/tmp/out 2>&1; echo $? >/tmp/status; } &")
			for range 600 {
				if r.do("test -s /tmp/status || { sleep 1; false; }").status == 0 {
					break
				}
			}
			return r.do("cat /tmp/out; test -s /tmp/status && (exit $(cat /tmp/status))")
		}
		r.do(cloneApp + " && git config core.compression 0 && git config core.bigFileThreshold 1m").succeeds()
		slowly("head -c 200000000 /dev/urandom >large && git add large && git commit -qm large").succeeds()
		before := peak()
		slowly("git push origin HEAD:main").fails().says("does not allow a push to refs/heads/main")
		slowly("git push origin HEAD:refs/heads/agent/x").succeeds()
		b.ReportMetric((peak()-before)/1024, "MiB-added")
		r.wait()
		f.wantRef("app.git refs/heads/agent/x large")
	}
}
