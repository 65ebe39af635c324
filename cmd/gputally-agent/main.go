// Command gputally-agent is `gputally agent` alone. It leaves out the sample store, the dashboard and the
// readers of files, so it takes little memory on a GPU node.
package main

import (
	"context"
	"os"

	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/cli/agentcmd"
	"github.com/gputally/gputally/internal/cli/command"
)

func main() {
	root := agentcmd.New()
	root.Use = "gputally-agent"
	root.Version = process.VersionAndCommit()
	streams := command.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	os.Exit(command.Execute(context.Background(), root, command.Arguments(), streams))
}
