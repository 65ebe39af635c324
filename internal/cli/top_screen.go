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
	"github.com/gputally/gputally/internal/text/words"
)

// screen is top on a terminal.
type screen struct {
	in, out *os.File
	order   string
	board   *activity.Board
	failure error // of the last update
	first   int   // of the rows in view
	page    int   // how many fit
	shown   string
}

const (
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	// redrawPeriod is how soon a new size of the terminal is noticed.
	redrawPeriod = 500 * time.Millisecond
)

type update struct {
	board *activity.Board
	err   error
}

func (s *screen) run(ctx context.Context, fetch boardSource, period time.Duration) (err error) {
	before, err := term.MakeRaw(int(s.in.Fd()))
	if err != nil {
		return err
	}
	fmt.Fprint(s.out, enterScreen)
	defer func() {
		fmt.Fprint(s.out, leaveScreen)
		err = errors.Join(err, term.Restore(int(s.in.Fd()), before))
	}()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	keys, updates := make(chan string), make(chan update)
	go s.readKeys(keys, stop)
	go func() {
		for range time.Tick(period) {
			board, err := fetch(ctx)
			select {
			case updates <- update{board, err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		s.draw()
		select {
		case u := <-updates:
			if s.failure = u.err; u.err == nil {
				s.board = u.board
			}
		case key := <-keys:
			s.press(key, stop)
		case <-time.After(redrawPeriod):
		case <-ctx.Done():
			return nil
		}
	}
}

var keyPress = regexp.MustCompile(`(?s)\x1b[\[O][0-9;]*[A-Z~]|.`)

// readKeys ends with the process.
func (s *screen) readKeys(keys chan<- string, gone func()) {
	defer gone()
	for buffer := make([]byte, 256); ; {
		n, err := s.in.Read(buffer)
		if err != nil {
			return
		}
		for _, key := range keyPress.FindAllString(string(buffer[:n]), -1) {
			keys <- strings.Replace(key, "\x1bO", "\x1b[", 1)
		}
	}
}

func (s *screen) press(key string, quit func()) {
	switch key {
	case "q", "\x03", "\x04":
		quit()
	case "s":
		s.order, s.first = boardOrders[(slices.Index(boardOrders, s.order)+1)%len(boardOrders)], 0
	case "j", "\x1b[B":
		s.first++
	case "k", "\x1b[A":
		s.first--
	case " ", "\x1b[6~":
		s.first += s.page
	case "b", "\x1b[5~":
		s.first -= s.page
	}
}

func (s *screen) draw() {
	width, height, err := term.GetSize(int(s.out.Fd()))
	if err != nil || width == 0 {
		width, height = 120, 24
	}
	sorted := *s.board
	sortBoard(&sorted, s.order)
	lines, heading, rows := export.Board(&sorted)
	if s.failure != nil {
		lines = append(lines, "! This is from "+sorted.Time.Local().Format(time.TimeOnly)+": "+words.Printable(s.failure.Error()))
	}
	lines = append(lines, "", heading)
	headingAt := len(lines) - 1
	s.page = max(1, height-len(lines)-1)
	s.first = max(0, min(s.first, len(rows)-s.page))
	last := min(len(rows), s.first+s.page)
	lines = append(append(lines, rows[s.first:last]...), fmt.Sprintf("%d-%d of %d, by %s.  s sort  ↑↓ scroll  q quit", min(s.first+1, last), last, len(rows), s.order))
	for i := range lines {
		if lines[i] = runewidth.Truncate(lines[i], width-1, "…"); i == headingAt {
			lines[i] = "\x1b[7m" + runewidth.FillRight(lines[i], width-1) + "\x1b[0m"
		}
	}
	if frame := "\x1b[H" + strings.Join(lines[:min(len(lines), height)], "\x1b[K\r\n") + "\x1b[J"; frame != s.shown {
		s.shown = frame
		fmt.Fprint(s.out, frame)
	}
}
