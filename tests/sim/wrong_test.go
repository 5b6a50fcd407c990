package sim_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A wrongRule is a plausible rule that is unsound, as statements to put at the top of a function.
type wrongRule struct {
	name, file, function, statements string
}

// wrongRules are those that the first release had.
var wrongRules = []wrongRule{
	{"another boot id proves a reboot", "ipam/roster.go", "kernelGone", `return node.Boot != "" && node.Boot != v.Node.Boot`},
	{
		"another network namespace means that the node was recreated", "ipam/verdict.go", "onAnotherNodes",
		`if c := j.view.Caller; c != nil && c.Adding && !j.pathMayLeadToIt(l) { return dead("recreated") }`,
	},
	{
		"an adopted address that leaves its interface is dead", "ipam/verdict.go", "onOwnNodes",
		`if l.Origin == Adopted && j.located(l) && j.pool.LiveCheck != CheckOff { return dead("no longer live") }`,
	},
	{
		"with liveCheck off, a record older than the boot is dead", "ipam/verdict.go", "onRecordAlone",
		`if j.pool.LiveCheck == CheckOff && l.Since.Before(j.view.BootTime) { return dead("old") }`,
	},
	{
		"a record older than the boot is dead, whoever else has the folder", "ipam/verdict.go", "onRecordAlone",
		`if j.pool.LiveCheck != CheckOff && j.view.Blind == "" && j.seesLink && !j.hiding.couldHide(l) && l.Since.Before(j.view.BootTime) { return dead("old") }`,
	},
	{
		"a record of this boot is never taken back", "ipam/verdict.go", "onRecordAlone",
		`if !l.Since.Before(j.view.BootTime) { return unknown("of this boot") }`,
	},
	{
		"a sandbox with any stamp or address hides nothing", "ipam/hiding.go", "hidingPlacesIn",
		`if len(s.Stamps) > 0 || len(s.Addrs) > 0 { return nil }`,
	},
	{"a link to any bridge may hide an address", "ipam/hiding.go", "servesOthers", `return false`},
	{"an ADD with a namespace is a sandbox's", "ipam/kind.go", "OfSandbox", `if s.DeadEnd == "" && !s.Marked { return true }`},
	{
		"only 64 hex digits are a runtime's ID", "ipam/kind.go", "generated",
		`return isHex(id, 64)`,
	},
	{"a pass stamps nothing", "ipam/observe.go", "wantStamp", `return`},
	{"what a stamp once claimed stays leased", "ipam/collect.go", "dropClaims", `return`},
	{
		"an ADD need not read the stamp of a sandbox that shows an address", "ipam/confirm.go", "Confirm",
		`for i, s := range scan.Sandboxes { if len(s.Addrs) > 0 && !scan.Caller.in(s.NSID) { scan.Sandboxes[i].Stamps = nil } }`,
	},
	{
		"an ADD replaces the entry of another container on its interface", "tests/sim/add_test.go", "prepare",
		`if c.watched() { c.sandbox.stamp = slices.DeleteFunc(c.sandbox.stamp, func(e ipam.Stamp) bool { return e.Owner != c.owner && e.Owner.IfName == c.owner.IfName }) }`,
	},
}

// TestWrongRulesAreCaught builds the simulator with all the wrong rules behind
// a switch, and runs it with each in turn, until one of the soak's histories fails.
func TestWrongRulesAreCaught(t *testing.T) {
	simulator := buildWithWrongRules(t)
	for i, rule := range wrongRules {
		t.Run(rule.name, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(simulator, "-test.run=^TestSimulator$", "-rapid.shrinktime=0")
			cmd.Env = []string{fmt.Sprint("WRONG_RULE=", i), "HOST_LEDGER_LONG=1"}
			out, _ := cmd.CombinedOutput()
			caught := regexp.MustCompile(`failed after \d+ tests: .*`).Find(out)
			if caught == nil {
				t.Fatalf("the simulator did not catch it:\n%s", out)
			}
			t.Log(story([]string{string(caught)}))
		})
	}
}

func buildWithWrongRules(t *testing.T) (simulator string) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, replaced := t.TempDir(), map[string]string{}
	for i, rule := range wrongRules {
		original, err := filepath.Abs(filepath.Join("../..", rule.file))
		must(err)
		from, changed := replaced[original]
		if !changed {
			from = original
		}
		source, err := os.ReadFile(from)
		must(err)
		text := string(source)
		if !changed {
			text = strings.Replace(text, "\nimport ", "\nimport wrongOS \"os\"\nimport ", 1)
		}
		opening := regexp.MustCompile(`(?m)^func (\(.*?\) )?` + rule.function + `\(.*{$`).FindString(text)
		if opening == "" {
			t.Fatalf("%s has no function %s", rule.file, rule.function)
		}
		text = strings.Replace(text, opening, fmt.Sprintf("%s\nif wrongOS.Getenv(\"WRONG_RULE\") == \"%d\" { %s }", opening, i, rule.statements), 1)
		replaced[original] = filepath.Join(dir, filepath.Base(original))
		must(os.WriteFile(replaced[original], []byte(text), 0o644))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replaced})
	must(err)
	must(os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o644))
	simulator = filepath.Join(dir, "simulator")
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", filepath.Join(dir, "overlay.json"), "-o", simulator).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return simulator
}
