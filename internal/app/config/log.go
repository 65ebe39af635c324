package config

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"

	"github.com/gputally/gputally/internal/model/fleet"
)

// NewLogger returns a logger that writes to out. An empty format means text, and an empty level info.
func NewLogger(out io.Writer, format, level string) (*slog.Logger, error) {
	var lowest slog.Level
	if err := lowest.UnmarshalText([]byte(cmp.Or(level, "info"))); err != nil {
		return nil, fmt.Errorf("there is no log level %.40q; use debug, info, warn or error", level)
	}
	options := &slog.HandlerOptions{Level: lowest}
	switch fleet.Fold(format) {
	case "", "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	default:
		return nil, fmt.Errorf("there is no log format %.40q; use text or json", format)
	}
}
