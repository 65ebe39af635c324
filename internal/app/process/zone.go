package process

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/text/literal"
)

// Zone returns the zone with an IANA name, or the local zone for "".
func Zone(name string) (*time.Location, error) {
	if name != "" {
		zone, err := literal.Zone(name)
		return zone, errs.Wrap(errs.Malformed, err)
	}
	return localZone()
}

// localZone looks for the IANA name of the local zone, which time.Local does not tell. Output has to say
// which zone it is in, and a server has to be told.
func localZone() (*time.Location, error) {
	setting, isSet := os.LookupEnv("TZ")
	setting = strings.TrimPrefix(setting, ":")
	if isSet && (setting == "" || setting == "UTC0") {
		return time.UTC, nil
	}
	if isSet && !filepath.IsAbs(setting) {
		if zone := loadZone(setting); zone != nil {
			return zone, nil
		}
		return nil, errs.New(errs.Malformed, "TZ=%s is not a zone name such as Europe/Paris; name the zone with --tz",
			setting)
	}

	// A file that is missing or is no link only gives an empty name.
	target, _ := filepath.EvalSymlinks(cmp.Or(setting, "/etc/localtime"))
	_, linkedName, _ := strings.Cut(target, "zoneinfo/")
	writtenName, _ := os.ReadFile("/etc/timezone")
	if zone := cmp.Or(loadZone(linkedName), loadZone(strings.TrimSpace(string(writtenName)))); zone != nil {
		return zone, nil
	}
	if abbreviation, _ := time.Now().Zone(); abbreviation == "UTC" {
		return time.UTC, nil
	}
	return time.Local, nil
}

// loadZone returns nil if there is no zone of that name.
func loadZone(name string) *time.Location {
	switch name {
	case "":
		return nil
	case "Etc/UTC":
		return time.UTC
	}
	zone, _ := time.LoadLocation(name)
	return zone
}

// ZoneName names a zone so that a server elsewhere understands it.
func ZoneName(zone *time.Location) (string, error) {
	if zone == time.Local {
		return "", errs.New(errs.Malformed, "the local zone has no name that a server would know; give one with --tz")
	}
	return zone.String(), nil
}
