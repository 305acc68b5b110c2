//go:build linux

package testnet

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
)

// StartFar starts cmd on the far side, where it may listen on any port without privileges.
func (n *Net) StartFar(cmd *exec.Cmd) error {
	return n.far.do(func() error {
		// This setting belongs to the calling thread's network namespace.
		if err := os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0); err != nil {
			return err
		}
		return cmd.Start()
	})
}

// Relay forwards each connection to an address on the far side to a server there that listens only on
// loopback.
func (n *Net) Relay(address string, server *net.TCPAddr) {
	l := n.Listen(address)
	var relays sync.WaitGroup
	// The far side's thread must outlast the last dial.
	n.t.Cleanup(func() { l.Close(); relays.Wait() })
	relays.Go(func() {
		for {
			from, err := l.Accept()
			if err != nil {
				return
			}
			var to *net.TCPConn
			if n.far.do(func() (err error) { to, err = net.DialTCP("tcp", nil, server); return err }) != nil {
				from.Close()
				continue
			}
			go join(from.(*net.TCPConn), to)
		}
	})
}

func join(a, b *net.TCPConn) {
	var halves sync.WaitGroup
	for to, from := range map[*net.TCPConn]*net.TCPConn{a: b, b: a} {
		halves.Go(func() {
			_, _ = io.Copy(to, from)
			_ = to.CloseWrite()
		})
	}
	halves.Wait()
	a.Close()
	b.Close()
}

// KeyPair returns a server's certificate for name and its key, as PEM.
func (n *Net) KeyPair(name string) (certificate, key []byte) {
	n.t.Helper()
	c, err := n.certificate(&tls.ClientHelloInfo{ServerName: name})
	n.must(err)
	der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	n.must(err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}
