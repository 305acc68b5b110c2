//go:build !linux

package attach

import (
	"errors"
	"net/netip"
)

func (*attachment) catchAll(netip.Prefix) (func(), error) { return nil, errors.New("they need Linux") }
