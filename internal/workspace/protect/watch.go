//go:build linux

package protect

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
)

const (
	watchDelay = 100 * time.Millisecond
	// batchDelay is the shortest wait between two passes, so that changes are handled in batches.
	batchDelay = 25 * time.Millisecond
	// maxWatches leaves some of the user's inotify watches to their editor.
	maxWatches = 16384
	// Directories without a watch are swept every pollEvery, or less often if sweeping would take more than
	// 1/pollShare of the time.
	pollEvery, pollShare = 10 * time.Second, 100

	watchedEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

// A watcher says which directories have changed. A nil one watches nothing.
type watcher struct {
	fd     int
	places map[int32]changeset.Place
	dirty  map[changeset.Place]eventNames
	moved  map[changeset.Place]bool // another directory may have the name now
	copies map[int32]*cover
	lost   bool // the queue has overflowed
}

func newWatcher(fd int) *watcher {
	return &watcher{fd: fd, places: map[int32]changeset.Place{}, dirty: map[changeset.Place]eventNames{}, moved: map[changeset.Place]bool{}, copies: map[int32]*cover{}}
}

// eventNames are the names in a directory that have had an event. Each is true if it was created or moved there.
// The empty name is the directory's own.
type eventNames map[string]bool

func (n eventNames) add(name string, isNew bool) { n[name] = n[name] || isNew }

// isUnwatched reports whether a directory is within node_modules, which would use up all the watches.
func isUnwatched(p changeset.Place) bool {
	return strings.Contains("/"+string(p.Path), "/node_modules/")
}

func (w *watcher) add(dir int, p changeset.Place) bool {
	if w == nil || len(w.places) >= maxWatches || isUnwatched(p) {
		return false
	}
	wd, err := unix.InotifyAddWatch(w.fd, fmt.Sprintf("/proc/self/fd/%d", dir), watchedEvents)
	if err == nil {
		w.places[int32(wd)] = p
	}
	return err == nil
}

// addCopy watches a file or directory of a cover's copy.
func (w *watcher) addCopy(fd int, c *cover) {
	if w == nil || len(w.copies) >= maxWatches {
		return
	}
	if wd, err := unix.InotifyAddWatch(w.fd, fmt.Sprintf("/proc/self/fd/%d", fd), watchedEvents&^unix.IN_ONLYDIR); err == nil {
		w.copies[int32(wd)] = c
	}
}

func (w *watcher) takeMoved(p changeset.Place) bool {
	moved := w != nil && w.moved[p]
	if moved {
		delete(w.moved, p)
	}
	return moved
}

func (w *watcher) note(dir changeset.Place, name string, isNew bool) {
	if w.dirty[dir] == nil {
		w.dirty[dir] = eventNames{}
	}
	w.dirty[dir].add(name, isNew)
}

func (w *watcher) take(events []byte) {
	for len(events) >= unix.SizeofInotifyEvent {
		wd, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
		name := string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00"))
		switch p, ok := w.places[wd]; {
		case mask&unix.IN_Q_OVERFLOW != 0:
			w.lost = true
		case mask&unix.IN_IGNORED != 0:
			if ok {
				w.note(p, "", false) // a new directory may have its name and its inode
			}
			delete(w.places, wd)
			delete(w.copies, wd)
		case w.copies[wd] != nil:
			w.copies[wd].dirty = true
		case ok:
			w.note(p, name, mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0)
			if mask&unix.IN_ISDIR != 0 && mask&(unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_ATTRIB) != 0 && name != "" {
				w.moved[p.Child(name)] = true
			}
		}
		events = events[end:]
	}
}

// follow judges changes as they happen, until End. Whatever fails here is tried again by End.
func (g *Guard) follow() {
	defer func() { g.watcher = nil }()
	events := make(chan []byte)
	// Watching starts after a delay, because closing an inotify descriptor takes longer than a short command
	// does.
	begin := time.After(watchDelay)
	var next, poll, sample <-chan time.Time
	isIdle := false // the next pass is far off
	for {
		select {
		case <-g.stop:
			return
		case request := <-g.requests:
			request()
			g.stopGit()
			next = time.After(batchDelay)
		case <-sample:
			g.sample()
		case <-begin:
			g.watch(events)
			if poll = time.After(0); !g.SecretsOnly {
				g.sample()
				sample = time.Tick(sampleEvery)
			}
		case batch := <-events:
			if g.watcher.take(batch); next == nil || isIdle {
				next, isIdle = time.After(batchDelay), false
			}
		case <-poll:
			began := time.Now()
			g.sweepUnwatched()
			g.touchCovers()
			// An overlay may show a file only some time after the host has made it.
			g.isMountStale = g.isMountStale || g.SecretsOnly && len(g.masks) > 0
			poll, next = time.After(max(pollEvery, pollShare*time.Since(began))), time.After(0)
		case <-next:
			began := time.Now()
			soon, later := g.processChanges()
			if next, isIdle = nil, false; soon || time.Since(began) > batchDelay {
				// Passes are spaced out, so that a busy sandbox gets most of the CPU time.
				next = time.After(min(max(batchDelay, 4*time.Since(began)), maxQuietWait))
			} else if later {
				next, isIdle = time.After(maxQuietWait/2), true
			}
		}
	}
}

func (g *Guard) watch(events chan<- []byte) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		g.tell(fmt.Sprintf("can't watch the workspace (%v), so its files are looked at only every ten seconds", err), "raise fs.inotify.max_user_instances")
		return
	}
	g.watcher = newWatcher(fd)
	// This notices the file that Refresh creates. Any event leads to a pass.
	_, _ = unix.InotifyAddWatch(fd, journalDir(g.State), unix.IN_CREATE)
	f := os.NewFile(uintptr(fd), "inotify")
	go g.readEvents(f, events)
	go func() {
		<-g.done
		f.Close()
	}()
}

// processChanges handles all that has changed. It reports whether some work needs another pass soon, and
// whether some needs one later.
func (g *Guard) processChanges() (soon, later bool) {
	began, isAwaited := time.Now(), exists(g.stem()+refreshSuffix)
	if isAwaited {
		g.touchCovers()
	}
	g.sweepDirty()
	if g.maskNew(); g.SecretsOnly {
		g.flush()
		return false, false
	}
	soon = g.checkCovers()
	again, failed := g.syncCopies(privatecopy.Follow)
	_ = g.judgeAll()
	g.coverCandidates(func(changeset.Place) bool { return isAwaited })
	later = g.secureCovers() || failed || len(g.candidates) > 0
	if g.ageAnchors(began); g.unsaved {
		_ = g.saveJournal() // the earlier one still serves
	}
	g.flush()
	if isAwaited {
		os.Remove(g.stem() + refreshSuffix)
	}
	for _, c := range g.covers {
		soon = soon || c.dirty && c.copy != nil && !failed
	}
	for _, a := range g.Anchors {
		soon = soon || a.isRecent
	}
	for _, due := range g.candidates {
		soon = soon || time.Until(due) < maxQuietWait/2
	}
	return soon || again || len(g.suspects) > 0 || g.watcher != nil && g.sweptWith != len(g.Named), later
}

func (g *Guard) touchCovers() {
	for _, c := range g.covers {
		c.dirty = true
	}
}

func (g *Guard) readEvents(f *os.File, events chan<- []byte) {
	buf := make([]byte, 16<<10)
	for {
		n, err := f.Read(buf)
		if err != nil {
			return
		}
		select {
		case events <- slices.Clone(buf[:n]):
		case <-g.stop:
			return
		}
		if n < len(buf)/2 {
			time.Sleep(batchDelay / 5) // the kernel merges the events of a file that is being written
		}
	}
}

func (g *Guard) sweepDirty() {
	if g.watcher == nil {
		return
	} else if g.watcher.lost || g.sweptWith != len(g.Named) {
		g.watcher.lost = false
		g.touchCovers()
		_ = g.sweepAll()
	}
	for p, names := range g.watcher.dirty {
		if delete(g.watcher.dirty, p); g.dirs[p] != nil {
			_ = g.sweep(visit{walkDir: g.dirs[p].walkDir, names: names})
		}
	}
	clear(g.watcher.moved)
}

// sweepUnwatched polls the directories that have no watch. The shallowest come first, so that they get any
// watches that are free.
func (g *Guard) sweepUnwatched() {
	g.polling = true
	defer func() { g.polling = false }()
	var todo []*dirState
	for _, d := range g.dirs {
		if !d.watched {
			todo = append(todo, d)
		}
	}
	slices.SortFunc(todo, func(a, b *dirState) int {
		return strings.Count(string(a.Path), "/") - strings.Count(string(b.Path), "/")
	})
	for _, d := range todo {
		select {
		case <-g.stop:
			return
		default:
		}
		if g.dirs[d.Place] == d {
			_ = g.sweep(visit{walkDir: d.walkDir})
		}
	}
}
