package view

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/textfile"
)

// csvHeader names the columns, which are the JSON names of audit.Event's fields. Scripts rely on
// their positions, so add new ones at the end.
const csvHeader = "time,run,seq,kind,of,door,decision,host,port,type,method,path,reason,message,rule,layer,source," +
	"credential,inspect,program,question,hosts,scope,by,address,status,sent,received,ms,phase,command,workspace," +
	"posture,landlock,policy,mode,exit,client,args,dir,pid,change,refs,operations,user,count,grants,websocket," +
	"widens,overrides,addresses,conn,object,database"

// CSV prints a header and a row for each event.
type CSV struct {
	out          *csv.Writer
	columns, row []string
	fields       map[string]int // the index in audit.Event of each column's field
}

// NewCSV returns a CSV view, and prints its header.
func NewCSV(w io.Writer) *CSV {
	c := &CSV{out: csv.NewWriter(w), columns: strings.Split(csvHeader, ","), fields: map[string]int{}}
	for field := range reflect.TypeFor[audit.Event]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		c.fields[name] = field.Index[0]
	}
	fmt.Fprintln(w, csvHeader)
	return c
}

// Add prints an event's row.
func (c *CSV) Add(rec *audit.Record) {
	event := reflect.ValueOf(&rec.Event).Elem()
	c.row = c.row[:0]
	for _, column := range c.columns {
		c.row = append(c.row, escapeFormula(cell(column, event.Field(c.fields[column]))))
	}
	_ = c.out.Write(c.row)
	c.out.Flush()
}

// End has nothing left to print.
func (*CSV) End() {}

// cell formats one field of an event. A field that is not set gives an empty cell.
func cell(column string, field reflect.Value) string {
	if field.Kind() == reflect.String {
		return field.String()
	} else if field.IsZero() {
		return ""
	}
	switch value := reflect.Indirect(field).Interface().(type) {
	case time.Time:
		return value.UTC().Format("2006-01-02T15:04:05.000Z")
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case []string:
		if column == "command" || column == "args" {
			return explain.CommandLine(value)
		}
		return strings.Join(value, cmp.Or(map[string]string{"operations": ", ", "grants": " | "}[column], " "))
	default:
		return fmt.Sprint(value)
	}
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
