package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
)

// readFlags say how to read files.
type readFlags struct {
	source.Flags
	zone    string
	skipBad bool
}

func (f *readFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.zone, "tz", "", "`ZONE` of times that name none, and of the output (default: the local zone)")
	flags.StringVar(&f.Cluster, "cluster", "", "`NAME` of the cluster, for files that name none")
	flags.StringVar(&f.Columns, "columns", "", "`NAMES` of the columns of a table with no header, or a file that holds the header")
	flags.StringArrayVar(&f.Map, "map", nil, "`FIELD=COLUMN`,... for columns that are not recognised: id, start, end, duration, submit, gpus, gpu_milli, model, account, user, qos, state, ...")
	flags.StringVar(&f.Origin, "origin", "", "`TIME` that times which are plain offsets count from (default: 1970-01-01T00:00:00Z)")
	flags.StringVar(&f.Dates, "dates", "", "`STYLE` of dates that could be read in two ways: dmy, mdy or serial")
	flags.StringVar(&f.Decimal, "decimal", "", "decimal `MARK`, for numbers such as 1,500: point or comma")
	flags.BoolVar(&f.skipBad, "skip-bad", false, "exit 0 even if some records cannot be read")
	complete(cmd, "dates", "dmy", "mdy", "serial")
	complete(cmd, "decimal", "point", "comma")
}

// registerSamples adds the flags of commands that read telemetry too.
func (f *readFlags) registerSamples(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Precision, "precision", "", "`UNIT` of the timestamps of samples: ns, us, ms or s (default: the format's, or told from their size)")
	cmd.Flags().StringVar(&f.Time, "time", "", "`TIME` for samples that have no timestamp (default: when the file was last changed)")
	cmd.Flags().StringVar(&f.Node, "node", "", "`NAME` of the node, for a kernel log and for readings of GPUs that name none")
	complete(cmd, "precision", "ns", "us", "ms", "s")
}

func (f *readFlags) options() (source.Options, error) {
	zone, err := zoneNamed(f.zone)
	if err != nil {
		return source.Options{}, usage(err)
	}
	if f.Columns != "" && !strings.ContainsAny(f.Columns, ",|;\t") {
		header, err := os.ReadFile(strings.TrimPrefix(f.Columns, "@"))
		if err != nil {
			return source.Options{}, usage(fmt.Errorf("columns: give names separated by commas, or a file: %w", err))
		}
		f.Columns = strings.TrimSpace(string(header))
	}
	options, err := f.Options(zone)
	options.Now = fleet.At(time.Now())
	return options, usage(err)
}

// input is an opened file.
type input struct {
	io.Reader
	name  string
	size  int64 // -1 if not known
	close func()
	// changed is when its samples were taken, if they do not say. Unlike the present
	// it is the same at each import, so they count once.
	changed time.Time
}

// open opens a file, or standard input for "-", with a progress bar if reading
// it takes a while.
func open(cmd *cobra.Command, path string) (*input, error) {
	in := &input{Reader: cmd.InOrStdin(), name: "stdin", size: -1, close: func() {}, changed: time.Now()}
	if path != "-" {
		file, err := os.Open(path)
		if pathError := new(fs.PathError); errors.As(err, &pathError) {
			return nil, fmt.Errorf("%s: %w", path, pathError.Err)
		} else if err != nil {
			return nil, err
		}
		in.Reader, in.name, in.close = file, path, func() { _ = file.Close() }
		if info, err := file.Stat(); err == nil && info.IsDir() {
			in.close()
			return nil, fmt.Errorf("%s: this is a folder; name the files in it, such as %s", path, filepath.Join(path, "*"))
		} else if err == nil && info.Mode().IsRegular() {
			in.size, in.changed = info.Size(), info.ModTime()
		}
	}
	if terminal, ok := cmd.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(terminal.Fd())) {
		bar, closeFile := &progress{Reader: in.Reader, out: terminal, name: in.name, size: in.size, begun: time.Now()}, in.close
		in.Reader, in.close = bar, func() { bar.clear(); closeFile() }
	}
	return in, nil
}

func readFile(cmd *cobra.Command, path string, options source.Options) (*source.Result, error) {
	in, err := open(cmd, path)
	if err != nil {
		return nil, err
	}
	defer in.close()
	options.Samples.DefaultTime = cmp.Or(options.Samples.DefaultTime, in.changed.Truncate(time.Millisecond).UnixNano())
	return detect.Read(in.name, in, 0, options)
}
