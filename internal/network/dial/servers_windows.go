package dial

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
)

// systemServers notes whom Go's resolver would dial, as it knows how to ask the adapters. Nothing is sent.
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
