package sandbox

import (
	"fmt"
	"net"
)

// Inside holds the only sockets that the command can reach. The caller must serve
// and close them.
type Inside struct {
	Proxy  net.Listener // on 127.0.0.1, at a free port
	Socket net.Listener // at SocketPath
	// SSHAgent listens at SSHAgentPath. It is nil unless Layout.SSHAgent is set.
	SSHAgent net.Listener
	// CatchAll receives every TCP connection to an address outside the sandbox. A
	// connection's LocalAddr is the address that the client asked for. CatchAll is empty
	// if the kernel lacks nftables' tproxy; use Listen for each port instead.
	CatchAll []net.Listener
	Local    []net.Listener // for Layout.LocalPorts
	// DNSStream and DNSPackets are TCP and UDP port 53, where the command sends its DNS queries.
	DNSStream  net.Listener
	DNSPackets net.PacketConn

	// LandlockABI is the version of Landlock that Run enforces.
	LandlockABI int

	ports ports
}

// ports is how a back end opens sockets in the sandbox's network after Build.
type ports interface {
	dial(port uint16) (net.Conn, error)
	listen(port uint16) ([]net.Listener, error)
}

// Dial connects to a server that listens on the sandbox's IPv4 or IPv6 loopback.
// It never connects to one of Inside's own listeners.
func (in *Inside) Dial(port uint16) (net.Conn, error) {
	conn, err := in.ports.dial(port)
	if err != nil {
		return nil, fmt.Errorf("connect to port %d inside: %w", port, err)
	}
	return conn, nil
}

// Listen opens one more port like those in Layout.LocalPorts. If CatchAll is empty, the
// listeners are bound to every address, and so act as a catch-all for that port.
func (in *Inside) Listen(port uint16) ([]net.Listener, error) {
	listeners, err := in.ports.listen(port)
	if err != nil {
		err = fmt.Errorf("listen on port %d inside: %w", port, err)
	}
	return listeners, err
}
