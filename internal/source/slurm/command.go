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

const commandTime = 2 * time.Minute

// Run is the Runner of this machine. Times come as Unix seconds, so no zone is guessed.
func Run(ctx context.Context, name string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTime)
	defer cancel()
	command := exec.CommandContext(ctx, name, args...)
	// A user's defaults, such as SQUEUE_PARTITION, would hide jobs.
	command.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "SQUEUE_") || strings.HasPrefix(pair, "SACCT_") || strings.HasPrefix(pair, "SCONTROL_")
	}), "SLURM_TIME_FORMAT=%s", "TZ=UTC", "SLURM_BITSTR_LEN=0", "LC_ALL=C")
	var stderr bytes.Buffer
	command.Stderr, command.WaitDelay = &stderr, time.Second
	out, err := command.Output()
	said := strings.Join(strings.Fields(stderr.String()), " ")
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("%s did not answer in %s", name, commandTime)
	// Some releases print an empty list, and succeed, when the database is away.
	case err != nil && said != "" || strings.Contains(said, "error: ") && len(bytes.TrimSpace(out)) == 0 && unreachable.MatchString(said):
		return nil, fmt.Errorf("%s failed: %.300s", name, said)
	case err != nil:
		return nil, fmt.Errorf("%s failed: %w %.300s", name, err, bytes.TrimSpace(out))
	}
	return out, nil
}

var unreachable = regexp.MustCompile(`(?i)connect|database|slurmdbd|timed out`)

// newSeparator returns one that no job's name has, since a name may hold any text.
func newSeparator() string { return "~" + rand.Text()[:10] + "~" }

// splitRows reads output in which a separator ends every field.
func splitRows(command string, text []byte, separator string, columns []string) (rows []map[string]string, _ error) {
	cells := bytes.Split(text, []byte(separator))
	if last := len(cells) - 1; last%len(columns) != 0 || len(bytes.TrimSpace(cells[last])) > 0 {
		return nil, fmt.Errorf("the output of %s is cut off, or is not of Slurm 20.11 or later", command)
	}
	for row := range slices.Chunk(cells[:len(cells)-1], len(columns)) {
		fields := make(map[string]string, len(columns))
		for i, cell := range row {
			fields[columns[i]] = literal.Text(cell)
		}
		rows = append(rows, fields)
	}
	return rows, nil
}

// unixTime reads a time as Run has them printed; any word is NoTime.
func unixTime(text string) fleet.Time {
	if seconds, ok := literal.Digits([]byte(text)); ok && seconds > 0 && seconds < int64(fleet.MaxTime)/1000 {
		return fleet.Time(seconds * 1000)
	}
	return fleet.NoTime
}

func spellTime(t fleet.Time) string { return t.In(time.UTC).Format("2006-01-02T15:04:05") }

var setting = regexp.MustCompile(`(?m)^(ClusterName|PrivateData|AccountingStorageTRES|SlurmUser|MaxQueryTimeRange) *= *(\S*)`)

// settingsIn returns the few settings that matter here. Of one that is printed twice, the last counts.
func settingsIn(text []byte) map[string]string {
	found := map[string]string{}
	for _, match := range setting.FindAllSubmatch(text, -1) {
		found[string(match[1])] = string(match[2])
	}
	return found
}

// settings returns those of slurm.conf.
func settings(ctx context.Context, run Runner) (map[string]string, error) {
	out, err := run(ctx, "scontrol", "show", "config")
	found := settingsIn(out)
	if err == nil && found["ClusterName"] == "" {
		err = errors.New("`scontrol show config` names no cluster")
	}
	return found, err
}
