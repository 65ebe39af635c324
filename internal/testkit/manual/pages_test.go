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

// pages returns the text of each page of the manual, by path.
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
	// fenced matches a code block, and captures its language and its text.
	fenced = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	// command matches a use of gputally in a script, and captures the rest of the line.
	command = regexp.MustCompile(`(?m)(?:^|^\s+|\$ |\| |srun |sudo |-u gputally |go run \./cmd/)gputally (.*)`)
	// word matches one argument of a shell command, which may have quoted parts.
	word = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)
	// localLink matches a link within the repository, and captures its path and its anchor.
	localLink   = regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`)
	title       = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// shownScripts returns the examples in the commands' help and the manual's shell blocks, by where they are shown.
func shownScripts(t *testing.T) map[string]string {
	scripts := map[string]string{}
	eachCommand(cli.Command(), func(cmd *cobra.Command) { scripts[cmd.CommandPath()] = cmd.Example })
	for path, text := range pages(t) {
		for _, block := range fenced.FindAllStringSubmatch(text, -1) {
			if language := block[1]; language == "sh" || language == "console" {
				scripts[path] += block[2]
			}
		}
	}
	return scripts
}

// checkArguments parses the arguments of a command without running it. It stops at a pipe, redirection or comment.
func checkArguments(line string) error {
	args := word.FindAllString(line, -1)
	end := slices.IndexFunc(args, func(arg string) bool { return strings.ContainsAny(arg[:1], "|<>&#") })
	if end >= 0 {
		args = args[:end]
	}
	cmd, rest, err := cli.Command().Find(args)
	if err != nil {
		return err
	}
	if !cmd.Runnable() {
		return errors.New("it is not a command that can be run")
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	return errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateFlagGroups())
}

// The integration tests go further for the guides, and run their commands.
func TestEveryCommandThatIsShownParses(t *testing.T) {
	count := 0
	for where, script := range shownScripts(t) {
		unwrapped := strings.ReplaceAll(script, "\\\n", " ")
		for _, match := range command.FindAllStringSubmatch(unwrapped, -1) {
			count++
			if err := checkArguments(match[1]); err != nil {
				t.Errorf("%s: gputally %s: %v", where, match[1], err)
			}
		}
	}
	if count < 100 {
		t.Errorf("only %d commands were found", count)
	}
}

// anchorsOf returns the anchors that GitHub gives to a page's headings: "## A job's life" has "#a-jobs-life".
func anchorsOf(page string) []string {
	var anchors []string
	prose := fenced.ReplaceAllString(page, "")
	for _, match := range title.FindAllStringSubmatch(prose, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, "#"+strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestLinksLeadSomewhere(t *testing.T) {
	all := pages(t)
	for path, text := range all {
		for _, link := range localLink.FindAllStringSubmatch(text, -1) {
			file := cmp.Or(link[1], filepath.Base(path)) // A link with no path is to its own page.
			anchor := link[2]
			target := filepath.Join(filepath.Dir(path), file)
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %s: %v", path, link[0], err)
				continue
			}
			if anchor != "" && !slices.Contains(anchorsOf(all[target]), anchor) {
				t.Errorf("%s: %s: there is no such heading", path, link[0])
			}
		}
	}
}
