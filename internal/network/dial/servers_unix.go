//go:build unix

package dial

import (
	"net"

	"github.com/miekg/dns"
)

func systemServers() (addresses []string, err error) {
	system, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil, err
	}
	for _, server := range system.Servers {
		addresses = append(addresses, net.JoinHostPort(server, system.Port))
	}
	return addresses, nil
}
