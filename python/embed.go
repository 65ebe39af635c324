// Package python carries the PyTorch hook into the gputally binary. It is not an API.
package python

import "embed"

// Files has the package gputally, and the sitecustomize that loads it.
//
//go:embed gputally/*.py inject/sitecustomize.py
var Files embed.FS
