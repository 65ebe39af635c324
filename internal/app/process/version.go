package process

import (
	"cmp"
	"runtime/debug"

	"golang.org/x/mod/module"
)

// linkedCommit is set by the linker, for builds that Go does not stamp itself, such as the Dockerfile's.
var linkedCommit string

// Version returns that of the module.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// VersionAndCommit adds the commit that the program was built from, if that is known.
func VersionAndCommit() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return Version()
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	inModuleVersion, _ := module.PseudoVersionRev(info.Main.Version) // A tagged version names no commit.
	commit := cmp.Or(settings["vcs.revision"], inModuleVersion, linkedCommit)
	if commit == "" {
		return Version()
	}
	if settings["vcs.modified"] == "true" {
		commit += ", with changes"
	}
	return Version() + " (commit " + commit + ")"
}
