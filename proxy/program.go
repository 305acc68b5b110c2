package proxy

import (
	"net"

	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/proxy/internal/sniff"
)

// recordedProgram names the program behind any client, if the policy records programs.
// It is looked for once for a connection, however many requests that carries.
func (p *Proxy) recordedProgram(client net.Conn) string {
	c, ok := client.(*sniff.Conn)
	if !ok || c == nil || p.config.Program == nil || !p.config.Policy().Recording().Exec {
		return ""
	}
	if name := c.Program.Load(); name != nil {
		return *name
	}
	name := p.config.Program(peer.Of(c.Conn))
	c.Program.Store(&name)
	return name
}
