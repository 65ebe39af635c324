package slurm

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

// Runner runs one of Slurm's commands, and returns what it prints.
type Runner func(ctx context.Context, name string, args ...string) ([]byte, error)

const commandTimeout = 2 * time.Minute

var connectionFailure = regexp.MustCompile(`(?i)connect|database|slurmdbd|timed out`)

// Run is the Runner for this machine. It has the commands print times as Unix seconds, so no zone has to be guessed.
func Run(ctx context.Context, name string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, name, args...)
	command.Env = commandEnvironment()
	command.Stderr = &stderr
	command.WaitDelay = time.Second
	out, err := command.Output()

	complaint := strings.Join(strings.Fields(stderr.String()), " ")
	// When the database is unreachable, some releases complain, print an empty list, and exit with success.
	failedSilently := len(bytes.TrimSpace(out)) == 0 &&
		strings.Contains(complaint, "error: ") &&
		connectionFailure.MatchString(complaint)
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("%s did not answer in %s", name, commandTimeout)
	case failedSilently || (err != nil && complaint != ""):
		return nil, fmt.Errorf("%s failed: %.300s", name, complaint)
	case err != nil:
		return nil, fmt.Errorf("%s failed: %w %.300s", name, err, bytes.TrimSpace(out))
	}
	return out, nil
}

// commandEnvironment leaves out the user's defaults for Slurm's commands, since one such as SQUEUE_PARTITION would hide
// jobs.
func commandEnvironment() []string {
	environment := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return hasAnyPrefix(variable, []string{"SQUEUE_", "SACCT_", "SCONTROL_"})
	})
	return append(environment, "SLURM_TIME_FORMAT=%s", "TZ=UTC", "SLURM_BITSTR_LEN=0", "LC_ALL=C")
}

func hasAnyPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// newSeparator returns a random separator. A job's name may hold any text, so no fixed one is safe.
func newSeparator() string { return "~" + rand.Text()[:10] + "~" }

// fields holds one row of a command's output, by the names of the columns.
type fields map[string]string

// splitRows reads output in which a separator ends every cell.
func splitRows(command string, text []byte, separator string, columns []string) ([]fields, error) {
	parts := bytes.Split(text, []byte(separator))
	cells := parts[:len(parts)-1]
	afterLastCell := parts[len(parts)-1]
	if len(cells)%len(columns) != 0 || len(bytes.TrimSpace(afterLastCell)) > 0 {
		return nil, fmt.Errorf("the output of %s is cut off, or is not of Slurm 20.11 or later", command)
	}
	var rows []fields
	for rowCells := range slices.Chunk(cells, len(columns)) {
		row := make(fields, len(columns))
		for i, cell := range rowCells {
			row[columns[i]] = literal.Text(cell)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// time reads a cell of Unix seconds, as Run has them printed. Any word, such as "Unknown", gives NoTime.
func (f fields) time(column string) fleet.Time {
	seconds, ok := literal.Digits([]byte(f[column]))
	if !ok || seconds == 0 || seconds >= int64(fleet.MaxTime)/1000 {
		return fleet.NoTime
	}
	return fleet.Time(seconds * 1000)
}

// duration reads a cell that is a whole number of units. Any word, such as "UNLIMITED", gives NoMillis.
func (f fields) duration(column string, unit fleet.Millis) fleet.Millis {
	if d, ok := wholeUnits([]byte(f[column]), unit); ok {
		return d
	}
	return fleet.NoMillis
}

// wholeUnits reads a duration that is a plain number of units.
func wholeUnits(cell []byte, unit fleet.Millis) (fleet.Millis, bool) {
	n, ok := literal.Digits(cell)
	if !ok || n > int64(fleet.MaxMillis/unit) {
		return 0, false
	}
	return fleet.Millis(n) * unit, true
}

// formatTime writes a time as an argument for a command. Run sets the command's zone to UTC.
func formatTime(t fleet.Time) string { return t.In(time.UTC).Format("2006-01-02T15:04:05") }

// settings holds the few settings of slurm.conf or slurmdbd.conf that matter here.
type settings map[string]string

var settingLine = regexp.MustCompile(
	`(?m)^(ClusterName|PrivateData|AccountingStorageTRES|SlurmUser|MaxQueryTimeRange) *= *(\S*)`)

// parseSettings reads the configuration that scontrol or sacctmgr shows. If a setting comes twice, the last one counts.
func parseSettings(text []byte) settings {
	found := settings{}
	for _, match := range settingLine.FindAllSubmatch(text, -1) {
		found[string(match[1])] = string(match[2])
	}
	return found
}

// hides reports whether PrivateData keeps the given kind of record from ordinary users.
func (s settings) hides(kind string) bool { return strings.Contains(s["PrivateData"], kind) }

// controllerSettings returns the settings of slurm.conf.
func controllerSettings(ctx context.Context, run Runner) (settings, error) {
	out, err := run(ctx, "scontrol", "show", "config")
	if err != nil {
		return nil, err
	}
	found := parseSettings(out)
	if found["ClusterName"] == "" {
		return nil, errors.New("`scontrol show config` names no cluster")
	}
	return found, nil
}
