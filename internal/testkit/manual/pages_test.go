package manual

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/cli"
)

func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		paths, _ := filepath.Glob(root + pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must(t, err)
			texts[path] = string(text)
		}
	}
	return texts
}

var (
	fenced  = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	command = regexp.MustCompile(`(?m)(?:^|^\s+|\$ |\| |srun |sudo |-u gputally |go run \./cmd/)gputally (.*)`)
	word    = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)
)

// The guides' commands are also run, by the integration tests.
func TestEveryCommandThatIsShownParses(t *testing.T) {
	scripts, count := map[string]string{}, 0
	eachCommand(cli.Command(), func(cmd *cobra.Command) { scripts[cmd.CommandPath()] = cmd.Example })
	for path, text := range pages(t) {
		for _, block := range fenced.FindAllStringSubmatch(text, -1) {
			if block[1] == "sh" || block[1] == "console" {
				scripts[path] += block[2]
			}
		}
	}
	for where, script := range scripts {
		for _, line := range command.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
			args := word.FindAllString(line[1], -1)
			if end := slices.IndexFunc(args, func(arg string) bool { return strings.ContainsAny(arg[:1], "|<>&#") }); end >= 0 {
				args = args[:end]
			}
			cmd, rest, err := cli.Command().Find(args)
			if count++; err == nil {
				err = cmd.ParseFlags(rest)
			}
			if err == nil {
				err = errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateFlagGroups())
			}
			if err != nil || !cmd.Runnable() {
				t.Errorf("%s: gputally %s: %v", where, line[1], err)
			}
		}
	}
	if count < 100 {
		t.Error("only", count, "were found")
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	all, punctuation := pages(t), regexp.MustCompile(`[^\w -]`)
	for path, text := range all {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path)))
			anchors := []string{""}
			for _, title := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(fenced.ReplaceAllString(all[target], ""), -1) {
				anchors = append(anchors, "#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			if _, err := os.Stat(target); err != nil || !slices.Contains(anchors, link[2]) {
				t.Errorf("%s: %s", path, link[0])
			}
		}
	}
}
