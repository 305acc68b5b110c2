package postgres

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

// A startup is a client's StartupMessage.
type startup struct {
	user, database string
	settings       []string // settings has the other names and values in turn.
	// forbidden says what the message asks for that no credential allows, if anything.
	forbidden string

	// A newer minor version and its extensions are declined, as an older server would.
	isNewer    bool
	extensions []string
}

func parseStartup(version uint32, body []byte) (*startup, error) {
	fields := strings.Split(string(body), "\x00")
	n := len(fields) - 2 // A zero ends the last value, and another ends the list.
	if version>>16 != version3>>16 || n < 0 || n%2 != 0 || fields[n] != "" || fields[n+1] != "" {
		return nil, errNotPostgres
	}
	s, seen := &startup{isNewer: version != version3}, map[string]bool{}
	for pair := range slices.Chunk(fields[:n], 2) {
		// Some servers that speak the protocol ignore the case of a name.
		name, value := strings.ToLower(pair[0]), pair[1]
		switch {
		case name == "":
			return nil, errNotPostgres
		case seen[name] && (name == "user" || name == "database"):
			return nil, &database.Refusal{Reason: audit.InvalidInput, Message: "it names its " + name + " twice"}
		case name == "user":
			s.user = value
		case name == "database":
			s.database = value
		case name == "replication":
			if !slices.Contains([]string{"false", "off", "no", "0"}, strings.ToLower(value)) {
				s.forbidden = "a replication connection would copy every database and password"
			}
		case strings.HasPrefix(name, "_pq_."):
			s.extensions = append(s.extensions, pair[0])
		default:
			if option := tenantOption(value); name == "options" && option != "" {
				s.forbidden = fmt.Sprintf("the option %s could lead the password to another customer's server", option)
			}
			s.settings = append(s.settings, pair...)
		}
		seen[name] = true
	}
	s.database = cmp.Or(s.database, s.user)
	return s, nil
}

// tenantOption returns the name of an option by which a hosting service chooses among its customers' servers, or "".
func tenantOption(options string) string {
	for word := range strings.FieldsSeq(strings.ToLower(strings.ReplaceAll(options, `\`, ""))) {
		name, _, _ := strings.Cut(word, "=")
		for _, known := range []string{"cluster", "endpoint", "project", "reference"} {
			if name = strings.TrimLeft(name, "-"); name == known || name == "c"+known {
				return known
			}
		}
	}
	return ""
}

// encode returns the message for the server. It is built from what was checked, so the two can't differ.
func (s *startup) encode() []byte {
	return packet(version3, []byte(terminated(slices.Concat([]string{"user", s.user, "database", s.database}, s.settings, []string{""})...)))
}

// negotiation returns the NegotiateProtocolVersion message that the client needs, or nil.
func (s *startup) negotiation() []byte {
	if !s.isNewer && s.extensions == nil {
		return nil
	}
	return message(typeNegotiate, number(version3)+number(len(s.extensions))+terminated(s.extensions...))
}
