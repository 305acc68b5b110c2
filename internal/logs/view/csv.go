package view

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/textfile"
)

// CSV prints a header and a row for each event.
type CSV struct {
	out *csv.Writer
	row []string
}

type cell struct{ column, text string }

// NewCSV returns a CSV view, and prints its header.
func NewCSV(w io.Writer) *CSV {
	c := &CSV{out: csv.NewWriter(w)}
	for _, cell := range cells(&audit.Event{}) {
		c.row = append(c.row, cell.column)
	}
	c.write()
	return c
}

// Add prints an event's row.
func (c *CSV) Add(rec *audit.Record) {
	for i, cell := range cells(&rec.Event) {
		c.row[i] = escapeFormula(cell.text)
	}
	c.write()
}

// End has nothing left to print.
func (*CSV) End() {}

func (c *CSV) write() {
	_ = c.out.Write(c.row)
	c.out.Flush()
}

// cells returns the columns in order. Scripts rely on their positions, so add new ones at the end.
func cells(e *audit.Event) []cell {
	var exit, inspect, webSocket, millis string
	if e.Exit != nil {
		exit = strconv.Itoa(*e.Exit)
	}
	if e.WebSocket {
		webSocket = "true"
	}
	if e.Inspect {
		inspect = "true"
	}
	if e.Millis != 0 {
		millis = strconv.FormatFloat(e.Millis, 'f', -1, 64)
	}
	return []cell{
		{"time", e.Time.UTC().Format("2006-01-02T15:04:05.000Z")},
		{"run", e.Run},
		{"seq", number(e.Seq)},
		{"kind", string(e.Kind)},
		{"of", number(e.Of)},
		{"door", string(e.Door)},
		{"decision", string(e.Decision)},
		{"host", e.Host},
		{"port", number(e.Port)},
		{"type", e.Type},
		{"method", e.Method},
		{"path", e.Path},
		{"reason", string(e.Reason)},
		{"message", e.Message},
		{"rule", e.Rule},
		{"layer", e.Layer},
		{"source", e.Source},
		{"credential", e.Credential},
		{"inspect", inspect},
		{"program", e.Program},
		{"question", e.Question},
		{"hosts", strings.Join(e.Hosts, " ")},
		{"scope", string(e.Scope)},
		{"by", e.By},
		{"address", e.Address},
		{"status", number(e.Status)},
		{"sent", number(e.Sent)},
		{"received", number(e.Received)},
		{"ms", millis},
		{"phase", string(e.Phase)},
		{"command", explain.CommandLine(e.Command)},
		{"workspace", e.Workspace},
		{"posture", e.Posture},
		{"landlock", number(e.Landlock)},
		{"policy", e.Policy},
		{"mode", e.Mode},
		{"exit", exit},
		{"client", e.Client},
		{"args", explain.CommandLine(e.Args)},
		{"dir", e.Dir},
		{"pid", number(e.PID)},
		{"change", string(e.Change)},
		{"refs", strings.Join(e.Refs, " ")},
		{"operations", strings.Join(e.Operations, ", ")},
		{"user", e.User},
		{"count", number(e.Count)},
		{"grants", strings.Join(e.Grants, " | ")},
		{"websocket", webSocket},
		{"widens", e.Widens},
		{"overrides", strings.Join(e.Overrides, " ")},
		{"addresses", strings.Join(e.Addresses, " ")},
		{"conn", number(e.Conn)},
	}
}

func number[T int | int64 | uint16 | uint64](n T) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}

// escapeFormula puts an apostrophe before any character that would start a spreadsheet formula. That can be at the
// start of the cell or after a semicolon, which many locales treat as a separator.
func escapeFormula(text string) string {
	if text == "" {
		return ""
	}
	var b strings.Builder
	b.Grow(len(text))
	atStart := true
	for _, r := range textfile.Printable(text) {
		if atStart && strings.ContainsRune("=+-@＝＋－＠", r) {
			b.WriteByte('\'')
		}
		b.WriteRune(r)
		atStart = r == ';' || atStart && (r == '"' || unicode.IsSpace(r))
	}
	return b.String()
}
