package scrub

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// spellings lists, for each byte, the ways to write it: as it is, and escaped
// once or twice as in a URL or in JSON.
var spellings = sync.OnceValue(func() (all [256][]string) {
	for c := range all {
		list := []string{string([]byte{byte(c)})}
		hex := fmt.Sprintf("%02x", c)
		upper := strings.ToUpper(hex)
		for _, digits := range []string{hex, upper, hex[:1] + upper[1:], upper[:1] + hex[1:]} {
			list = append(list, "%"+digits, "%25"+digits, `\u00`+digits, `\\u00`+digits, "%5Cu00"+digits, "%5cu00"+digits)
			if c == '/' || c == '"' || c == '\\' {
				list = append(list, "%5C%"+digits, "%5c%"+digits, "%5C"+list[0], "%5c"+list[0])
			}
		}
		switch c {
		case '/', '"', '\\':
			list = append(list, `\`+list[0], `\\`+list[0], `\\\`+list[0])
		case '\t':
			list = append(list, `\t`, `\\t`)
		case ' ':
			list = append(list, "+")
		}
		slices.Sort(list)
		all[c] = slices.Compact(list)
	}
	return all
})

// A reach is the result of matching a pattern at one position.
type reach struct {
	length int  // of the longest whole match, or 0
	open   bool // more data could make a match, or a longer one
}

// follow matches pattern against data from position at on.
func follow(pattern string, data []byte, at int) reach {
	for ; pattern != ""; pattern, at = pattern[1:], at+1 {
		if at == len(data) {
			return reach{open: true}
		}
		if c := data[at]; c == '%' || c == '\\' || c == '+' && pattern[0] == ' ' {
			return followEscape(pattern, data, at)
		} else if c != pattern[0] {
			return reach{}
		}
	}
	return reach{length: at}
}

// followEscape tries each spelling of the next byte, because a % or \ may be an escape or part of the secret itself.
func followEscape(pattern string, data []byte, at int) (best reach) {
	rest := data[at:]
	for _, spelling := range spellings()[pattern[0]] {
		if n := min(len(rest), len(spelling)); string(rest[:n]) != spelling[:n] {
			continue
		} else if n < len(spelling) {
			best.open = true
			continue
		}
		r := follow(pattern[1:], data, at+len(spelling))
		best = reach{max(best.length, r.length), best.open || r.open}
	}
	return best
}

// A find is the first position in some data where a secret is, or may begin.
type find struct {
	at, length  int // length is 0 if the data ends too soon to tell
	placeholder string
}

// first returns the first secret in data. Unless final is set, more data may follow. If there is none, at is len(data).
func (s *Set) first(data []byte, final bool) find {
	checked := 0 // all neighbouring bytes between at and this index have passed mayAdjoin
	for at := 0; at < len(data) && s.patterns != nil; at++ {
		// Read each window backwards. Two bytes that can't be neighbours in a secret rule out every start before them,
		// and in most data the first pair does.
		for at+s.window <= len(data) {
			end, floor := at+s.window-1, max(at, checked)
			i := end
			for i > floor && s.mayAdjoin(data[i-1], data[i]) {
				i--
			}
			if checked = end; i == floor {
				break
			}
			at = i
		}
		if !s.starts[data[at]] {
			continue
		}
		found := find{at: at}
		for _, p := range s.patterns {
			r := follow(p.Secret, data[at:], 0)
			if r.open && !final {
				return find{at: at}
			} else if r.length > found.length {
				found.length, found.placeholder = r.length, p.Placeholder
			}
		}
		if found.length > 0 {
			return found
		}
	}
	return find{at: len(data)}
}
