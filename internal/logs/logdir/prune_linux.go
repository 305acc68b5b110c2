package logdir

import (
	"io"
	"syscall"
)

// batchSize is how many bytes of the directory are read in one step, which is about sixty names.
const batchSize = 4096

// nextNames continues from the saved offset. It uses system calls because os.File buffers entries, which
// hides the offset.
func (p *pruner) nextNames() ([]string, error) {
	fd := int(p.dir.Fd())
	if _, err := syscall.Seek(fd, p.sweep.Offset, io.SeekStart); err != nil {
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
	p.sweep.Offset, err = syscall.Seek(fd, 0, io.SeekCurrent)
	return names, err
}
