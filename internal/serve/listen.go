package serve

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/postern/postern/internal/util/platform"
)

// maxSocketPath is the size of sun_path, less its final NUL.
const maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// listen opens the listeners that the flags ask for, beside those from systemd.
func (s *server) listen() error {
	o, ls := s.opts, s.listeners
	if o.Socket != "" {
		l, err := listenUnix(o.Socket, o.SocketMode)
		if err != nil {
			return err
		}
		ls.Unix = append(ls.Unix, l)
	}
	for _, port := range []struct {
		flag, address string
		list          *[]net.Listener
	}{{"--listen", o.Listen, &ls.TLS}, {"--health", o.Health, &ls.Health}} {
		if port.address == "" {
			continue
		}
		l, err := net.Listen("tcp", port.address)
		if err != nil {
			return fmt.Errorf("%s takes a free HOST:PORT or :PORT: %w", port.flag, err)
		}
		*port.list = append(*port.list, l)
	}
	if o.DNS == "" {
		return nil
	}
	stream, packets, err := listenDNS(o.DNS)
	if err != nil {
		return fmt.Errorf("--dns takes a free HOST:PORT or :PORT: %w", err)
	}
	ls.DNSStreams, ls.DNSPackets = append(ls.DNSStreams, stream), append(ls.DNSPackets, packets)
	return nil
}

// listenDNS opens the same port for TCP and UDP. It retries, because a TCP port that the
// kernel has chosen may be in use for UDP.
func listenDNS(address string) (stream net.Listener, packets net.PacketConn, err error) {
	for range 10 {
		if stream, err = net.Listen("tcp", address); err != nil {
			break
		}
		if packets, err = net.ListenPacket("udp", stream.Addr().String()); err == nil {
			break
		}
		stream.Close()
	}
	return stream, packets, err
}

// tcpAddresses returns the addresses of the TCP listeners in lists.
func tcpAddresses(lists ...[]net.Listener) (all []netip.AddrPort) {
	for _, l := range slices.Concat(lists...) {
		if tcp, ok := l.Addr().(*net.TCPAddr); ok {
			all = append(all, tcp.AddrPort())
		}
	}
	return all
}

// listenUnix listens at path, and replaces a stale socket there.
func listenUnix(path string, mode fs.FileMode) (net.Listener, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("a socket's path can have at most %d bytes, and %s has %d", maxSocketPath, path, len(path))
	}
	if path[0] == '@' {
		return nil, errors.New("an abstract socket would be open to every user; give a path")
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists and is not a socket", path)
		}
		conn, err := net.Dial("unix", path)
		if err == nil {
			conn.Close()
		}
		if !errors.Is(err, platform.ECONNREFUSED) {
			return nil, fmt.Errorf("%s is in use", path)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return platform.ListenUnix(path, mode)
}
