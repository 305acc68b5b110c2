//go:build linux

package protect

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/workspace/privatecopy"
)

const (
	// sampleEvery is how often the Guard checks whether the sandbox is asleep.
	sampleEvery = 250 * time.Millisecond
	// clockTick is the most by which a file's times lag behind the clock.
	clockTick = 10 * time.Millisecond
)

// A sleep is a period in which no process in the sandbox has run, so that any change during it is the host's.
type sleep struct {
	activity string
	from, to int64 // both are 0 if the sandbox is awake
}

func (g *Guard) sample() {
	before := time.Now()
	switch activity, asleep := g.box.Activity(); {
	case !asleep:
		g.sleep = sleep{}
	case activity == g.sleep.activity:
		g.sleep.to = before.Add(-clockTick).UnixNano()
	default:
		g.sleep = sleep{activity: activity, from: time.Now().UnixNano()}
	}
}

// isFromSleep reports whether the host created a file while the sandbox slept, or edited one that was already
// known to be the user's. A last change during the sleep is not enough, because the sandbox may have written
// the file before.
func (g *Guard) isFromSleep(now fileState, noted time.Time) bool {
	if g.phase != following || now.Type == "" || now.Changed <= g.sleep.from || now.Changed >= g.sleep.to {
		return false
	}
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, g.abs(now.Place), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME|unix.STATX_INO, &stat) != nil || stat.Ino != now.Inode {
		return false
	}
	d := g.dirs[now.Parent()]
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano() > g.sleep.from ||
		now.Inode == g.files[now.Place].Inode && d != nil && d.watched && noted.Add(-privatecopy.QuietTime).UnixNano() > g.sleep.from
}
