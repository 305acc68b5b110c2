package dburl

import (
	"cmp"
	"strings"
)

// TurnsOffTLS reports whether a client that is given the URL does not use TLS. Redis has a scheme for TLS, and the
// others a parameter.
func (u URL) TurnsOffTLS() bool {
	if u.Protocol == "redis" {
		return strings.EqualFold(u.scheme, "redis") || strings.EqualFold(u.scheme, "valkey")
	}
	mode := strings.ToLower(cmp.Or(u.Params.Get("sslmode"), u.Params.Get("ssl-mode"), u.Params.Get("ssl_mode")))
	return mode == "disable" || mode == "disabled"
}
