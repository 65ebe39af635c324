//go:build !linux

package cli

import "context"

func stayLean(context.Context) {}
