package cli

import (
	"io"
	"path/filepath"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/gputally/gputally/internal/text/words"
)

// progressDelay keeps the bar from flickering for small files.
const progressDelay = 300 * time.Millisecond

// progress draws a bar while its Reader is read. It ignores the bar's errors, since a terminal that is
// gone must not fail a bill.
type progress struct {
	io.Reader
	out  io.Writer
	name string
	// size is -1 if it is not known.
	size  int64
	done  int64
	begun time.Time
	bar   *progressbar.ProgressBar
}

func (p *progress) Read(buffer []byte) (int, error) {
	n, err := p.Reader.Read(buffer)
	p.done += int64(n)
	if p.bar == nil && time.Since(p.begun) > progressDelay {
		p.bar = progressbar.NewOptions64(p.size,
			progressbar.OptionSetWriter(p.out),
			progressbar.OptionSetDescription(words.Printable(filepath.Base(p.name))),
			progressbar.OptionShowBytes(p.size < 0),
			progressbar.OptionSetPredictTime(false),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionSetWidth(24),
			progressbar.OptionSetSpinnerChangeInterval(0),
			progressbar.OptionClearOnFinish(),
		)
	}
	if p.bar != nil {
		_ = p.bar.Set64(p.done)
	}
	return n, err
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
