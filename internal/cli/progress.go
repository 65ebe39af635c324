package cli

import (
	"io"
	"path/filepath"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/gputally/gputally/internal/text/words"
)

// progress draws a bar once reading has taken longer than progressDelay.
type progress struct {
	io.Reader
	out        io.Writer
	name       string
	size, done int64
	begun      time.Time
	bar        *progressbar.ProgressBar
}

const progressDelay = 300 * time.Millisecond

// Read ignores the bar's errors: a terminal that is gone must not fail a bill.
func (p *progress) Read(b []byte) (int, error) {
	n, err := p.Reader.Read(b)
	p.done += int64(n)
	if p.bar == nil && time.Since(p.begun) > progressDelay {
		p.bar = progressbar.NewOptions64(p.size,
			progressbar.OptionSetWriter(p.out), progressbar.OptionSetDescription(words.Printable(filepath.Base(p.name))),
			progressbar.OptionShowBytes(p.size < 0), progressbar.OptionSetPredictTime(false), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetWidth(24),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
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
