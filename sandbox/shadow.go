//go:build linux

package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/initconn"
	"github.com/postern/postern/sandbox/internal/rootfs"
)

// A shadowClient sends lists of shadows to init, which answers each with its failure, if any.
type shadowClient struct {
	mu   sync.Mutex
	conn *initconn.Conn[[]rootfs.Shadow, step.Flat]
}

// SetShadows mounts the shadows, and keeps them mounted until a later call leaves them out, which unmounts them. Their
// parents must come first. It may be called at any time after Build, if the Layout had a ShadowStore.
func (s *Sandbox) SetShadows(shadows []Shadow) error {
	if s.shadows.conn == nil {
		return errors.New("the sandbox has no store of shadows")
	}
	list := make([]rootfs.Shadow, len(shadows))
	for i, sh := range shadows {
		fileType := map[fs.FileMode]uint32{0: unix.S_IFREG, fs.ModeDir: unix.S_IFDIR, fs.ModeSymlink: unix.S_IFLNK}[sh.Type]
		list[i] = rootfs.Shadow{Root: sh.Root, Path: sh.Path, Parent: sh.Parent, Type: fileType, Source: sh.Source, Except: sh.Except, IsMask: sh.IsMask}
	}
	s.shadows.mu.Lock()
	defer s.shadows.mu.Unlock()
	if err := s.shadows.conn.Send(list); err != nil {
		return err
	}
	failure, err := s.shadows.conn.Receive()
	if err == nil && failure.Message != "" {
		err = failure.Err()
	}
	return err
}

// serveShadows is init's side of SetShadows.
func (p *initProcess) serveShadows(keeper *rootfs.Keeper) error {
	f, err := p.network.pair(shadower)
	if err != nil {
		return err
	}
	conn := initconn.New[step.Flat, []rootfs.Shadow](f)
	go func() {
		defer conn.Close()
		for shadows, err := conn.Receive(); err == nil; shadows, err = conn.Receive() {
			var failure step.Flat
			if err := keeper.SetShadows(shadows); err != nil {
				failure = step.Flatten(step.Mounts.Failed(err))
			}
			_ = conn.Send(failure) // the next Receive fails too
		}
	}()
	return nil
}

// pair returns one end of a socket pair. The owner will get the other.
func (n *network) pair(r role) (*os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	n.roles, n.fds = append(n.roles, r), append(n.fds, ends[0])
	return os.NewFile(uintptr(ends[1]), "owner"), nil
}
