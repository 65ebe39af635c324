// Command gputally accounts for every GPU-second of a cluster.
package main

import (
	"context"
	"os"

	"github.com/gputally/gputally/internal/cli"
	"github.com/gputally/gputally/internal/cli/command"
)

func main() {
	os.Exit(cli.Run(context.Background(), command.Arguments(), os.Stdin, os.Stdout, os.Stderr))
}
