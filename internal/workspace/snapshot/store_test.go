//go:build linux

package snapshot

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/format/gitdir"
)

// settle returns a run whose stamps are old enough to be believed.
func (f *fixture) settle() *Recording {
	for {
		if r := f.run("true", Unchanged); !r.latest.Racy {
			return r
		}
	}
}

func TestAnUnchangedRepositorySharesItsSnapshotAndStartsNoGit(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		first, git := f.settle(), f.Git
		f.Git = func() (string, bool) {
			f.Error("git was looked for")
			return "", false
		}
		if next := f.run("git status; echo edited >>one", Unchanged); next.snapshot != first.snapshot {
			f.Error("an unchanged repository got a new snapshot")
		}
		f.Git = git
		for _, change := range []string{"git commit -qam next", "git branch a/b", "git branch a/c", "git stash drop -q stash@{1}", "git switch -q topic", "git config a.b c"} {
			before := f.settle()
			if f.sh(change); f.begin().snapshot == before.snapshot {
				f.Errorf("%s went unnoticed", change)
			}
		}
	})
}

func TestRunsThatStartTogether(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	before := f.sh(showHistory)
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			r, err := f.Begin(fmt.Sprint("together", i), filepath.Join(f.work, ".git"))
			if err == nil {
				err = r.Prune()
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for i := range 8 {
		f.sh("rm -rf .git")
		f.must(f.plan(fmt.Sprint("together", i)).Apply())
		f.prints(showHistory, before)
	}
}

// addLargePack adds a branch whose pack is too large to be copied.
func (f *fixture) addLargePack() {
	f.sh(fmt.Sprintf(`git switch -qc large; head -c %d /dev/zero >large; git -c core.bigFileThreshold=1m -c core.compression=0 add large
		git commit -qm large; git switch -q main`, copyBudget))
}

func TestALinkedPackSurvivesDeletionAndItsDamageIsReported(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	f.addLargePack()
	if f.begin().Linked < copyBudget {
		t.Skip("this file system has reflinks, so no hard link is made")
	}
	f.recovers("rm -rf .git", Deleted)
	f.run("chmod u+w .git/objects/pack/*.pack; echo damage | dd of=$(ls .git/objects/pack/*.pack) bs=1 seek=5000 conv=notrunc; git branch -qD large topic", Rewritten)
	if f.undo("can't restore branch large", "restore branch topic").IsComplete() {
		t.Error("the plan is said to be complete")
	}
	f.prints("git branch --format='%(refname:short)'", "main\ntopic")
}

func TestAStoreOnAnotherFileSystem(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	var err error
	if f.State, err = os.MkdirTemp("/dev/shm", "snapshot"); err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { os.RemoveAll(f.State) })
	if os.Link(filepath.Join(f.work, "one"), filepath.Join(f.State, "one")) == nil {
		t.Skip("/dev/shm is on the same file system")
	}
	f.addLargePack()
	f.recovers("rm -rf .git", Deleted)
	f.sh(fmt.Sprintf("truncate -s %d .git/objects/pack/pack-$(printf %%040d 0).pack", crossDeviceBudget+1))
	if r := f.begin(); r.Skipped != crossDeviceBudget+1 {
		t.Errorf("%d bytes are said to be skipped", r.Skipped)
	}
}

func TestTheStoreIsBounded(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	ids := func() (ids []string) {
		runs, err := f.Store.runs()
		f.must(err)
		for _, r := range runs {
			ids = append(ids, r.ID)
		}
		return ids
	}
	const grow = "head -c 300000 /dev/urandom >big; git add big; git commit -qm big; git repack -qad"
	f.sh(grow)
	lost := f.run("git branch -qD topic", Rewritten)
	for range maxRuns + 3 {
		f.run("git commit -q --allow-empty -m more; git repack -qad", Changed)
	}
	newest := f.begin()
	if got := len(ids()); got != maxRuns+2 {
		t.Errorf("%d runs are kept", got)
	}

	// Each snapshot has a pack of its own, so with little to spare only two fit.
	f.must(f.prune(time.Now(), 1000, true))
	if got, want := strings.Join(ids(), " "), newest.ID+" "+lost.ID; got != want {
		t.Errorf("the runs %s are kept, want %s", got, want)
	}
	f.prints("ls "+f.path(poolDir)+" | grep -c '[.]pack[.]'", "2")
	f.sh("rm -rf .git")
	f.must(f.plan(lost.ID).Apply())
	f.prints("git log -1 --format=%s topic", "unpushed")

	f.must(f.prune(time.Now().Add(maxAge+time.Hour), spareBytes, false))
	f.prints("cd "+f.path()+"; find . -type f", "./lock")
}

// The fixture comes from git 2.56, so the reader is tested where git is too old to make one.
func TestReadingReftables(t *testing.T) {
	t.Parallel()
	gitDir, err := filepath.Abs("testdata/reftable")
	if err == nil {
		gitDir, err = filepath.EvalSymlinks(gitDir)
	}
	want, readErr := os.ReadFile("testdata/reftable/expected")
	if err != nil || readErr != nil {
		t.Fatal(err, readErr)
	}
	var scan scanner
	r := scan.scanOne(gitDir)
	got := fmt.Appendln(nil, r.Checkouts[mainCheckout].Head)
	for _, name := range sortedKeys(r.Refs) {
		got = fmt.Appendln(got, r.Refs[name], name)
	}
	for _, e := range r.Stash {
		got = fmt.Appendln(got, e.ID, e.Author, e.Message)
	}
	if scan.err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %v and\n%s", scan.err, got)
	}
}

func FuzzReftable(f *testing.F) {
	tables, _ := filepath.Glob("testdata/reftable/reftable/*.ref")
	for _, name := range tables {
		table, err := os.ReadFile(name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(table)
	}
	f.Fuzz(func(t *testing.T, table []byte) {
		st := &stack{refs: map[string]string{}, stashLog: map[string]gitdir.StashEntry{}}
		if st.add(table) != nil {
			return
		}
		for _, e := range st.stash() {
			if !gitdir.IsID(e.ID) {
				t.Errorf("the stash has the ID %q", e.ID)
			}
		}
	})
}

// BenchmarkBegin measures what a snapshot takes at the start of a run, where it overlaps with building the sandbox.
func BenchmarkBegin(b *testing.B) {
	for _, c := range []struct{ name, script string }{
		{"small", "true"},
		{"refs", `h=$(git rev-parse HEAD); seq -w 50000 | sed "s|.*|$h refs/tags/t&|" >.git/packed-refs
			for i in $(seq 2000); do echo $h >.git/refs/heads/b$i; done`},
		{"loose", "mkdir d; for i in $(seq 5000); do echo $i >d/$i; done; git add d; git commit -qm d"},
		{"pack", "truncate -s 500M big; git -c core.bigFileThreshold=1m -c core.compression=0 add big; git commit -qm big; git rm -q big; git commit -qm rm"},
	} {
		b.Run(c.name, func(b *testing.B) {
			f := newFixture(b, "")
			f.sh(c.script)
			measure := func(name string, prepare func()) {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						b.StopTimer()
						prepare()
						f.runs++
						b.StartTimer()
						_, err := f.Begin(fmt.Sprint(f.runs), filepath.Join(f.work, ".git"))
						f.must(err)
					}
				})
			}
			measure("first", func() { f.must(os.RemoveAll(f.State)) })
			measure("changed", func() { f.sh("git commit -q --allow-empty -m more") })
			f.settle()
			measure("unchanged", func() {})
		})
	}
}
