package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/source/kernellog"
	"github.com/gputally/gputally/internal/text/words"
)

type importCommand struct {
	read     readFlags
	server   serverFlags
	format   textOrJSON
	nodes    []string
	replace  bool
	backfill backfill
}

func newImport() *cobra.Command {
	var c importCommand
	cmd := &cobra.Command{
		Use:   "import FILE...",
		Short: "Load job records, node lists, price books and telemetry into a server",
		Long: `Loads files into a server. Importing a file again, or one that overlaps it, counts
nothing twice. A file of jobs or nodes is recorded whole or not at all, and "gputally imports"
can withdraw it. A price book replaces the current one. Telemetry is stored as it is read: Influx line protocol, JSON
lines, OTLP/JSON, Prometheus or OpenMetrics text, and nvidia-smi, rocm-smi or amd-smi output.
The faults of a kernel log are kept too. With --prometheus, the history of dcgm-exporter and
of kube-state-metrics is read from there.`,
		Example: `  gputally import jobs.txt nodes.txt prices.yaml
  sacct -a -X -D -P -S now-2days -o ALL | gputally import - --server https://gpus.example.org
  gputally import --prometheus http://prometheus:9090 --month last`,
		RunE: action(c.run),
	}
	c.server.register(cmd)
	c.read.register(cmd)
	c.read.registerSamples(cmd)
	c.format.register(cmd)
	c.backfill.register(cmd)
	cmd.Flags().StringArrayVar(&c.nodes, "nodes", nil, "a `FILE` to read as a node list, where its content could mean either")
	cmd.Flags().BoolVar(&c.replace, "replace", false, "take off the bill any earlier reading of these jobs at other times, as in another zone")
	return cmd
}

func (c *importCommand) run(cmd *cobra.Command, paths []string) error {
	switch files := len(paths) + len(c.nodes); {
	case c.backfill.address != "" && files > 0:
		return usage(errors.New("give either files or --prometheus"))
	case c.backfill.address == "" && slices.ContainsFunc(backfillFlags, cmd.Flags().Changed):
		return usage(errors.New("--" + strings.Join(backfillFlags, ", --") + " go with --prometheus"))
	case c.backfill.address == "" && files == 0:
		return usage(errors.New("name the files to import, or - for standard input"))
	}
	options, err := c.read.options()
	if err != nil {
		return err
	}
	client, err := c.server.client()
	if err != nil {
		return err
	} else if c.backfill.address != "" {
		return c.backfill.run(cmd, client, &options, c.format.json)
	}
	zone, err := zoneForServer(options.Zone)
	if err != nil {
		return err
	}
	var said remarks
	var failed error
	for i, path := range slices.Concat(paths, c.nodes) {
		imported, err := c.send(cmd, client, path, zone, i >= len(paths))
		if err == nil {
			said.add(&imported.Report)
			err = c.show(cmd, imported)
		}
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "gputally:", words.Printable(err.Error()))
			failed = errReported
		}
	}
	return errors.Join(said.report(cmd.ErrOrStderr(), c.read.skipBad), failed)
}

func (c *importCommand) send(cmd *cobra.Command, client *client, path, zone string, isNodeList bool) (*server.Imported, error) {
	in, err := open(cmd, path)
	if err != nil {
		return nil, err
	}
	defer in.close()
	flags := c.read.Flags
	imported := new(server.Imported)
	return imported, client.call(cmd.Context(), "/api/v1/import", url.Values{
		"name": {in.name}, "tz": {zone}, "origin": {flags.Origin}, "cluster": {flags.Cluster}, "columns": {flags.Columns},
		"map": flags.Map, "dates": {flags.Dates}, "decimal": {flags.Decimal}, "nodes": {strconv.FormatBool(isNodeList)},
		"replace":   {strconv.FormatBool(c.replace)},
		"precision": {flags.Precision}, "node": {flags.Node}, "time": {cmp.Or(flags.Time, in.changed.UTC().Format("2006-01-02T15:04:05.000Z"))},
	}, in, imported)
}

func (c *importCommand) show(cmd *cobra.Command, imported *server.Imported) error {
	if c.format.json {
		return export.JSON(cmd.OutOrStdout(), imported)
	}
	outcome := fmt.Sprintf("%s read, %s new, %s known already", words.Count(imported.Records, "record"),
		words.Group(strconv.Itoa(imported.Added)), words.Group(strconv.Itoa(imported.Known)))
	switch {
	case imported.Kind == detect.KindPriceBook:
		outcome = strings.Join(imported.Layout, ", ") + ", now in force"
	case imported.Kind == kernellog.Kind:
		outcome = words.Count(len(imported.Faults), "report") + " of faults, " + words.Group(strconv.Itoa(imported.Added)) + " new"
	case imported.Steps > 0:
		outcome = words.Count(imported.Steps, "step") + " read; `gputally runs` has the verdict"
	case len(imported.Tables) > 0:
		outcome = words.Count(imported.Stored, "sample") + " stored in " + words.Printable(words.List(imported.Tables, 5))
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: %s, %s\n", words.Printable(imported.File), imported.Kind, outcome)
	return err
}
