package gateway

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

// firstPassed is the first file descriptor that systemd passes, SD_LISTEN_FDS_START.
const firstPassed = 3

// Listeners holds the sockets of postern serve, by their purpose.
type Listeners struct {
	Unix, TLS, Health, DNSStreams []net.Listener
	DNSPackets                    []net.PacketConn
}

// Close closes every socket.
func (ls *Listeners) Close() {
	for _, some := range [][]net.Listener{ls.Unix, ls.TLS, ls.Health, ls.DNSStreams} {
		for _, l := range some {
			l.Close()
		}
	}
	for _, c := range ls.DNSPackets {
		c.Close()
	}
}

// Activated returns the sockets that systemd has passed, as in sd_listen_fds(3). It unsets systemd's
// variables, so that a command that fetches a secret does not inherit them.
func Activated() (*Listeners, error) {
	pid, count, names := os.Getenv("LISTEN_PID"), os.Getenv("LISTEN_FDS"), strings.Split(os.Getenv("LISTEN_FDNAMES"), ":")
	ls := new(Listeners)
	if err := errors.Join(os.Unsetenv("LISTEN_PID"), os.Unsetenv("LISTEN_FDS"), os.Unsetenv("LISTEN_FDNAMES")); err != nil || pid != strconv.Itoa(os.Getpid()) {
		return ls, err
	}
	n, err := strconv.Atoi(count)
	if err != nil {
		return nil, fmt.Errorf("LISTEN_FDS is %.20q, and not a number", count)
	}
	for i := range n {
		name := ""
		if i < len(names) {
			name = names[i]
		}
		if err := ls.adopt(os.NewFile(uintptr(firstPassed+i), name)); err != nil {
			ls.Close()
			return nil, fmt.Errorf("descriptor %d from systemd is not a socket to listen on; it needs ListenStream= and Accept=no: %w", firstPassed+i, err)
		}
	}
	return ls, nil
}

// adopt adds a socket to ls. Its name, or else its type, says what it is for.
func (ls *Listeners) adopt(f *os.File) error {
	defer f.Close()
	l, err := net.FileListener(f)
	if err != nil {
		c, _ := net.FilePacketConn(f)
		if udp, ok := c.(*net.UDPConn); ok {
			ls.DNSPackets = append(ls.DNSPackets, udp)
			return nil
		}
		return err
	}
	switch {
	case !isListening(l):
		l.Close()
		return errors.New("it is one connection")
	case f.Name() == "health":
		ls.Health = append(ls.Health, l)
	case f.Name() == "dns":
		ls.DNSStreams = append(ls.DNSStreams, l)
	case l.Addr().Network() == "unix":
		ls.Unix = append(ls.Unix, l)
	default:
		ls.TLS = append(ls.TLS, l)
	}
	return nil
}

// Notify sends a state such as READY=1 to systemd, if that is listening, as in sd_notify(3).
func Notify(state string) {
	if path := os.Getenv("NOTIFY_SOCKET"); path != "" {
		if conn, err := net.Dial("unixgram", path); err == nil {
			_, _ = conn.Write([]byte(state)) // if this is lost, systemd times the service out
			conn.Close()
		}
	}
}
