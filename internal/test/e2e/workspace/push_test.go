//go:build linux

package workspace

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
	"github.com/postern/postern/internal/test/e2e"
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
	*e2e.World
	mu      sync.Mutex
	objects map[string][]byte
}

func serveForge(w *e2e.World) *forge {
	w.Need("git")
	w.Outside(`set -e; cd; for format in sha1 sha256; do
			git init -q -b main --object-format=$format $format; echo content >$format/file; git -C $format add .
			git -C $format -c user.name=t -c user.email=t@example.test commit -qm first; git -C $format branch agent/old
		done
		git clone -q --bare sha1 forge/org/app.git; git clone -q --bare sha1 forge/org/other.git; git clone -q --bare sha256 forge/org/new.git`).Succeeds()
	w.Write("~/forge.gitconfig", "[safe]\ndirectory = *\n[http]\nreceivepack\n[receive]\nadvertisePushOptions\ncertNonceSeed = seed\nshallowUpdate\n[core]\ncompression = 0\n")
	git, err := exec.LookPath("git")
	w.Must(err)
	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + w.Path("~/forge"), "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_GLOBAL=" + w.Path("~/forge.gitconfig")},
	}
	f := &forge{World: w, objects: map[string][]byte{}}
	w.Net.Mux.HandleFunc("/org/", func(rw http.ResponseWriter, r *http.Request) {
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
	w.Env = append(w.Env, "FORGE_TOKEN="+forgeToken)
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
	return f.Outside(`cd ~/forge/org; for r in *; do git -c safe.directory='*' --git-dir=$r for-each-ref --format="$r %(refname) %(subject)"; done`).Succeeds().Stdout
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

func loggedRefs(w *e2e.World, decision audit.Decision, refs ...string) {
	w.Helper()
	if !slices.ContainsFunc(w.Events(), func(e audit.Event) bool { return e.Decision == decision && slices.Equal(e.Refs, refs) }) {
		w.Errorf("the log has no %s of %q:\n%s", decision, refs, w.Postern("log").Stdout)
	}
}

func TestPushGoesOnlyToItsRefs(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		f := serveForge(w)
		w.Policy(forgeCredential(agentPushes))
		r := w.StartShell()
		r.Do(cloneApp + " && git tag v1").Succeeds()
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
			r.Do("git push " + push).Fails().Says(why)
		}
		if after := f.refs(); after != before {
			w.Fatalf("refused pushes changed the refs from\n%sto\n%s", before, after)
		}
		r.Do("git push origin HEAD:refs/heads/agent/x").Succeeds()
		f.wantRef("app.git refs/heads/agent/x second")
		r.Do("git -c protocol.version=0 fetch https://forge.test/org/app.git && git ls-remote origin").Succeeds().Says("agent/x")
		r.Do("GIT_SMART_HTTP=0 git ls-remote origin").Fails().Says("git's smart protocol")
		r.Wait()
		loggedRefs(w, audit.Allow, "refs/heads/agent/x")
		loggedRefs(w, audit.Deny, ":refs/heads/agent/old")
		w.Postern("log").Says("(git push, refs/tags/v1)")
		w.Postern("check", "--replay").Succeeds().Says("0 would differ")

		// The server refuses none of them itself.
		w.Policy(forgeCredential(`repositories = ["org/*"]` + "\n" + `push = ["refs/**"]` + "\ndelete = true\n" + `push_options = ["merge_request.*"]`))
		w.Postern("check", "--replay").Succeeds().Says("newly allowed")
		w.Inside(cloneApp + `; set -e; git tag v1; git push -o merge_request.auto_merge origin HEAD:main v1 :agent/old; git push -f https://forge.test/org/other.git HEAD:agent/old`).Succeeds()
		f.wantRef("app.git refs/heads/main second")
		f.wantRef("app.git refs/tags/v1 second")
		loggedRefs(w, audit.Allow, "refs/heads/agent/old")
		if strings.Contains(f.refs(), "app.git refs/heads/agent/old") {
			w.Error("the branch was not deleted")
		}
	})
}

func TestPushInEachOfItsForms(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("ssh-keygen")
	f := serveForge(w)
	w.Policy(forgeCredential(`repositories = ["org/app", "org/new.git"]` + "\n" + `push = ["refs/heads/agent/**"]`))
	r := w.StartShell()
	r.Do(cloneApp).Succeeds()
	// What is over http.postBuffer comes in chunks, after a probe.
	const large = "head -c 3000000 /dev/urandom >large && git add large && git commit -qm second"
	for _, form := range []struct{ name, prepare, push string }{
		{"large", large, "git push origin"},
		{"large-h1", large, "git push https://h1.forge.test/org/app"},
		{"signed", "ssh-keygen -q -t ed25519 -N '' -f /tmp/key", "git -c gpg.format=ssh -c user.signingKey=/tmp/key push --signed origin"},
		{"shallow", "git clone -q --depth 1 -b agent/large https://forge.test/org/app /tmp/s && cd /tmp/s && git commit -q --allow-empty -m second", "git push -f origin"},
		{"sha256", "git clone -q https://forge.test/org/new /tmp/n && cd /tmp/n && git commit -q --allow-empty -m second", "git push origin"},
	} {
		r.Do(form.prepare).Succeeds()
		r.Do(form.push + " HEAD:main").Fails().Says("[remote rejected] HEAD -> main (postern: credential.forge does not allow a push to refs/heads/main")
		r.Do(form.push + " HEAD:refs/heads/agent/" + form.name).Succeeds()
		f.wantRef("refs/heads/agent/" + form.name + " second")
	}
	f.wantRef("app.git refs/heads/main first")
	f.wantRef("new.git refs/heads/main first")

	// git itself sends none of these, and its server takes them all.
	r.Do(`cd /tmp/app; send() { line="$(git rev-parse origin/main) $(git rev-parse agent-tip) $1"; shift; ` +
		`{ printf '%04x%s\0report-status0000' $((${#line} + 18)) "$line"; git pack-objects -q --stdout </dev/null; } | gzip | ` +
		`curl -sS --data-binary @- -H 'Content-Encoding: gzip' -H 'Content-Type: application/x-git-receive-pack-request' "$@" https://forge.test/org/app/git-receive-pack; }; ` +
		`git branch agent-tip`).Succeeds()
	r.Do("send refs/heads/main --http1.1 -H 'Expect: 100-continue'").Says("ng refs/heads/main postern: credential.forge does not allow")
	r.Do("send refs/heads/agent/../main").Says("is not a valid name for a ref")
	r.Do("send refs/heads/agent/old --http1.1 -H 'Expect: 100-continue'").Says("ok refs/heads/agent/old")
	f.wantRef("app.git refs/heads/main first")
}

func TestPushGetsNoTokenFromAnotherRuleOrAMode(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	f := serveForge(w)
	for _, more := range []string{`mode = "monitor"`, `mode = "ask"`, `ask "all" {
			hosts = ["forge.test"]
			paths = ["/**/git-receive-pack"]
		}`} {
		w.Policy(forgeCredential(agentPushes) + more)
		w.Inside(cloneApp + "; git push origin HEAD:main").Fails().Says("does not allow a push to refs/heads/main")
	}

	// An approval is of the refs that it shows, and for once.
	r := w.StartShell()
	r.Do(cloneApp).Succeeds()
	r.Begin("git push origin HEAD:agent/old")
	q := w.AwaitQuestion(1)
	w.Postern("approvals").Says("(git push, refs/heads/agent/old)")
	w.Postern("approve", "--run", q.ID).Fails()
	w.Postern("approve", q.ID).Succeeds()
	r.End().Succeeds()
	r.Wait()
	f.wantRef("app.git refs/heads/agent/old second")

	w.Policy(forgeCredential(agentPushes))
	w.Inside(cloneApp+"; git push origin HEAD:main", "--allow", "forge.test").Fails()
	if e := w.WantLogged(audit.Event{Kind: audit.HTTP, Path: "/org/app/git-receive-pack"}); e.Credential != "" || !strings.Contains(e.Message, "without a secret") {
		w.Errorf("got %+v", e)
	}
	w.WantLogged(audit.Event{Kind: audit.Result, Status: http.StatusUnauthorized})
	f.wantRef("app.git refs/heads/main first")
	w.Policy("")
	w.Postern("suggest").Succeeds().Says("would allow more than a matcher, or a git, graphql or mcp block").Omits(`allow "forge.test`)
}

func TestPushAndFetchWithLFS(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("git-lfs")
	f := serveForge(w)
	const commit = `; git lfs install; git lfs track '*.bin'; echo "large content $POSTERN_RUN" >a.bin; git add .; git commit -qm second; `
	w.Policy(forgeCredential(agentPushes))
	w.Inside(cloneApp + commit + "git push origin HEAD:refs/heads/agent/x").Succeeds()

	w.Policy(forgeCredential(`repositories = ["org/app"]`))
	w.Inside("git clone -q -b agent/x https://forge.test/org/app /tmp/app; cat /tmp/app/a.bin").Succeeds().Says("large content")
	w.Inside(cloneApp+"; git push origin HEAD:agent/old").Fails().Says("remote: postern: blocked", "the repository is read-only")
	w.Inside(cloneApp+commit+"git -c lfs.locksverify=false lfs push origin main 2>&1").Fails().
		Says("batch response: postern: blocked", "does not allow lfs upload")
	if f.stored() != 1 {
		w.Errorf("the server has %d objects", f.stored())
	}
}

// The client ends its pack only once the server has the start, which a proxy that waited for all would never allow.
func TestPushStreamsItsPack(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	begun := make(chan struct{})
	w.Net.Mux.HandleFunc("/org/app/git-receive-pack", func(rw http.ResponseWriter, r *http.Request) {
		n, _ := io.CopyN(io.Discard, r.Body, 2<<20)
		close(begun)
		rest, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintln(rw, n+rest)
	})
	w.Policy("allow \"forge\" {\nhosts = [\"forge.test\"]\ngit {\n" + agentPushes + "\n}\n}")
	line := strings.Repeat("0", 40) + " " + strings.Repeat("1", 40) + " refs/heads/agent/x"
	start := fmt.Sprintf("%04x%s0000PACK", len(line)+4, line)
	p := w.Start(w.Sandboxed(`{ printf '` + start + `'; head -c 3000000 /dev/zero; read _; head -c 1000 /dev/zero; } | curl -sS -X POST -T - https://forge.test/org/app/git-receive-pack`))
	e2e.Receive(w, begun)
	p.Proceed()
	p.Wait().Succeeds().Prints(fmt.Sprint(len(start) + 3001000))
}

// BenchmarkLargePush reports what a push of 200 MB adds to postern's peak memory.
func BenchmarkLargePush(b *testing.B) {
	for b.Loop() {
		w := e2e.NewWorld(b, false)
		f := serveForge(w)
		w.Policy(forgeCredential(agentPushes))
		r := w.StartShell()
		peak := func() (kibibytes float64) {
			_, rest, _ := strings.Cut(w.Read(fmt.Sprintf("/proc/%d/status", r.Cmd.Process.Pid)), "VmHWM:")
			_, err := fmt.Sscan(rest, &kibibytes)
			w.Must(err)
			return kibibytes
		}
		// On a busy machine these take longer than one line may.
		slowly := func(line string) e2e.Result {
			r.Do("rm -f /tmp/status; { (" + line + ") >/tmp/out 2>&1; echo $? >/tmp/status; } &")
			for range 600 {
				if r.Do("test -s /tmp/status || { sleep 1; false; }").Status == 0 {
					break
				}
			}
			return r.Do("cat /tmp/out; test -s /tmp/status && (exit $(cat /tmp/status))")
		}
		r.Do(cloneApp + " && git config core.compression 0 && git config core.bigFileThreshold 1m").Succeeds()
		slowly("head -c 200000000 /dev/urandom >large && git add large && git commit -qm large").Succeeds()
		before := peak()
		slowly("git push origin HEAD:main").Fails().Says("does not allow a push to refs/heads/main")
		slowly("git push origin HEAD:refs/heads/agent/x").Succeeds()
		b.ReportMetric((peak()-before)/1024, "MiB-added")
		r.Wait()
		f.wantRef("app.git refs/heads/agent/x large")
	}
}
