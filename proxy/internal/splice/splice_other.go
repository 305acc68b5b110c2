//go:build !linux

package splice

import (
	"io"
	"net"
)

// A Copier copies through memory, as only Linux can splice.
type Copier struct{ dst, src net.Conn }

// New returns a Copier from src to dst.
func New(dst, src net.Conn) *Copier { return &Copier{dst, src} }

// Copy is like io.Copy. It may be called only once.
func (m *Copier) Copy() (int64, error) { return io.Copy(m.dst, m.src) }
