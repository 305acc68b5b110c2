package logdir

import (
	"io"
	"syscall"
)

// batchSize is how much of the directory is read in one step: some sixty names.
const batchSize = 4096

// nextNames reads on from the sweep's place, which os.File's own buffer would hide.
func (p *pruner) nextNames() ([]string, error) {
	fd := int(p.dir.Fd())
	if _, err := syscall.Seek(fd, p.sweep.Place, io.SeekStart); err != nil {
		return nil, err
	}
	buf := make([]byte, batchSize)
	n, err := syscall.ReadDirent(fd, buf)
	if err != nil {
		return nil, err
	} else if n == 0 {
		return nil, io.EOF
	}
	_, _, names := syscall.ParseDirent(buf[:n], -1, nil)
	p.sweep.Place, err = syscall.Seek(fd, 0, io.SeekCurrent)
	return names, err
}
