package cli

import (
	"net/url"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
)

// asking is the flags of a command that has a server answer, as JSON or as a table.
type asking struct {
	server serverFlags
	format textOrJSON
}

func (a *asking) register(cmd *cobra.Command) {
	a.server.register(cmd)
	a.format.register(cmd)
	cmd.Flags().SortFlags = false
}

// ask sends a body if there is one, fills answer, and prints it.
func (a *asking) ask(cmd *cobra.Command, path string, query url.Values, body, answer any, table func() error) error {
	client, err := a.server.client()
	if err == nil && body != nil {
		err = client.post(cmd.Context(), path, query, body, answer)
	} else if err == nil {
		err = client.call(cmd.Context(), path, query, nil, answer)
	}
	if err != nil {
		return err
	}
	return a.print(cmd, answer, table)
}

func (a *asking) print(cmd *cobra.Command, answer any, table func() error) error {
	if a.format.json {
		return export.JSON(cmd.OutOrStdout(), answer)
	}
	return table()
}
