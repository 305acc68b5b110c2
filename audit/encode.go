package audit

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"time"
)

// timeLayout has a fixed width, so that timestamps sort as text.
const timeLayout = "2006-01-02T15:04:05.000Z"

// An encoder produces the same bytes as encoding/json, without reflection. Each request logs two events, and
// reflecting over so many empty fields would add a tenth to its cost.
type encoder struct {
	line  []byte
	stamp []byte // the formatted time, cached for the millisecond in at
	at    int64
}

// encode returns e's line with its newline, valid until the next call.
func (c *encoder) encode(e *Event, now time.Time) []byte {
	if now.UnixMilli() != c.at || c.stamp == nil {
		c.stamp, c.at = now.UTC().AppendFormat(c.stamp[:0], timeLayout), now.UnixMilli()
	}
	c.line = strconv.AppendInt(append(c.line[:0], `{"v":`...), int64(e.V), 10)
	c.line = append(append(append(c.line, `,"time":"`...), c.stamp...), '"')
	c.key("run").quote(e.Run)
	c.line = strconv.AppendUint(c.key("seq").line, e.Seq, 10)
	c.key("kind").quote(string(e.Kind))
	c.number("of", int64(e.Of))
	c.number("conn", int64(e.Conn))
	c.text("door", string(e.Door))
	c.text("decision", string(e.Decision))
	c.text("host", e.Host)
	c.number("port", int64(e.Port))
	c.text("type", e.Type)
	c.text("method", e.Method)
	c.text("path", e.Path)
	c.text("reason", string(e.Reason))
	c.text("message", e.Message)
	c.text("rule", e.Rule)
	c.text("layer", e.Layer)
	c.text("source", e.Source)
	c.text("credential", e.Credential)
	if e.Inspect {
		c.line = append(c.line, `,"inspect":true`...)
	}
	if e.WebSocket {
		c.line = append(c.line, `,"websocket":true`...)
	}
	c.text("program", e.Program)
	c.text("client", e.Client)
	c.list("refs", e.Refs)
	c.list("operations", e.Operations)
	c.text("user", e.User)
	c.text("object", e.Object)
	c.text("database", e.Database)
	c.number("count", int64(e.Count))
	c.text("widens", e.Widens)
	c.list("overrides", e.Overrides)
	c.list("addresses", e.Addresses)
	c.list("args", e.Args)
	c.text("dir", e.Dir)
	c.number("pid", int64(e.PID))
	c.text("change", string(e.Change))
	c.text("question", e.Question)
	c.list("hosts", e.Hosts)
	c.text("scope", string(e.Scope))
	c.text("by", e.By)
	c.text("address", e.Address)
	c.number("status", int64(e.Status))
	c.number("sent", e.Sent)
	c.number("received", e.Received)
	if e.Millis != 0 && !math.IsNaN(e.Millis) && !math.IsInf(e.Millis, 0) {
		c.line = strconv.AppendFloat(c.key("ms").line, e.Millis, 'f', -1, 64)
	}
	c.text("phase", string(e.Phase))
	c.list("command", e.Command)
	c.text("workspace", e.Workspace)
	c.text("posture", e.Posture)
	c.number("landlock", int64(e.Landlock))
	c.text("policy", e.Policy)
	c.text("mode", e.Mode)
	c.list("grants", e.Grants)
	if e.Exit != nil {
		c.line = strconv.AppendInt(c.key("exit").line, int64(*e.Exit), 10)
	}
	c.key("prev").quote(e.Prev)
	c.line = append(c.line, "}\n"...)
	return c.line
}

func (c *encoder) key(name string) *encoder {
	c.line = append(append(append(c.line, `,"`...), name...), `":`...)
	return c
}

func (c *encoder) text(name, value string) {
	if value != "" {
		c.key(name).quote(value)
	}
}

func (c *encoder) number(name string, value int64) {
	if value != 0 {
		c.line = strconv.AppendInt(c.key(name).line, value, 10)
	}
}

func (c *encoder) list(name string, values []string) {
	if len(values) == 0 {
		return
	}
	c.key(name)
	separator := byte('[')
	for _, value := range values {
		c.line, separator = append(c.line, separator), ','
		c.quote(value)
	}
	c.line = append(c.line, ']')
}

// quote appends s as a JSON string. If s needs any escaping, encoding/json does it.
func (c *encoder) quote(s string) {
	for i := range len(s) {
		if b := s[i]; b < ' ' || b > '~' || b == '"' || b == '\\' {
			out := bytes.NewBuffer(c.line)
			escaper := json.NewEncoder(out)
			escaper.SetEscapeHTML(false)
			_ = escaper.Encode(s) // encoding a string can't fail
			c.line = bytes.TrimSuffix(out.Bytes(), []byte("\n"))
			return
		}
	}
	c.line = append(append(append(c.line, '"'), s...), '"')
}
