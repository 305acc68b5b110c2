package audit

import (
	"encoding/binary"
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"
)

// decode fills in an empty event exactly as json.Unmarshal does. It parses the compact lines that a Writer
// produces by hand, and passes any other line to json.Unmarshal. Decoding is most of the cost of reading a
// log, and this takes a fifth of the CPU time of encoding/json (BenchmarkDecode: 0.5 µs against 2.5 µs a
// line).
func decode(line []byte, e *Event) error {
	if decodeCompact(line, e) {
		return nil
	}
	var slow Event // passing e itself would move every event to the heap
	err := json.Unmarshal(line, &slow)
	*e = slow
	return err
}

// A scanner reads JSON values from a line, left to right. Once failed is set, its results are meaningless.
type scanner struct {
	line    []byte
	copied  string // the line again, for the event's strings to share
	at      int
	escapes bool // the line has a backslash
	failed  bool
}

// decodeCompact decodes an object that has no spaces, nulls, signs, exponents or unknown fields. It reports
// false for anything else.
func decodeCompact(line []byte, e *Event) bool {
	if !isText(line) {
		return false
	}
	s := scanner{line: line, copied: string(line)}
	s.escapes = strings.IndexByte(s.copied, '\\') >= 0
	for more := s.take('{'); more && !s.failed; more = s.take(',') {
		name := s.quoted()
		if !s.take(':') {
			return false
		}
		s.field(name, e)
		if s.take('}') {
			return !s.failed && s.at == len(line)
		}
	}
	return false
}

func (s *scanner) field(name string, e *Event) {
	switch name {
	case "v":
		e.V = int(s.number(31))
	case "time":
		start := s.at
		s.quoted()
		s.failed = s.failed || e.Time.UnmarshalJSON(s.line[start:s.at]) != nil
	case "run":
		e.Run = s.text()
	case "seq":
		e.Seq = s.number(63)
	case "kind":
		e.Kind = Kind(s.text())
	case "of":
		e.Of = s.number(63)
	case "conn":
		e.Conn = s.number(63)
	case "door":
		e.Door = Door(s.text())
	case "decision":
		e.Decision = Decision(s.text())
	case "host":
		e.Host = s.text()
	case "port":
		e.Port = uint16(s.number(16))
	case "type":
		e.Type = s.text()
	case "method":
		e.Method = s.text()
	case "path":
		e.Path = s.text()
	case "reason":
		e.Reason = Reason(s.text())
	case "message":
		e.Message = s.text()
	case "rule":
		e.Rule = s.text()
	case "layer":
		e.Layer = s.text()
	case "source":
		e.Source = s.text()
	case "credential":
		e.Credential = s.text()
	case "inspect":
		e.Inspect = true
		s.failed = s.failed || !s.take('t') || !s.take('r') || !s.take('u') || !s.take('e')
	case "websocket":
		e.WebSocket = true
		s.failed = s.failed || !s.take('t') || !s.take('r') || !s.take('u') || !s.take('e')
	case "program":
		e.Program = s.text()
	case "client":
		e.Client = s.text()
	case "refs":
		e.Refs = s.list()
	case "operations":
		e.Operations = s.list()
	case "user":
		e.User = s.text()
	case "object":
		e.Object = s.text()
	case "database":
		e.Database = s.text()
	case "count":
		e.Count = int(s.number(31))
	case "widens":
		e.Widens = s.text()
	case "overrides":
		e.Overrides = s.list()
	case "addresses":
		e.Addresses = s.list()
	case "args":
		e.Args = s.list()
	case "dir":
		e.Dir = s.text()
	case "pid":
		e.PID = int(s.number(31))
	case "change":
		e.Change = Change(s.text())
	case "question":
		e.Question = s.text()
	case "hosts":
		e.Hosts = s.list()
	case "scope":
		e.Scope = Scope(s.text())
	case "by":
		e.By = s.text()
	case "address":
		e.Address = s.text()
	case "status":
		e.Status = int(s.number(31))
	case "sent":
		e.Sent = int64(s.number(63))
	case "received":
		e.Received = int64(s.number(63))
	case "ms":
		e.Millis = s.decimal()
	case "phase":
		e.Phase = Phase(s.text())
	case "command":
		e.Command = s.list()
	case "workspace":
		e.Workspace = s.text()
	case "posture":
		e.Posture = s.text()
	case "landlock":
		e.Landlock = int(s.number(31))
	case "policy":
		e.Policy = s.text()
	case "mode":
		e.Mode = s.text()
	case "grants":
		e.Grants = s.list()
	case "exit":
		e.Exit = new(int(s.number(31)))
	case "prev":
		e.Prev = s.text()
	default:
		s.failed = true
	}
}

func (s *scanner) take(c byte) bool {
	if s.at >= len(s.copied) || s.copied[s.at] != c {
		return false
	}
	s.at++
	return true
}

// quoted returns the text up to the next quotation mark, even if that one is escaped.
func (s *scanner) quoted() string {
	if s.take('"') {
		rest := s.copied[s.at:]
		if i := strings.IndexByte(rest, '"'); i >= 0 {
			s.at += i + 1
			return rest[:i]
		}
	}
	s.failed = true
	return ""
}

func (s *scanner) text() string {
	from := s.at
	if text := s.quoted(); !s.escapes || strings.IndexByte(text, '\\') < 0 {
		return text
	}
	for i := from + 1; i < len(s.line); i++ {
		switch s.line[i] {
		case '\\':
			i++
		case '"':
			var text string
			s.failed = s.failed || json.Unmarshal(s.line[from:i+1], &text) != nil
			s.at = i + 1
			return text
		}
	}
	s.failed = true
	return ""
}

func (s *scanner) list() (items []string) {
	for more := s.take('['); more && !s.failed; more = s.take(',') {
		if items = append(items, s.text()); s.take(']') {
			return items
		}
	}
	s.failed = true
	return nil
}

// digits reads one or more digits. n may overflow if there are more than 18.
func (s *scanner) digits() (n uint64, count int) {
	for rest := s.copied[s.at:]; count < len(rest) && rest[count]-'0' <= 9; count++ {
		n = n*10 + uint64(rest[count]-'0')
	}
	s.at, s.failed = s.at+count, s.failed || count == 0
	return n, count
}

func (s *scanner) number(bits int) uint64 {
	n, count := s.digits()
	s.failed = s.failed || count > 18 || n>>bits != 0 || count > 1 && s.copied[s.at-count] == '0'
	return n
}

func (s *scanner) decimal() float64 {
	from := s.at
	if s.number(63); s.take('.') {
		s.digits()
	}
	f, err := strconv.ParseFloat(s.copied[from:s.at], 64)
	s.failed = s.failed || err != nil
	return f
}

// isText reports whether line is UTF-8 with no byte below a space.
func isText(line []byte) bool {
	const ones = 0x0101010101010101
	var low uint64 // a byte's top bit is set here if that byte is below a space
	rest := line
	for ; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		low |= (word - ' '*ones) &^ word
	}
	for _, c := range rest {
		if c < ' ' {
			return false
		}
	}
	return low&(0x80*ones) == 0 && utf8.Valid(line)
}
