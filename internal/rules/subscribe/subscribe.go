// Package subscribe fetches the signed policy bundles that a policy subscribes to, and keeps the last good
// copy of each.
//
// A copy is stored exactly as it was served. Its user can change it, so its signature is verified each time
// it is read.
package subscribe

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

const (
	// machineDir has the copies of the admin's bundles that root has fetched for every user.
	machineDir  = "/var/lib/postern/bundles"
	lockTimeout = 30 * time.Second
)

// A Slot is where the copies of one subscription's bundle are stored.
type Slot struct {
	policy.Subscription
	dir, file string
}

// For returns the storage for a subscription. Each subscribing file has its own, because two workspaces may
// use one name for different bundles.
func For(stateDir string, s policy.Subscription) Slot {
	sum := sha256.Sum256([]byte(s.At.Path))
	return Slot{s, filepath.Join(stateDir, "bundles"), fmt.Sprintf("%s-%x.bundle", s.Name, sum[:4])}
}

// Paths returns where the copies may be, the user's own last.
func (s Slot) Paths() []string {
	if s.At.Layer == policy.Admin {
		return []string{filepath.Join(machineDir, s.file), s.own()}
	}
	return []string{s.own()}
}

func (s Slot) own() string { return filepath.Join(s.dir, s.file) }

// A Copy is a bundle whose signature, name and serial satisfy its subscription.
type Copy struct {
	*bundle.Bundle
	key  string
	file []byte
}

// ForPolicy returns the copy as policy.Load takes it.
func (c *Copy) ForPolicy() *policy.Bundle {
	return &policy.Bundle{Serial: c.Serial, Expires: c.Expires, Key: c.key, Read: c.Read}
}

func (s Slot) open(file []byte) (*Copy, error) {
	b, key, err := bundle.Open(file, s.PublicKeys)
	switch {
	case err != nil:
		return nil, err
	case b.Name != s.Name:
		return nil, fmt.Errorf("it is another bundle, named %q; if it is the one that is meant, label the block at %s %[1]q, or sign it again with --name %[3]s", b.Name, s.At, s.Name)
	case b.Serial < s.MinSerial:
		return nil, fmt.Errorf("its serial is %d, and min_serial is %d", b.Serial, s.MinSerial)
	}
	return &Copy{b, key, file}, nil
}

func (s Slot) read(path string) (*Copy, error) {
	file, err := textfile.Read(path, bundle.MaxSize)
	if err != nil {
		return nil, err
	}
	return s.open(file)
}

// Current returns the newest copy that meets the subscription.
func (s Slot) Current() (*Copy, error) {
	var newest *Copy
	problem := fmt.Errorf("bundle %q has never been fetched; to fetch it: postern sync", s.Name)
	for _, path := range s.Paths() {
		switch c, err := s.read(path); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			problem = fmt.Errorf("the copy of bundle %q can't be used: %w; to fetch it again: postern sync", s.Name, err)
		case newest == nil || c.Serial > newest.Serial:
			newest = c
		}
	}
	if newest == nil {
		return nil, problem
	}
	return newest, nil
}

// locked runs change as the only writer in dir.
func locked(dir string, change func() error) error {
	if err := atomicfile.MakeDir(dir); err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		switch err := platform.TryLock(f); {
		case err == nil:
			atomicfile.Sweep(dir)
			return change()
		case !errors.Is(err, platform.ErrLocked):
			return err
		case time.Since(began) > lockTimeout:
			return fmt.Errorf("another postern has held %s for %v; is that one suspended?", f.Name(), lockTimeout)
		}
	}
}

// Share gives the current copy to every user of the machine, if the admin subscribes and this is root.
func (s Slot) Share() error {
	if s.At.Layer != policy.Admin || os.Geteuid() != 0 {
		return nil
	}
	for _, dir := range []string{filepath.Dir(machineDir), machineDir} {
		if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		} else if err := os.Chmod(dir, 0o755); err != nil { // whatever the umask
			return err
		}
	}
	return locked(machineDir, func() error {
		path := filepath.Join(machineDir, s.file)
		c, err := s.read(s.own())
		if err != nil {
			return nil //nolint:nilerr // root has no copy of its own to give
		}
		if shared, err := s.read(path); err == nil && (shared.Serial > c.Serial || shared.Serial == c.Serial && shared.key == c.key) {
			return nil
		}
		return atomicfile.WriteDurably(path, c.file, 0o644)
	})
}
