package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/shell"
)

// Unknowable is the reason for a shell line whose commands can't be known without running it.
const Unknowable Reason = "unknowable"

// A CommandRule is one entry of a commands block.
type CommandRule struct {
	Verdict  Verdict // Verdict is Allow, Ask or Deny.
	Pattern  string
	Position Position
}

// A CommandDecision is a verdict on a command, with its reason.
//
// Allow with the reason NoRule means that the policy has no objection, and not
// that it vouches for the command.
type CommandDecision struct {
	Verdict Verdict
	Reason  Reason
	// Message is for the user, and may quote the command.
	Message string
	// Rule is the list and the pattern that decided, as in `commands.deny "rm *"`, if one did.
	Rule     string
	Position Position
}

type commandRule struct {
	CommandRule
	pattern shell.Pattern
}

// commandRules are sorted, so that the rule which a decision cites does not depend on the order of the files.
type commandRules struct{ allow, ask, deny []commandRule }

func (f *fileLoader) readCommands(top *hclfile.Block) {
	rules := &f.policy.commands
	for _, b := range top.Blocks("commands") {
		f.readCommandList(&rules.allow, Allow, b)
		f.readCommandList(&rules.ask, Ask, b)
		f.readCommandList(&rules.deny, Deny, b)
		b.Finish()
	}
	for _, list := range [][]commandRule{rules.allow, rules.ask, rules.deny} {
		slices.SortStableFunc(list, func(a, b commandRule) int { return cmp.Compare(a.Pattern, b.Pattern) })
	}
}

func (f *fileLoader) readCommandList(rules *[]commandRule, verdict Verdict, b *hclfile.Block) {
	list := b.Get(string(verdict))
	if verdict == Allow && list.IsEmptyList() {
		list.Fail(`an empty allow list would restrict nothing; remove it, or refuse every command with deny = ["*"]`)
	}
	for _, item := range list.List() {
		pattern, err := shell.ParsePattern(item.Text)
		switch {
		case strings.ContainsAny(item.Text, textfile.CurlyQuotes):
			f.Fail(item.Line, "the pattern has curly quotes in it; use straight ones")
		case err != nil:
			f.Fail(item.Line, fmt.Sprintf("%.100q: %v", item.Text, err))
		case verdict != Allow && pattern.SetsVariables():
			f.Fail(item.Line, fmt.Sprintf("%.100q: %s applies whatever the variables are; remove them", item.Text, verdict))
		default:
			*rules = append(*rules, commandRule{CommandRule{verdict, item.Text, f.at(item.Line)}, pattern})
		}
	}
}

// DeniesCommands reports whether DecideExec can deny anything.
func (p *Policy) DeniesCommands() bool { return len(p.commands.deny) > 0 }

// DecideExec applies the deny rules to a program that is about to start. It does not look inside a shell's
// command line or a wrapper's arguments, because each program that those start gets its own decision. Its
// message quotes no argument.
func (p *Policy) DecideExec(args []string) CommandDecision {
	commands := []shell.Command{{Words: shell.Literal(args)}}
	if r, _ := matching(p.commands.deny, commands, shell.Pattern.Restricts); r != nil {
		return r.decision(ByRule, "the policy denies this command")
	}
	return CommandDecision{Verdict: Allow, Reason: NoRule}
}

// DecideCommand decides a shell line by every command that it would run. If there is an allow list, the mode
// decides a command that no rule matches. Without one, such a command is allowed.
func (p *Policy) DecideCommand(line string) CommandDecision {
	rules := p.commands
	if len(rules.allow)+len(rules.ask)+len(rules.deny) == 0 {
		return CommandDecision{Verdict: Allow, Reason: NoRule, Message: "the policy has no commands rules"}
	}
	l := shell.Read(line)
	if r, c := matching(rules.deny, l.Commands, shell.Pattern.Restricts); r != nil {
		return r.decision(ByRule, quoteCommand(c)+" is denied")
	}
	// The line gets the strictest verdict of any of its parts.
	d := p.grantLine(l)
	for _, other := range []CommandDecision{rules.askLine(l), p.unknownLine(l)} {
		if strictness(other.Verdict) >= max(strictness(d.Verdict), strictness(Ask)) {
			d = other
		}
	}
	return d
}

func strictness(v Verdict) int { return slices.Index([]Verdict{Allow, Monitor, Ask, Deny}, v) }

// grantLine returns the verdict of the allow list and the mode. A command that an ask rule matches need not
// be in the allow list.
func (p *Policy) grantLine(l shell.Line) CommandDecision {
	d := CommandDecision{Verdict: Allow, Reason: NoRule, Message: "no rule restricts it"}
	if len(p.commands.allow) == 0 {
		return d
	}
	unmatched := func(message string) CommandDecision {
		return CommandDecision{Verdict: p.applyMode(refuse(NoRule, "")).Verdict, Reason: NoRule, Message: message}
	}
	for i, c := range l.Commands {
		if c.Free {
			continue
		}
		if r, _ := matching(p.commands.allow, l.Commands[i:i+1], shell.Pattern.Grants); r != nil {
			if d.Reason != ByRule {
				d = r.decision(ByRule, "every command in it is allowed")
			}
		} else if r, _ := matching(p.commands.ask, l.Commands[i:i+1], shell.Pattern.Restricts); r == nil {
			return unmatched("no rule allows " + quoteCommand(c))
		}
	}
	if l.Effect != "" && !slices.ContainsFunc(p.commands.allow, func(r commandRule) bool { return r.pattern.Everything() }) {
		return unmatched("no rule allows all of it: " + l.Effect)
	}
	return d
}

func (rules commandRules) askLine(l shell.Line) CommandDecision {
	if r, c := matching(rules.ask, l.Commands, shell.Pattern.Restricts); r != nil {
		return r.decision(ByRule, quoteCommand(c)+" needs approval")
	}
	if r, c := matching(rules.ask, l.Commands, shell.Pattern.MayRestrict); r != nil {
		return r.decision(Unknowable, quoteCommand(c)+" may expand to a command that needs approval")
	}
	return CommandDecision{}
}

// unknownLine returns the verdict on a line whose commands can't be known. Every mode denies it or asks about
// it.
func (p *Policy) unknownLine(l shell.Line) CommandDecision {
	d := CommandDecision{Verdict: Deny, Reason: Unknowable, Message: "what it runs can't be known: " + l.Unknown}
	if r, c := matching(p.commands.deny, l.Commands, shell.Pattern.MayRestrict); r != nil {
		d = r.decision(Unknowable, quoteCommand(c)+" may expand to a command that is denied")
	} else if l.Unknown == "" {
		return CommandDecision{}
	}
	if mode, _ := p.Mode(); mode != EnforceMode || len(p.commands.allow)+len(p.commands.deny) == 0 {
		d.Verdict = Ask
	}
	return d
}

func matching(rules []commandRule, commands []shell.Command, test func(shell.Pattern, shell.Command) bool) (*commandRule, shell.Command) {
	for _, c := range commands {
		for i := range rules {
			if test(rules[i].pattern, c) {
				return &rules[i], c
			}
		}
	}
	return nil, shell.Command{}
}

func (r commandRule) id() string { return fmt.Sprintf("commands.%s %q", r.Verdict, r.Pattern) }

func (r commandRule) decision(reason Reason, message string) CommandDecision {
	return CommandDecision{Verdict: r.Verdict, Reason: reason, Message: message, Rule: r.id(), Position: r.Position}
}

func quoteCommand(c shell.Command) string { return fmt.Sprintf("%.200q", c.String()) }

// warnings finds the entries that a stricter entry covers, and those written in Claude Code's syntax by
// mistake.
func (rules commandRules) warnings() []Problem {
	var problems []Problem
	for _, r := range slices.Concat(rules.allow, rules.ask) {
		stricter := rules.deny
		if r.Verdict == Allow {
			stricter = slices.Concat(rules.deny, rules.ask)
		}
		if other, _ := matching(stricter, []shell.Command{r.pattern.Example()}, shell.Pattern.Restricts); other != nil {
			problems = append(problems, problemAt(r.Position, "%s has no effect: %s at %s covers all of it", r.id(), other.id(), other.Position))
		}
	}
	for _, r := range slices.Concat(rules.allow, rules.ask, rules.deny) {
		if start, ok := strings.CutSuffix(r.Pattern, ":*"); ok && strings.Count(start, " ") < 2 {
			problems = append(problems, problemAt(r.Position, "%s matches only a word with a colon; for any arguments write %q", r.id(), start+" *"))
		}
	}
	return problems
}
