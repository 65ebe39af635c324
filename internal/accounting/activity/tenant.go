package activity

import (
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Tenant is a holder of a GPU as answers show it: its name on the node, and the job that it belongs to if that is
// known. Its JSON is public.
type Tenant struct {
	Name    string  `json:"name" doc:"As the node knows it: NAMESPACE/POD, job ID, container ID, user NAME or unidentified."`
	Job     *string `json:"job" doc:"Null until the server has a record of it."`
	RawID   *string `json:"raw_id" doc:"The scheduler's own id: for a pod, its UID."`
	Account *string `json:"account"`
	User    *string `json:"user"`

	// cluster is the one that the job's record names, if any.
	cluster string
}

// TenantOf returns the tenant for an attempt that only the scheduler's records name, and no reading does.
func TenantOf(a *fleet.Attempt) Tenant {
	name := a.DisplayID()
	isPod := a.Namespace != ""
	if !isPod {
		name = "job " + name
	}
	return Tenant{
		Name:    name,
		Job:     new(a.JobDisplayID()),
		RawID:   &a.ID,
		Account: textOrNil(a.Account),
		User:    textOrNil(a.User),
		cluster: a.Cluster,
	}
}

// tenantOfLabel returns the tenant for a holder that a reading names. a is its attempt, or nil if that is not known.
func tenantOfLabel(label string, a *fleet.Attempt) Tenant {
	holder := device.ParseHolder(label)
	tenant := Tenant{Name: holder.String(), User: holder.User}
	switch {
	case a != nil:
		tenant.Job = new(a.JobDisplayID())
		tenant.RawID = &a.ID
		tenant.cluster = a.Cluster
		tenant.Account = textOrNil(a.Account)
		if a.User != "" {
			tenant.User = new(a.User)
		}
	case holder.Job == nil: // the account of a Slurm job cannot be guessed, since only Slurm knows it
		tenant.Account = textOrNil(defaultAccount(holder))
	}
	return tenant
}

// defaultAccount returns the account of a holder that no scheduler has a record of: its namespace, or else its user.
func defaultAccount(holder device.Holder) string {
	if holder.Namespace != nil {
		return *holder.Namespace
	}
	return valueOrZero(holder.User)
}

// schedulerName returns the id or the alias by which a scheduler's records know a holder. It is "" for a holder that no
// scheduler started, such as a user's own process.
func schedulerName(holder device.Holder) string {
	switch {
	case holder.Pod != nil:
		return holder.String()
	case holder.PodUID != nil:
		return *holder.PodUID
	}
	return valueOrZero(holder.Job)
}

// HolderName returns the name by which records know the holder with a label, and whether those are a scheduler's
// records. For "job 42 of ada" it returns "42" and true. For "user ada" it returns "user ada" and false, since the only
// records of that holder are those that HolderHistory makes.
func HolderName(label string) (name string, isScheduled bool) {
	holder := device.ParseHolder(label)
	if name := schedulerName(holder); name != "" {
		return name, true
	}
	return holder.String(), false
}
