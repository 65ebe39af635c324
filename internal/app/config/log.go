package config

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"

	"github.com/gputally/gputally/internal/model/fleet"
)

// NewLogger takes "" for text, and for the level info.
func NewLogger(out io.Writer, format, level string) (*slog.Logger, error) {
	var least slog.Level
	if least.UnmarshalText([]byte(cmp.Or(level, "info"))) != nil {
		return nil, fmt.Errorf("there is no log level %.40q; use debug, info, warn or error", level)
	}
	switch options := (&slog.HandlerOptions{Level: least}); fleet.Fold(format) {
	case "", "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, fmt.Errorf("there is no log format %.40q; use text or json", format)
}
