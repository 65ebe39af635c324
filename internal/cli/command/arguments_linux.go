package command

import (
	"os"
	"regexp"
	"strings"
	"unsafe"
)

var passwordsInURL = []*regexp.Regexp{
	regexp.MustCompile(`://[^/:@]*:([^/]+)@`),
	regexp.MustCompile(`[?&][a-z_]*password=([^&]+)`),
}

// Arguments returns the process's own, and overwrites the passwords of URLs where ps would show them.
func Arguments() []string {
	for i, original := range os.Args {
		// The runtime's strings are the very bytes that the kernel shows, and not a copy of them.
		shown := unsafe.Slice(unsafe.StringData(original), len(original))
		os.Args[i] = strings.Clone(original)
		for _, pattern := range passwordsInURL {
			for _, match := range pattern.FindAllStringSubmatchIndex(os.Args[i], -1) {
				password := shown[match[2]:match[3]]
				copy(password, strings.Repeat("x", len(password)))
			}
		}
	}
	return os.Args[1:]
}
