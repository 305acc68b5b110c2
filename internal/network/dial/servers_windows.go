package dial

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
)

// systemServers returns the system's name servers. Go's resolver knows how to find them on
// Windows, so this records the addresses that it would dial. Nothing is sent.
func systemServers() (addresses []string, err error) {
	var mu sync.Mutex
	r := net.Resolver{PreferGo: true, Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
		return nil, errors.ErrUnsupported
	}}
	_, _ = r.LookupTXT(context.Background(), "postern.invalid.")
	return addresses, nil
}
