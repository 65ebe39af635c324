package activity

import (
	"testing"

	"github.com/gputally/gputally/internal/model/fleet"
)

func TestAHangMarksNoJobOfAnotherCluster(t *testing.T) {
	job := fleet.NewAttempt()
	job.ID = "42"
	job.Owner = &fleet.Owner{Cluster: "east"}

	for clusterOfRun, want := range map[string]bool{"east": true, "west": false, "": true, "unheard-of": true} {
		builder := boardBuilder{BoardContext: BoardContext{
			Records:  &fleet.Fleet{Clusters: []string{"east", "west"}},
			HungJobs: map[string][]string{"42": {clusterOfRun}},
		}}
		for _, holder := range []Tenant{TenantOf(&job), tenantOfLabel("job 42", &job)} {
			if got := builder.isHung(holder); got != want {
				t.Errorf("a hang of job 42 on %q marks that of east: %t, want %t", clusterOfRun, got, want)
			}
		}
	}
}
