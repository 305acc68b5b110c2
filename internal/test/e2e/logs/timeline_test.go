//go:build linux

package logs

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const hostileText = "<img src=x onerror=window.owned=1>\x1b[2J\u202e"

// writeTimeline writes a log with every sort of event about programs and files, and returns its path.
func writeTimeline(w *e2e.World) string {
	w.Write("~/run.jsonl", "")
	log, err := audit.Open(w.Path("~/run.jsonl"), "k3x9q2ab")
	w.Must(err)
	defer log.Close()
	denied := func(args ...string) audit.Event {
		return audit.Event{
			Kind: audit.Exec, Decision: audit.Deny, Reason: audit.ByRule, Path: "/usr/bin/" + args[0], Args: args,
			Message: "the policy denies this command", Rule: `commands.deny "` + args[0] + ` *"`, Source: "postern.hcl:3",
		}
	}
	for _, e := range []audit.Event{
		{Kind: audit.Run, Phase: audit.Start, Command: []string{"agent"}},
		{Kind: audit.Exec, Decision: audit.Allow, Path: "/tmp/" + hostileText, Args: []string{"=cmd", "--needle=1", hostileText}, Dir: "=dir", PID: 7},
		{Kind: audit.Connect, Decision: audit.Deny, Reason: audit.NoRule, Message: "no rule allows it", Host: "docs.test", Port: 443, Client: "ci"},
		{Kind: audit.Connect, Decision: audit.Deny, Reason: audit.NoRule, Message: "no rule allows it", Host: "docs.test", Port: 443, Client: "laptop"},
		{Kind: audit.Connect, Decision: audit.Deny, Reason: audit.NoRule, Message: "no rule allows it", Host: "own.test", Port: 443},
		{Kind: audit.File, Path: "src/" + hostileText, Change: audit.Created},
		denied("terraform", "apply"), denied("terraform", "destroy"), denied("kubectl", "delete"),
		{Kind: audit.Exec, Decision: audit.Deny, Reason: audit.NoRule, Args: []string{"sh", "-c", "make deploy"}, Message: "no rule allows it", Program: "codex"},
		{Kind: audit.File, Decision: audit.Deny, Reason: audit.NoRule, Path: "example.com", Message: "it is outside the workspace"},
		{Kind: audit.File, Decision: audit.Deny, Reason: audit.Protected, Path: ".envrc", Change: audit.Created, Message: "it is run by direnv"},
		{Kind: audit.Run, Phase: audit.End, Exit: new(0)},
	} {
		_, err := log.Write(e)
		w.Must(err)
	}
	return w.Path("~/run.jsonl")
}

func TestLogShowsProgramsAndFilesAmongTraffic(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	file := writeTimeline(w)
	log := func(flags ...string) e2e.Result {
		return w.Postern(append([]string{"log", "--file", file}, flags...)...).Succeeds()
	}
	var words []string
	for line := range strings.Lines(log().Stdout) {
		words = append(words, strings.Join(strings.Fields(line)[1:3], " "))
	}
	const want = "KIND WHAT,run start,exec start,connect deny,connect deny,connect deny,file created,exec deny,exec deny,exec deny,exec deny,file deny,file deny,run end"
	if got := strings.Join(words, ","); got != want {
		t.Errorf("the rows are %s", got)
	}
	for _, format := range [][]string{nil, {"--csv"}, {"--json"}} {
		log(format...).Says("--needle=1").Omits("\x1b", "\u202e", ",=")
	}
	log("--kind", "file").Says(".envrc").Omits("terraform", "docs.test")
	log("--client", "client.ci").Says("client ci; no rule").Omits("laptop", "terraform")
	log("--host", "example.com").Prints("no event matches")

	log("--blocked", "--kind", "connect").Says("postern allow own.test", "client ci", "client laptop", "gateway's policy").Omits("postern allow docs.test")
	for _, flags := range [][]string{nil, {"--follow", "--run", "k3x9q2ab"}} {
		log(append(flags, "--blocked", "--kind", "exec,file")...).
			Says("kubectl delete", "sh -c 'make deploy'", ".envrc", "postern diff", `change commands.deny "kubectl *" at postern.hcl:3`).
			Omits("postern allow", "needle")
	}
	r := log("--blocked")
	r.Check(strings.Count(r.Stdout, "exec /usr/bin/terraform") == 1 && strings.Contains(r.Stdout, "\n2  "), "one group for terraform")

	w.Postern("suggest", "--file", file).Succeeds().Says("docs.test").Omits("terraform", "example.com", ".envrc")
	w.Postern("check", "--replay", file).Omits("terraform", "example.com", ".envrc")
}

func TestPageShowsProgramsAndFilesAmongTraffic(t *testing.T) {
	w := e2e.NewWorld(t, false)
	page := openTab(w, startUI(w, "--file", writeTimeline(w)).link)
	page.shows(".block .subject", "exec kubectl delete")
	page.shows(".block .subject", "file .envrc")
	page.shows(".block .note", "postern diff")
	page.until(`document.getElementById("total-blocked").textContent === "9"`)
	page.until(`[...document.querySelectorAll(".block")].every(row => row.querySelector("button").hidden !== row.textContent.includes("own.test"))`)

	kinds := func(want string) string {
		return `[...document.querySelectorAll("#events [data-part=kind]")].map(e => e.textContent).join(" ") === "` + want + `"`
	}
	page.clickUntil("[role=tab]", "Timeline", kinds("run file file exec exec exec exec file connect connect connect exec run"))
	page.shows(".event", `/tmp/<img src=x onerror=window.owned=1>\x1b[2J\u202e`)
	if page.holds(`window.owned || document.querySelector("img")`) {
		t.Error("text from the sandbox became HTML")
	}
	for _, topic := range [][2]string{{"files", "file file file"}, {"network", "connect connect connect"}, {"programs", "exec exec exec exec exec"}} {
		page.until(`(s => (s.value = "` + topic[0] + `", s.dispatchEvent(new Event("change"))))(document.getElementById("topic"))`)
		page.until(kinds(topic[1]))
	}
	page.tabTo("#search", "")
	page.do(chromedp.KeyEvent("needle"))
	page.until(kinds("exec"))
	page.wantQuietConsole()
}
