package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/app/nodeagent"
	"github.com/gputally/gputally/internal/text/words"
)

// What a terminal takes, and what its keys send.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l" // Switch to the alternate screen, and hide the cursor.
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	clearLine   = "\x1b[K"
	clearBelow  = "\x1b[J"
	inverse     = "\x1b[7m"
	plain       = "\x1b[0m"

	keyUp       = "\x1b[A"
	keyDown     = "\x1b[B"
	keyPageUp   = "\x1b[5~"
	keyPageDown = "\x1b[6~"
	keyCtrlC    = "\x03"
	keyCtrlD    = "\x04"
)

// redrawPeriod is how soon a new size of the terminal is noticed.
const redrawPeriod = 500 * time.Millisecond

// keyPress matches an escape sequence, or else one character.
var keyPress = regexp.MustCompile(`(?s)\x1b[\[O][0-9;]*[A-Z~]|.`)

// screen is top on a terminal.
type screen struct {
	in, out *os.File
	order   string
	board   *activity.Board
	// failure is that of the last update, while the board is out of date.
	failure error
	// firstRow is the first of the rows in view, and pageRows is how many fit.
	firstRow  int
	pageRows  int
	lastFrame string
}

type boardUpdate struct {
	board *activity.Board
	err   error
}

func (s *screen) run(ctx context.Context, fetch nodeagent.BoardSource, period time.Duration) (err error) {
	original, err := term.MakeRaw(int(s.in.Fd()))
	if err != nil {
		return err
	}
	fmt.Fprint(s.out, enterScreen)
	defer func() {
		fmt.Fprint(s.out, leaveScreen)
		err = errors.Join(err, term.Restore(int(s.in.Fd()), original))
	}()

	ctx, quit := context.WithCancel(ctx)
	defer quit()
	keys := make(chan string)
	go s.readKeys(keys, quit)
	boards := make(chan boardUpdate)
	go pollBoards(ctx, fetch, period, boards)

	for {
		s.draw()
		select {
		case update := <-boards:
			s.failure = update.err
			if update.err == nil {
				s.board = update.board
			}
		case key := <-keys:
			s.press(key, quit)
		case <-time.After(redrawPeriod):
		case <-ctx.Done():
			return nil
		}
	}
}

func pollBoards(ctx context.Context, fetch nodeagent.BoardSource, period time.Duration, boards chan<- boardUpdate) {
	for range time.Tick(period) {
		board, err := fetch(ctx)
		select {
		case boards <- boardUpdate{board, err}:
		case <-ctx.Done():
			return
		}
	}
}

// readKeys cannot be interrupted, so it ends only with the terminal or the process.
func (s *screen) readKeys(keys chan<- string, onEnd func()) {
	defer onEnd()
	buffer := make([]byte, 256)
	for {
		n, err := s.in.Read(buffer)
		if err != nil {
			return
		}
		for _, key := range keyPress.FindAllString(string(buffer[:n]), -1) {
			// Some terminals send the arrows as ESC O A, and not ESC [ A.
			keys <- strings.Replace(key, "\x1bO", "\x1b[", 1)
		}
	}
}

func (s *screen) press(key string, quit func()) {
	switch key {
	case "q", keyCtrlC, keyCtrlD:
		quit()
	case "s":
		next := (slices.Index(boardOrders, s.order) + 1) % len(boardOrders)
		s.order = boardOrders[next]
		s.firstRow = 0
	case "j", keyDown:
		s.firstRow++
	case "k", keyUp:
		s.firstRow--
	case " ", keyPageDown:
		s.firstRow += s.pageRows
	case "b", keyPageUp:
		s.firstRow -= s.pageRows
	}
}

func (s *screen) size() (width, height int) {
	width, height, err := term.GetSize(int(s.out.Fd()))
	if err != nil || width == 0 {
		return 120, 24
	}
	return width, height
}

func (s *screen) draw() {
	width, height := s.size()
	sorted := *s.board
	sortBoard(&sorted, s.order)
	lines, heading, rows := export.Board(&sorted)
	if s.failure != nil {
		shownTime := sorted.Time.Local().Format(time.TimeOnly)
		lines = append(lines, "! This is from "+shownTime+": "+words.Printable(s.failure.Error()))
	}
	lines = append(lines, "", heading)
	headingLine := len(lines) - 1

	// One line is left for the footer.
	s.pageRows = max(1, height-len(lines)-1)
	s.firstRow = max(0, min(s.firstRow, len(rows)-s.pageRows))
	end := min(len(rows), s.firstRow+s.pageRows)
	lines = append(lines, rows[s.firstRow:end]...)
	lines = append(lines,
		fmt.Sprintf("%d-%d of %d, by %s.  s sort  ↑↓ scroll  q quit", min(s.firstRow+1, end), end, len(rows), s.order))

	for i, line := range lines {
		lines[i] = runewidth.Truncate(line, width-1, "…")
	}
	lines[headingLine] = inverse + runewidth.FillRight(lines[headingLine], width-1) + plain
	frame := cursorHome + strings.Join(lines[:min(len(lines), height)], clearLine+"\r\n") + clearBelow
	if frame != s.lastFrame {
		s.lastFrame = frame
		fmt.Fprint(s.out, frame)
	}
}
