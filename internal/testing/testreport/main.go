// Command testreport runs "go test -json", and prints what plain "go test" would,
// followed by the tests that were skipped and their reasons.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(arguments []string) error {
	command := exec.Command(arguments[0], arguments[1:]...)
	command.Stderr = os.Stderr
	events, err := command.StdoutPipe()
	if err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return err
	}
	report(os.Stdout, events)
	return command.Wait()
}

type event struct{ Action, Package, Test, Output string }

// logPrefix is the file and line before a test's message.
var logPrefix = regexp.MustCompile(`^\s+\S+\.go:\d+: `)

func report(w io.Writer, events io.Reader) {
	output := map[[2]string][]string{} // of the tests that have not ended
	skipped := map[string][]string{}   // by reason
	passed := 0
	for lines := bufio.NewReader(events); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			break
		}
		var e event
		if json.Unmarshal(line, &e) != nil {
			e = event{Output: string(line)}
		}
		switch test := [2]string{e.Package, e.Test}; {
		case e.Test == "" && e.Action == "fail": // a crash or a timeout leaves its test without an end
			for unfinished, text := range output {
				if unfinished[0] == e.Package {
					fmt.Fprint(w, strings.Join(text, ""))
				}
			}
		case e.Test == "":
			if e.Output != "PASS\n" && !strings.HasPrefix(e.Output, "?") {
				fmt.Fprint(w, e.Output)
			}
		case e.Action == "output":
			output[test] = append(output[test], e.Output)
		case e.Action == "pass":
			passed++
			delete(output, test)
		case e.Action == "fail":
			fmt.Fprint(w, strings.Join(output[test], ""))
			delete(output, test)
		case e.Action == "skip":
			reason := lastMessage(output[test])
			skipped[reason] = append(skipped[reason], e.Package[strings.LastIndex(e.Package, "/")+1:]+"."+e.Test)
			delete(output, test)
		}
	}
	fmt.Fprintf(w, "\n%d tests passed.\n", passed)
	for _, reason := range slices.Sorted(maps.Keys(skipped)) {
		const shown = 8
		tests := skipped[reason]
		fmt.Fprintf(w, "%d skipped: %s\n    %s\n", len(tests), reason, strings.Join(tests[:min(len(tests), shown)], "\n    "))
		if len(tests) > shown {
			fmt.Fprintf(w, "    and %d more\n", len(tests)-shown)
		}
	}
}

func lastMessage(output []string) string {
	for _, line := range slices.Backward(output) {
		if prefix := logPrefix.FindString(line); prefix != "" {
			return strings.TrimSpace(line[len(prefix):])
		}
	}
	return "no reason given"
}
