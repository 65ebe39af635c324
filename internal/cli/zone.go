package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/text/literal"
)

// zoneNamed returns the local zone for "". It looks for that zone's IANA name,
// since output has to say which zone it is in and a server has to be told.
func zoneNamed(name string) (*time.Location, error) {
	if name != "" {
		return literal.Zone(name)
	}
	setting, isSet := os.LookupEnv("TZ")
	if setting = strings.TrimPrefix(setting, ":"); isSet && (setting == "" || setting == "UTC0") {
		return time.UTC, nil
	}
	candidates := []string{setting}
	if !isSet || filepath.IsAbs(setting) {
		link, _ := filepath.EvalSymlinks(cmp.Or(setting, "/etc/localtime"))
		_, linked, _ := strings.Cut(link, "zoneinfo/")
		written, _ := os.ReadFile("/etc/timezone")
		candidates = []string{linked, strings.TrimSpace(string(written))}
	}
	for _, candidate := range candidates {
		if candidate == "Etc/UTC" {
			return time.UTC, nil
		}
		if zone, err := time.LoadLocation(candidate); err == nil && candidate != "" {
			return zone, nil
		}
	}
	if isSet && !filepath.IsAbs(setting) {
		return nil, fmt.Errorf("TZ=%s is not a zone name such as Europe/Paris; name the zone with --tz", setting)
	}
	if abbreviation, _ := time.Now().Zone(); abbreviation == "UTC" {
		return time.UTC, nil
	}
	return time.Local, nil
}
