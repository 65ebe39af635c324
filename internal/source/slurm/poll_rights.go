package slurm

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

const becomeOperator = "Make the follower's user an operator: sacctmgr modify user NAME set adminlevel=operator"

// errJobsHidden keeps the cluster from being up to date, so that the time is read again once the jobs can be seen.
var errJobsHidden = errors.New("the database hides other users' jobs (PrivateData=jobs in slurmdbd.conf), so they cannot be billed. " + becomeOperator)

var denied = regexp.MustCompile(`(?i)permission denied|access denied`)

// checkRights finds out what the database lets this user ask. It takes the controller's settings.
func (p *poller) checkRights(ctx context.Context, controller map[string]string) error {
	// A database that does not tell its settings is judged by its answers.
	out, _ := p.run(ctx, "sacctmgr", "show", "configuration")
	database := settingsIn(out)
	p.widestQuery = fleet.Day
	if widest, isLimited := literal.SlurmDuration([]byte(database["MaxQueryTimeRange"])); isLimited {
		p.widestQuery = min(max(widest, fleet.Minute), fleet.Day)
	}

	hides := func(settings map[string]string, what string) bool {
		return strings.Contains(settings["PrivateData"], what)
	}
	p.eventsHidden = false
	isPrivate := hides(database, "jobs") || hides(database, "events") || hides(controller, "jobs")
	if !isPrivate || p.isOperator(ctx, database["SlurmUser"]) {
		return nil
	}
	if hides(database, "jobs") {
		return errJobsHidden
	}
	p.eventsHidden = hides(database, "events")
	if hides(controller, "jobs") {
		p.warnings = append(p.warnings, "PrivateData in slurm.conf hides other users' jobs from the queue, so they are billed only once they end. "+becomeOperator+".")
	}
	return nil
}

// isOperator takes Slurm's own user, which it prints as "slurm(64030)".
func (p *poller) isOperator(ctx context.Context, slurmUser string) bool {
	out, _ := p.run(ctx, "id", "-un") // with no name, the database knows no such user
	user := strings.TrimSpace(string(out))
	if user == "root" || strings.HasPrefix(slurmUser, user+"(") {
		return true
	}
	level, _ := p.run(ctx, "sacctmgr", "--noheader", "--parsable2", "show", "user", "name="+user, "format=AdminLevel")
	return user != "" && (strings.HasPrefix(string(level), "Operator") || strings.HasPrefix(string(level), "Admin"))
}

// checkVisible fails if the database has shown the jobs of one user at most, while the queue has had
// another's for longer than the database may lag.
func (j *jobs) checkVisible() error {
	for key, row := range j.queue {
		isOverdue := row["State"] == "RUNNING" && key.Submit < j.now.Add(-overlap) && !j.recorded[key]
		if isOverdue && len(j.users) <= 1 && !j.users[row["UserName"]] {
			return errJobsHidden
		}
	}
	return nil
}
