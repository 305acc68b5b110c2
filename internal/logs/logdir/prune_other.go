//go:build !linux

package logdir

import (
	"io"
	"os"
)

// nextNames returns all names in one step, because on these systems a directory offset is valid only while
// the directory is open.
func (p *pruner) nextNames() ([]string, error) {
	if p.sweep.Offset != 0 {
		return nil, io.EOF
	}
	entries, err := os.ReadDir(p.dir.Name())
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	p.sweep.Offset = 1
	return names, err
}
