package server_test

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/cli"
	"github.com/gputally/gputally/internal/model/fleet"
)

// sharedNode is a simulated node that shares its cards in one particular way, together with a pod's request of it.
// All the strings but the name are the members of JSON objects.
type sharedNode struct {
	name        string
	labels      string
	annotations string
	offers      string
	cards       int64

	limits         string
	podAnnotations string
	// share is what the pod holds, in millionths of a card. It was worked out independently of the code.
	share int64
}

var sharedNodes = []sharedNode{
	{
		name:   "whole",
		offers: `"nvidia.com/gpu": "8"`,
		cards:  8,
		limits: `"nvidia.com/gpu": "2"`,
		share:  2_000_000,
	},
	{
		name: "hami",
		annotations: `"hami.io/node-nvidia-register": ` +
			`"GPU-a,10,24576,100,NVIDIA-NVIDIA A10,0,true:GPU-b,10,24576,100,NVIDIA-NVIDIA A10,0,true:"`,
		offers: `"nvidia.com/gpu": "20"`,
		cards:  2,
		limits: `"nvidia.com/gpu": "2", "nvidia.com/gpumem": "3072", "nvidia.com/gpucores": "10"`,
		share:  250_000,
	},
	{
		name: "hami-json",
		annotations: `"hami.io/node-nvidia-register": ` +
			`"[{\"id\": \"GPU-c\", \"count\": 10, \"devmem\": 16384, \"type\": \"NVIDIA-Tesla T4\", \"health\": true}]"`,
		offers:         `"nvidia.com/gpu": "10"`,
		cards:          1,
		limits:         `"nvidia.com/gpu": "1"`,
		podAnnotations: `"hami.io/vgpu-devices-allocated": "GPU-c,NVIDIA,4096,0:;"`,
		share:          250_000,
	},
	{
		name:        "volcano",
		annotations: `"volcano.sh/node-vgpu-register": "GPU-d,10,32768,NVIDIA-Tesla V100,true,hami-core:"`,
		offers:      `"volcano.sh/vgpu-number": "10", "volcano.sh/vgpu-memory": "32768"`,
		cards:       1,
		limits:      `"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "4096", "volcano.sh/vgpu-cores": "50"`,
		share:       500_000,
	},
	{
		name:           "kai",
		offers:         `"nvidia.com/gpu": "4"`,
		cards:          4,
		podAnnotations: `"gpu-fraction": "0.3", "gpu-fraction-num-devices": "2"`,
		share:          600_000,
	},
	{
		name:           "runai",
		labels:         `"nvidia.com/gpu.memory": "40000"`,
		offers:         `"nvidia.com/gpu": "1"`,
		cards:          1,
		podAnnotations: `"gpu-memory": "8000"`,
		share:          200_000,
	},
	{
		name: "gke-mig",
		labels: `"cloud.google.com/gke-accelerator": "nvidia-tesla-a100", ` +
			`"cloud.google.com/gke-gpu-partition-size": "3g.20gb"`,
		offers: `"nvidia.com/gpu": "16"`,
		cards:  8,
		limits: `"nvidia.com/gpu": "1"`,
		share:  428_571,
	},
	{
		name: "gke-mig-shared",
		labels: `"cloud.google.com/gke-gpu-partition-size": "1g.5gb", ` +
			`"cloud.google.com/gke-max-shared-clients-per-gpu": "2"`,
		offers: `"nvidia.com/gpu": "14"`,
		cards:  1,
		limits: `"nvidia.com/gpu": "1"`,
		share:  71_428,
	},
	{
		name:   "gke-shared",
		labels: `"cloud.google.com/gke-max-shared-clients-per-gpu": "8"`,
		offers: `"nvidia.com/gpu": "16"`,
		cards:  2,
		limits: `"nvidia.com/gpu": "1"`,
		share:  125_000,
	},
	{
		name:   "mps",
		labels: `"nvidia.com/gpu.sharing-strategy": "mps", "nvidia.com/gpu.replicas": "5", "nvidia.com/gpu.count": "2"`,
		offers: `"nvidia.com/gpu.shared": "10"`,
		cards:  2,
		limits: `"nvidia.com/gpu.shared": "1"`,
		share:  200_000,
	},
	{
		name:   "mixed-mig-shared",
		labels: `"nvidia.com/gpu.count": "3", "nvidia.com/mig-2g.20gb.replicas": "2"`,
		offers: `"nvidia.com/gpu": "1", "nvidia.com/mig-2g.20gb.shared": "12"`,
		cards:  3,
		limits: `"nvidia.com/mig-2g.20gb.shared": "1"`,
		share:  142_857,
	},
	{name: "dra", cards: 1, share: 125_000}, // It is described by draSlice and draClaim.
}

const draSlice = `{"kind": "ResourceSlice", "metadata": {"name": "dra"},
	"spec": {"driver": "gpu.nvidia.com", "nodeName": "dra", "pool": {"name": "dra"},
	"devices": [{"name": "gpu-0", "allowMultipleAllocations": true, "capacity": {"memory": {"value": "80Gi"}}}]}}`

const draClaim = `{"kind": "ResourceClaim", "metadata": {"name": %q, "namespace": %q},
	"status": {"allocation": {"devices": {"results": [
	{"driver": "gpu.nvidia.com", "pool": "dra", "device": "gpu-0", "consumedCapacity": {"memory": "10Gi"}}]}}}}`

// item returns the node as an item of a Kubernetes list.
func (n *sharedNode) item(now fleet.Time) string {
	return fmt.Sprintf(`{"kind": "Node",
		"metadata": {"name": %q, "creationTimestamp": "2026-01-01T00:00:00Z", "labels": {%s}, "annotations": {%s}},
		"status": {"capacity": {%s}, "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`,
		n.name, n.labels, n.annotations, n.offers, rfc(now))
}

type simulatedPod struct {
	name, account string
	node          *sharedNode
	fleet.Span
	deleted fleet.Time
	// billable is the part of the pod's life that some list has shown.
	billable fleet.Span
}

// items returns the pod, and its claim while it has one.
func (p *simulatedPod) items(now fleet.Time) []string {
	phase := "Running"
	state := fmt.Sprintf(`"running": {"startedAt": %q}`, rfc(p.From))
	if p.To <= now {
		phase = "Succeeded"
		state = fmt.Sprintf(`"terminated": {"startedAt": %q, "finishedAt": %q}`, rfc(p.From), rfc(p.To))
	}
	var items []string
	var claims, statuses string
	if p.node.name == "dra" {
		claims = `{"name": "gpu"}`
		statuses = fmt.Sprintf(`{"name": "gpu", "resourceClaimName": %q}`, p.name)
		if p.To > now {
			items = append(items, fmt.Sprintf(draClaim, p.name, p.account))
		}
	}
	metadata := fmt.Sprintf(`{"name": %[1]q, "uid": %[1]q, "namespace": %q, "creationTimestamp": %q,
		"annotations": {%s}}`, p.name, p.account, rfc(p.From), p.node.podAnnotations)
	spec := fmt.Sprintf(`{"nodeName": %q, "resourceClaims": [%s],
		"containers": [{"name": "c", "resources": {"limits": {%s}}}]}`, p.node.name, claims, p.node.limits)
	status := fmt.Sprintf(`{"phase": %q, "startTime": %q, "resourceClaimStatuses": [%s],
		"containerStatuses": [{"state": {%s}}]}`, phase, rfc(p.From), statuses, state)
	pod := fmt.Sprintf(`{"kind": "Pod", "metadata": %s, "spec": %s, "status": %s}`, metadata, spec, status)
	return append(items, pod)
}

func runningPod(name, namespace, node, limits string) string {
	return fmt.Sprintf(`{"kind": "Pod",
		"metadata": {"name": %[1]q, "uid": %[1]q, "namespace": %q, "creationTimestamp": "2026-10-01T00:00:00Z"},
		"spec": {"nodeName": %q, "containers": [{"name": "c", "resources": {"limits": {%s}}}]},
		"status": {"phase": "Running", "startTime": "2026-10-01T00:00:00Z"}}`,
		name, namespace, node, limits)
}

func kubeList(items ...string) string {
	return `{"kind": "List", "items": [` + strings.Join(items, ",\n") + `]}`
}

// listTrial is two months of a simulated cluster that is known only by the lists taken of it.
type listTrial struct {
	*site
	random *rand.Rand
	pods   []*simulatedPod
	files  []string // every list that was taken
	rate   int64    // the price of a GPU-hour that is in force
}

var simulatedAccounts = []string{"red", "green", "blue"}

func TestSimulatedLists(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(*firstSeed+seed), func(t *testing.T) {
			t.Parallel()
			r := &listTrial{
				site:   newSite(t, at("2026-10-01 00:00"), app.Options{}),
				random: rand.New(rand.NewPCG(uint64(*firstSeed+seed), 17)),
				rate:   2,
			}
			r.run()
		})
	}
}

func (r *listTrial) run() {
	r.configurePrices()
	for i := range 60 {
		r.addPod(i)
	}
	closedCost := map[string]string{} // by month
	for _, month := range []fleet.Span{
		{From: at("2026-10-01 00:00"), To: at("2026-11-01 00:00")},
		{From: at("2026-11-01 00:00"), To: at("2026-12-01 00:00")},
	} {
		r.playUntil(month.To)
		name := month.From.In(time.UTC).Format("2006-01")
		draft := get[billing.InvoiceList](r.site, "/api/v1/invoices?month=%s", name)
		r.post(periods, fmt.Sprintf(`{"month": %q, "draft": %q}`, name, *draft.Draft))
		r.checkMonth(name, month)
		closedCost[name] = *r.total("month=" + name).Cost
	}

	// New prices do not reach the closed months.
	r.prices("prices: [{rate: 99}]")
	for _, line := range get[ledger.Statement](r.site, "/api/v1/statement?by=month&to=2026-12-01").Lines {
		month := *line.Key[ledger.Month]
		if *line.Cost != closedCost[month] {
			r.t.Errorf("%s was closed at %s, and is %s in a wider window", month, closedCost[month], *line.Cost)
		}
	}
	r.wantText("/api/v1/periods/verify", `{"ok":true`)
}

// configurePrices applies the config file's prices, as every start of a real server does.
func (r *listTrial) configurePrices() {
	must(r.t, r.Prices.Configure(r.t.Context(), []byte("prices: [{rate: 2}]")))
}

// upTo returns a random length of time in whole seconds, from one second to most.
func (r *listTrial) upTo(most fleet.Millis) fleet.Millis {
	return fleet.Millis(1+r.random.Int64N(int64(most/fleet.Second))) * fleet.Second
}

func (r *listTrial) addPod(number int) {
	p := &simulatedPod{
		name:    fmt.Sprint("p", number),
		account: simulatedAccounts[r.random.IntN(len(simulatedAccounts))],
		node:    &sharedNodes[number%len(sharedNodes)],
	}
	p.From = at("2026-10-01 00:00").Add(r.upTo(58 * fleet.Day))
	p.To = p.From.Add(r.upTo(9 * fleet.Day))
	if p.node.name == "dra" {
		p.To = p.To.Add(3 * fleet.Day) // so that some list has its claim
	}
	p.deleted = p.To.Add(r.upTo(3 * fleet.Day))
	r.pods = append(r.pods, p)
}

// playUntil takes and imports a list every few days. Most imports come with a mishap that must change no bill,
// or with a change of prices.
func (r *listTrial) playUntil(end fleet.Time) {
	var delayed []string
	for r.now() < end {
		r.setClock(r.now().Add(r.upTo(3 * fleet.Day)))
		list := r.takeList()
		switch r.random.IntN(8) {
		case 0: // The list arrives after later ones.
			delayed = append(delayed, list)
			continue
		case 1: // The list is imported twice.
			r.load(list)
		case 2:
			r.restart()
			r.configurePrices()
		case 3:
			r.rate = 1 + r.random.Int64N(9)
			r.prices(fmt.Sprintf("prices: [{rate: %d}]", r.rate))
		case 4: // A wrong list is imported and withdrawn. It lacks every real pod, and has one that never existed.
			wrong := kubeList(
				sharedNodes[0].item(r.now().Add(fleet.Second)),
				runningPod("dns", "kube-system", "whole", ""),
				runningPod("ghost", "red", "whole", `"nvidia.com/gpu": "8"`),
			)
			r.withdraw(r.load(wrong))
		case 5: // A copy of the list, with different bytes, is imported and withdrawn.
			r.withdraw(r.load(list + "\n"))
		}
		r.load(list)
	}
	for _, list := range delayed {
		r.load(list)
	}
}

func (r *listTrial) takeList() string {
	now := r.now()
	items := []string{
		draSlice,
		runningPod("dns", "kube-system", "whole", ""),
		runningPod("keeper", "kai-resource-reservation", "kai", `"nvidia.com/gpu": "1"`),
	}
	for i := range sharedNodes {
		items = append(items, sharedNodes[i].item(now))
	}
	for _, p := range r.pods {
		if p.From <= now && now < p.deleted {
			items = append(items, p.items(now)...)
			p.billable = fleet.Span{From: p.From, To: min(p.To, now)}
		}
	}
	list := kubeList(items...)
	path := filepath.Join(r.t.TempDir(), "list.json")
	must(r.t, os.WriteFile(path, []byte(list), 0o600))
	r.files = append(r.files, path)
	return list
}

// checkMonth compares the invoices, a statement from the files, and SQL with what the pods really held.
func (r *listTrial) checkMonth(name string, month fleet.Span) {
	truth := map[string]*big.Rat{} // GPU-seconds by account
	for _, account := range simulatedAccounts {
		truth[account] = new(big.Rat)
	}
	for _, p := range r.pods {
		seconds := int64(p.billable.Clip(month).Length() / fleet.Second)
		truth[p.account].Add(truth[p.account], big.NewRat(p.node.share*seconds, 1_000_000))
	}
	r.checkInvoices(name, truth)
	r.checkFiles(name, month, truth)
	r.checkSQL(month, truth)
}

func (r *listTrial) checkCharge(what string, seconds, cost, wantSeconds *big.Rat) {
	r.t.Helper()
	wantCost := new(big.Rat).Mul(wantSeconds, big.NewRat(r.rate, 3600))
	difference := new(big.Rat).Sub(cost, wantCost)
	tolerance := big.NewRat(1, 1e16) // Each line's cost is rounded to 18 decimals.
	if seconds.Cmp(wantSeconds) != 0 || difference.Abs(difference).Cmp(tolerance) > 0 {
		r.t.Errorf("%s: %s GPU-seconds for %s, want %s for %s",
			what, seconds.FloatString(6), cost.FloatString(18), wantSeconds.FloatString(6), wantCost.FloatString(18))
	}
}

func (r *listTrial) checkInvoices(name string, truth map[string]*big.Rat) {
	invoices := get[billing.InvoiceList](r.site, "/api/v1/invoices?month=%s", name).Invoices
	if len(invoices) != len(truth) {
		r.t.Errorf("%s has %d invoices, want %d", name, len(invoices), len(truth))
	}
	for _, invoice := range invoices {
		var seconds, costs []*string
		for _, line := range invoice.Lines {
			seconds = append(seconds, &line.GPUSeconds)
			costs = append(costs, line.CostPrecise)
		}
		r.checkCharge("invoice "+invoice.ID, sum(seconds...), sum(costs...), truth[*invoice.Account])
		if len(invoice.Adjustments) > 0 {
			r.t.Errorf("nothing came late, but there is %+v", invoice.Adjustments)
		}
	}
}

func (r *listTrial) checkFiles(name string, month fleet.Span, truth map[string]*big.Rat) {
	var out, warnings bytes.Buffer
	args := []string{"statement", "--month", name, "--tz", "UTC", "--rate", fmt.Sprint(r.rate), "--format", "json"}
	if status := cli.Run(r.t.Context(), append(args, r.files...), nil, &out, &warnings); status != 0 {
		r.t.Fatal(&warnings)
	}
	statement := decode[ledger.Statement](r.t, out.String())
	if len(statement.Lines) != len(truth) {
		r.t.Errorf("%s has %d lines, want %d", name, len(statement.Lines), len(truth))
	}
	for _, line := range statement.Lines {
		account := *line.Key[ledger.Account]
		what := fmt.Sprintf("%s in the files' statement of %s", account, name)
		r.checkCharge(what, sum(&line.GPUSeconds), sum(line.CostPrecise), truth[account])
	}

	var cards int64
	for _, node := range sharedNodes {
		cards += node.cards
	}
	want := fmt.Sprint(cards * int64(month.Length()/fleet.Second))
	if got := *statement.Total.Split.Capacity; got != want {
		r.t.Errorf("%s has a capacity of %s, want %s", name, got, want)
	}
}

func (r *listTrial) checkSQL(month fleet.Span, truth map[string]*big.Rat) {
	if r.Samples == nil {
		return
	}
	query := fmt.Sprintf(`
		SELECT account, sum(gpus * greatest(0, least(epoch(ended), %d) - greatest(epoch(started), %d)))::DOUBLE
		FROM holds GROUP BY 1`, month.To/1000, month.From/1000)
	answer := r.post("/api/v1/sql", jsonOf(map[string]string{"sql": query}))
	rows := decode[struct{ Rows [][]any }](r.t, answer).Rows
	if len(rows) != len(truth) {
		r.t.Errorf("SQL has %v", rows)
	}
	for _, row := range rows {
		account := row[0].(string)
		got := row[1].(float64)
		want, _ := truth[account].Float64()
		if math.Abs(got-want) > 0.01 {
			r.t.Errorf("SQL has %f GPU-seconds for %s, want %f", got, account, want)
		}
	}
}
