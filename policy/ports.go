package policy

import (
	"slices"
	"strings"
)

// Ports returns the sorted ports that allow, credential and ask rules name. It includes 80 and 443 if a rule
// covers every port, or if the mode is not EnforceMode.
func (p *Policy) Ports() []uint16 {
	named := map[ports]bool{}
	if mode, _ := p.Mode(); mode != EnforceMode {
		named[webPorts] = true
	}
	for _, r := range slices.Concat(p.grants, p.asks) {
		if r.allows() || r.kind == kindAsk {
			for _, e := range r.hosts.entries {
				named[e.ports] = true
			}
		}
	}
	var all []uint16
	for set := range named {
		if set == allPorts {
			set = webPorts
		}
		all = append(all, set.list()...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// A portRange includes both of its ends. The zero portRange is empty.
type portRange struct{ low, high uint16 }

func (r portRange) has(port uint16) bool { return r.low != 0 && r.low <= port && port <= r.high }

// parsePortRange reads PORT or LOW-HIGH. It returns the empty range for anything else.
func parsePortRange(text string) portRange {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, _ := parsePort(strings.TrimSpace(first))
	high, _ := parsePort(strings.TrimSpace(last))
	if low == 0 || high < low {
		return portRange{}
	}
	return portRange{low, high}
}
