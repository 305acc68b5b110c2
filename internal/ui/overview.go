package ui

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/logs/index"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/internal/logs/view"
	"github.com/postern/postern/policy"
)

const shownGroups = 100

type runRequest struct {
	inWorkspace
	Run string
}

type overviewView struct {
	Events   int     `json:"events"`
	Damaged  int     `json:"damaged"`
	Progress float64 `json:"progress"`

	Mode    text      `json:"mode"`
	Started time.Time `json:"started,omitzero"`
	Last    time.Time `json:"last,omitzero"`
	Exit    *int      `json:"exit"`
	Killed  bool      `json:"killed"`
	// These say why the run has no events about programs or files, if that is so.
	NoPrograms text `json:"noPrograms"`
	NoFiles    text `json:"noFiles"`

	Total       summary.Counts   `json:"total"`
	Sent        int64            `json:"sent"`
	Received    int64            `json:"received"`
	Traffic     summary.Chart    `json:"traffic"`
	Blocks      []blockView      `json:"blocks"`
	MoreBlocks  bool             `json:"moreBlocks"`
	Credentials []credentialView `json:"credentials"`
}

type credentialView struct {
	Name     text      `json:"name"`
	Uses     int       `json:"uses"`
	Failures int       `json:"failures"`
	Tokens   int       `json:"tokens"`
	TooBroad bool      `json:"tooBroad"`
	Hosts    []text    `json:"hosts"`
	Last     time.Time `json:"last"`
}

func (w *workspace) overview(q runRequest) (overviewView, error) {
	// Check this before reading, or a run that ends in between would look as if it had been killed.
	isOver := w.logs.isOver(q.Run)
	log, err := w.logs.read(q.Run)
	if err != nil {
		return overviewView{}, err
	}
	sum := log.Summary(shownGroups)
	now := w.policies.get(policyAge).reloadedAt(sum.Reloaded)
	noPrograms, noFiles := unrecorded(sum.Recorded)
	return overviewView{
		Killed: isOver && sum.Exit == nil, NoPrograms: noPrograms, NoFiles: noFiles,
		Events: sum.Events, Damaged: sum.Damaged, Progress: sum.Progress,
		Mode: text(sum.Mode), Started: sum.Started, Last: sum.Last, Exit: sum.Exit,
		Total: sum.Counts, Sent: sum.Sent, Received: sum.Received, Traffic: sum.Chart,
		Blocks: each(sum.Groups, func(g summary.Group) blockView { return viewBlock(&g, now) }), MoreBlocks: sum.MoreGroups,
		Credentials: each(sum.Credentials, func(c summary.Credential) credentialView {
			return credentialView{text(c.Name), c.Uses, c.Failures, c.Tokens, c.TooBroad, texts(c.Hosts), c.Last}
		}),
	}, sum.Err
}

func unrecorded(r index.Recorded) (programs, files text) {
	if !r.Programs {
		programs = text(cmp.Or(r.Problem, `programs are not recorded in this run, unless they are refused; that takes audit { record = ["exec"] }`))
	}
	if !r.Files {
		files = `no change to a file is recorded in this run; changes are recorded only with audit { record = ["file"] }`
	}
	return programs, files
}

// reloadLag is how long after a change a run may still refuse by the old policy.
const reloadLag = 2 * time.Second

// A remedy says what the user can do about a group of refusals.
type remedy string

const (
	allowable  remedy = "allowable" // a new allow rule would let it through
	allowedNow remedy = "mended"    // the policy has since been changed to allow it
	manual     remedy = "manual"    // it needs some other change, or can't be allowed
)

type blockView struct {
	ID        int       `json:"id"`
	Monitored bool      `json:"monitored"`
	Subject   text      `json:"subject"`
	Host      text      `json:"host"`
	NoPort    bool      `json:"noPort"` // only the name was looked up
	Why       text      `json:"why"`
	Count     int       `json:"count"`
	Last      time.Time `json:"last"`
	Programs  []text    `json:"programs"`
	Remedy    remedy    `json:"remedy"`
	Note      text      `json:"note"` // the rule that now allows it, or the change that would
}

func viewBlock(g *summary.Group, now filePolicy) blockView {
	remedy, note := remedyFor(g, now)
	return blockView{
		ID: g.ID, Monitored: g.Event.Decision == audit.Monitor, Subject: text(subjectOf(*g)), Why: text(explain.Why(&g.Event)),
		Host: text(g.Event.Host), NoPort: lacksPort(&g.Event),
		Count: g.Count, Last: g.Last, Programs: texts(g.Programs), Remedy: remedy, Note: text(note),
	}
}

// lacksPort reports whether the event is the lookup that a client makes before it connects to some port.
func lacksPort(e *audit.Event) bool { return e.Kind == audit.DNS && !explain.NeedsForwarding(e) }

// subjectOf leaves out the method and path if the rule that the page offers would not have them.
func subjectOf(g summary.Group) string {
	if e := &g.Event; e.Kind == audit.HTTP && !e.Inspect {
		e.Method, e.Path, e.WebSocket = "", "", false
	}
	return view.Destination(&g)
}

func remedyFor(g *summary.Group, now filePolicy) (remedy, string) {
	e := g.Event
	switch {
	case explain.IsReverse(&e), explain.IsAction(&e), explain.NeedsForwarding(&e), e.Client != "", e.Kind == audit.SSH, e.Kind == audit.Sign,
		e.Kind == audit.Login, !isUpToRules(&e):
		return manual, explain.Fix(&e)
	case e.Reason == audit.ByRule && explain.Answered(&e):
		return manual, "it was rejected for the rest of this run; to take that back, remove the rule under Policy"
	}
	// Consult the policy files only if they changed after the refusal. The run may have used others, through
	// --policy.
	if d, ok := explain.Redecide(now.policy, &e); ok && now.changed.After(g.Last.Add(-reloadLag)) {
		// The credential may come from a preset that only --use named, so also check whether the rule itself
		// names it.
		keyed := e.Widens == "" || slices.ContainsFunc(d.Grants, func(r *policy.Rule) bool { return r.Widens(e.Widens) }) ||
			slices.ContainsFunc(d.Credentials, func(c *policy.Credential) bool { return c.Name == e.Widens })
		if d.Verdict != policy.Allow || d.Reason != policy.ByRule || origin.Ask.Is(d.Rule.ID()) {
			e = explain.Decided(e, d)
		} else if keyed {
			return allowedNow, citation(d.Rule)
		}
	}
	switch _, sayable := draft.For(&g.Event); {
	case origin.Ask.Is(e.Rule):
		return manual, fmt.Sprintf("%s at %s has it asked about; approve it when it is tried again", e.Rule, e.Source)
	case e.Reason == audit.ByRule, e.Reason == audit.PlainHTTP, !isUpToRules(&e):
		return manual, explain.Fix(&e)
	case draft.NeedsCredentialEdit(&g.Event), draft.WidensToKeys(&g.Event), draft.NeedsBucket(&g.Event):
		return manual, explain.Fix(&g.Event)
	case !sayable:
		return manual, "no rule can name just this; if it is wanted, write one in a policy file"
	}
	return allowable, ""
}

// isUpToRules reports whether the event's outcome depends on the rules alone, so that deciding it
// again shows what a changed policy would do.
func isUpToRules(e *audit.Event) bool {
	return explain.LacksRule(e) || e.Reason == audit.ByRule || e.Reason == audit.PlainHTTP
}

func citation(r *policy.Rule) string {
	if !r.Expires().IsZero() {
		return fmt.Sprintf("by %s, until %s", r.ID(), r.Expires().Local().Format("Jan 2 15:04"))
	}
	return "by " + r.ID()
}
