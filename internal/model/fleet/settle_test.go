package fleet_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// The events of these tests write times as @HH:MM. They count from the start of 1 November 2026, so @30:00 is 06:00 on
// the next day.
var (
	firstDay  = fleet.At(time.Date(2026, 11, 1, 0, 0, 0, 0, time.UTC))
	shortTime = regexp.MustCompile(`@\d+:\d\d`)
)

func at(short string) fleet.Time {
	var hours, minutes fleet.Millis
	if _, err := fmt.Sscanf(short, "@%2d:%2d", &hours, &minutes); err != nil {
		panic(err)
	}
	return firstDay.Add(hours*fleet.Hour + minutes*fleet.Minute)
}

// clock is the reverse of at, without the @. It returns "" for NoTime and Forever.
func clock(t fleet.Time) string {
	if !t.Known() || t == fleet.Forever {
		return ""
	}
	since := t.Sub(firstDay)
	return fmt.Sprintf("%02d:%02d", since/fleet.Hour, since%fleet.Hour/fleet.Minute)
}

func describeSpan(span fleet.Span) string { return clock(span.From) + "-" + clock(span.To) }

// event returns the JSON of an event. head and body are the members of the event and of its body.
func event(kind, id, head, body string) string {
	if head != "" {
		head += ","
	}
	return fmt.Sprintf(`{"kind":%q,"id":%q,%s%q:{%s}}`, kind, id, head, kind, body)
}

func observed(short string) string { return `"observed":"` + short + `"` }

// job returns the event of a job with one GPU, unless body says otherwise.
func job(id, head, body string) string { return event("job", id, head, `"gpus":[{"count":"1"}],`+body) }

func parseEvents(t *testing.T, events ...string) fleet.Records {
	t.Helper()
	var records fleet.Records
	for _, text := range events {
		text = shortTime.ReplaceAllStringFunc(text, func(short string) string { return at(short).Format(time.UTC) })
		var e fleet.Event
		if err := json.Unmarshal([]byte(text), &e); err != nil {
			t.Fatal(err, text)
		}
		if err := records.Add(e, new(fleet.Interner)); err != nil {
			t.Fatal(err, text)
		}
	}
	return records
}

// describeJobs returns text such as "1 02:00-03:00, 1 04:00-05:00; 2 queued". A comma separates the attempts of a job,
// and a semicolon separates jobs. An attempt's name follows it, if it has one.
func describeJobs(f *fleet.Fleet) string {
	var jobs []string
	for attempts := range f.Jobs() {
		var described []string
		for _, a := range attempts {
			described = append(described, describeAttempt(f, a))
		}
		jobs = append(jobs, strings.Join(described, ", "))
	}
	slices.Sort(jobs)
	return strings.Join(jobs, "; ")
}

func describeAttempt(f *fleet.Fleet, a *fleet.Attempt) string {
	words := []string{a.ID, "queued"}
	if a.Start.Known() {
		words[1] = describeSpan(f.Held(a, fleet.NoTime))
	}
	if a.Name != "" {
		words = append(words, a.Name)
	}
	if len(a.Devices) == 0 {
		words = append(words, "free")
	}
	if a.Status == fleet.Estimated {
		words = append(words, "estimated")
	}
	if f.Disputed[a] {
		words = append(words, "disputed")
	}
	return strings.Join(words, " ")
}

// describeNodes returns text such as "n -05:00 8, 05:00- 4; m - 8 down", with the span and the GPUs of each version.
func describeNodes(f *fleet.Fleet) string {
	var nodes []string
	for _, history := range f.NodeHistories {
		var versions []string
		for _, version := range history {
			text := describeSpan(version.Span()) + " " + version.GPUs().String()
			if version.Unavailable > 0 {
				text += " down"
			}
			versions = append(versions, text)
		}
		nodes = append(nodes, history[0].Name+" "+strings.Join(versions, ", "))
	}
	return strings.Join(nodes, "; ")
}

type settleCase struct {
	name   string
	events []string
	want   string
}

// checkSettled settles the events of each case as they are, in reverse, and twice over. All must give the same.
func checkSettled(t *testing.T, describe func(*fleet.Fleet) string, cases []settleCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			reversed := slices.Clone(c.events)
			slices.Reverse(reversed)
			for _, events := range [][]string{c.events, reversed, slices.Concat(c.events, reversed)} {
				if got := describe(fleet.Settle(parseEvents(t, events...))); got != c.want {
					t.Errorf("\n got %s\nwant %s", got, c.want)
				}
			}
		})
	}
}

func TestBetterVersionWins(t *testing.T) {
	version := func(observedAt, body string) string { return job("1", observed(observedAt), `"submit":"@01:00",`+body) }
	checkSettled(t, describeJobs, []settleCase{
		{"final over estimated", []string{
			version("@03:00", `"start":"@02:00","end":"@03:00","name":"wins"`),
			version("@09:00", `"start":"@02:00","end":"@04:00","status":"estimated"`),
		}, "1 02:00-03:00 wins"},
		{"estimated over open", []string{
			version("@03:00", `"start":"@02:00","end":"@03:00","status":"estimated","name":"wins"`),
			version("@09:00", `"start":"@02:00"`),
		}, "1 02:00-03:00 wins estimated"},
		{"started over queued", []string{
			version("@03:00", `"start":"@02:00","name":"wins"`),
			version("@09:00", `"state":"PENDING"`),
		}, "1 02:00-03:00 wins"},
		{"later correction", []string{
			version("@09:00", `"start":"@02:00","end":"@02:30","name":"wins"`),
			version("@05:00", `"start":"@02:00","end":"@04:00"`),
		}, "1 02:00-02:30 wins"},
		{"corrected start", []string{
			version("@09:00", `"start":"@02:10","end":"@04:00","name":"wins"`),
			version("@05:00", `"start":"@02:00","end":"@04:00"`),
		}, "1 02:10-04:00 wins"},
		{"whole Slurm record over a later truncated one", []string{
			version("@05:00", `"source":"slurm","start":"@02:00","end":"@04:00"`),
			version("@09:00", `"source":"slurm","start":"@03:00","end":"@04:00"`),
		}, "1 02:00-04:00"},
		{"more GPU time among equally recent ones", []string{
			version("@09:00", `"start":"@02:00","end":"@03:00"`),
			version("@09:00", `"start":"@02:00","end":"@04:00"`),
		}, "1 02:00-04:00 disputed"},
	})
}

func TestLaterImportSettlesADispute(t *testing.T) {
	records := parseEvents(t,
		job("1", observed("@09:00"), `"start":"@02:00","end":"@04:00"`),
		job("1", observed("@09:00"), `"start":"@02:00","end":"@03:00"`),
	)
	records.Attempts[0].Import = 1
	records.Attempts[1].Import = 2
	if got := describeJobs(fleet.Settle(records)); got != "1 02:00-03:00" {
		t.Errorf("got %s, want the shorter version of the later import", got)
	}
}

func TestAttemptsAreMatchedAndGroupedIntoJobs(t *testing.T) {
	const first = `"submit":"@01:00","start":"@02:00","end":"@03:00"`
	const twoDaysLater = `"submit":"@50:00","start":"@51:00","end":"@52:00"`
	const inGroup = `,"source":"kubernetes","course":{"group":{"id":"train"}}`
	checkSettled(t, describeJobs, []settleCase{
		{"a second run within a day is the same job", []string{
			job("1", "", first),
			job("1", "", `"submit":"@03:00","start":"@04:00","end":"@05:00"`),
		}, "1 02:00-03:00, 1 04:00-05:00"},
		{"an id that comes round after a day is another job", []string{
			job("1", "", first),
			job("1", "", twoDaysLater),
		}, "1 02:00-03:00; 1 51:00-52:00"},
		{"a requeued job goes on however long it waits", []string{
			job("1", "", first+`,"state":"REQUEUED"`),
			job("1", "", twoDaysLater),
		}, "1 02:00-03:00, 1 51:00-52:00"},
		{"another user has another job", []string{
			job("1", "", first+`,"user":"ada"`),
			job("1", "", `"submit":"@03:00","start":"@04:00","end":"@05:00","user":"bob"`),
		}, "1 02:00-03:00; 1 04:00-05:00"},
		{"clusters keep equal ids apart, and a version with none matches either", []string{
			job("1", `"cluster":"a"`, first),
			job("1", "", first),
			job("1", `"cluster":"b"`, first),
		}, "1 02:00-03:00; 1 02:00-03:00"},
		{"an array task is matched to its raw id", []string{
			job("7_3", observed("@03:00"), first+`,"source":"slurm"`),
			job("10", observed("@04:00"), first+`,"source":"slurm","alias":"7_3"`),
		}, "10 02:00-03:00"},
		{"a pod has one attempt whatever its versions say", []string{
			job("uid", observed("@60:00"), first+`,"source":"kubernetes"`),
			job("uid", "", twoDaysLater+`,"source":"kube-state-metrics"`),
		}, "uid 02:00-03:00"},
		{"the pods of a group are one job", []string{
			job("a", "", twoDaysLater+inGroup),
			job("b", "", first+inGroup),
		}, "b 02:00-03:00, a 51:00-52:00"},
		{"pods that share a claim pay in turn", []string{
			job("a", "", `"shared_claim":"c","start":"@09:00","end":"@11:00"`),
			job("b", "", `"shared_claim":"c","start":"@10:00","end":"@12:00"`),
			job("c", "", `"shared_claim":"c","start":"@10:30","end":"@11:30"`),
		}, "a 09:00-11:00; b 11:00-12:00; c 10:30-11:30 free"},
	})
}

func TestDumpKeepsWhatAFollowerKnew(t *testing.T) {
	const times = `"source":"slurm","submit":"@01:00","start":"@02:00"`
	const history = `"course":{"live":true,"reasons":[{"since":"@01:00","code":"Priority"}]}`
	describe := func(f *fleet.Fleet) string {
		var described []string
		for attempts := range f.Jobs() {
			a := attempts[0]
			described = append(described, fmt.Sprint(a.Status, " ", a.Queue, " ", a.History.WaitReasons[0].Code, " ", a.Live()))
		}
		return strings.Join(described, "; ")
	}
	checkSettled(t, describe, []settleCase{{"its queue and why it waited", []string{
		job("1", "", times+`,"queue":"gpu",`+history),
		job("1", "", times+`,"end":"@03:00"`),
	}, "final gpu Priority false"}})
}

func TestPointsAreAssembledIntoAttempts(t *testing.T) {
	report := func(attempt int, point, short string) string {
		const format = `"gpus":[{"count":"1"}],"attempt":%d,"point":%q,"time":%q`
		return event("point", "1", "", fmt.Sprintf(format, attempt, point, short))
	}
	checkSettled(t, describeJobs, []settleCase{
		{"billed from T6 to T8", []string{
			report(0, "T1", "@01:00"), report(0, "T6", "@02:00"), report(0, "T7", "@02:10"), report(0, "T8", "@03:00"),
		}, "1 02:00-03:00"},
		{"the earliest report of a point counts", []string{
			report(0, "T6", "@02:00"), report(0, "T6", "@02:30"), report(0, "T8", "@03:00"),
		}, "1 02:00-03:00"},
		{"without T6, billed from T7", []string{
			report(0, "T7", "@02:10"), report(0, "T8", "@03:00"),
		}, "1 02:10-03:00 estimated"},
		{"a new attempt ends the one before", []string{
			report(0, "T6", "@02:00"), report(1, "T6", "@04:00"), report(1, "T8", "@05:00"),
		}, "1 02:00-04:00 estimated, 1 04:00-05:00"},
	})
}

// list returns the coverage of a list of pods or nodes. Lists with the same fingerprint are of one cluster.
func list(of, takenAt, fingerprint, more string) string {
	return event("coverage", "list", "", fmt.Sprintf(`"of":%q,"to":%q,"marks":[%q]%s`, of, takenAt, fingerprint, more))
}

func listedNode(name, observedAt, gpus, more string) string {
	return event("node", name, observed(observedAt), `"listed":true,"gpus":[{"count":"`+gpus+`"}]`+more)
}

func TestPodEndsWhenALaterListLacksIt(t *testing.T) {
	const body = `"source":"pod-list","namespace":"ns","nodes":"n","start":"@02:00"`
	seenAtFive := []string{job("p", observed("@05:00"), body), list("pods", "@05:00", "x", "")}
	with := func(more ...string) []string { return slices.Concat(seenAtFive, more) }
	const running, vanished = "p 02:00-05:00", "p 02:00-05:00 estimated"
	checkSettled(t, describeJobs, []settleCase{
		{"no later list", with(), running},
		{"a later list has it", with(job("p", observed("@06:00"), body), list("pods", "@06:00", "x", "")), "p 02:00-06:00"},
		{"a later list lacks it", with(list("pods", "@06:00", "x", "")), vanished},
		{"the list is of another namespace", with(list("pods", "@06:00", "x", `,"namespace":"other"`)), running},
		{"the list is of another cluster", with(list("pods", "@06:00", "y", "")), running},
		{"its node has gone", with(
			listedNode("n", "@05:00", "8", ""), list("nodes", "@05:00", "x", ""), list("nodes", "@06:00", "x", ""),
		), vanished},
	})
}

func TestNodeHistory(t *testing.T) {
	lists := []string{list("nodes", "@01:00", "x", ""), list("nodes", "@05:00", "x", ""), list("nodes", "@09:00", "x", "")}
	eightGPUs := event("node", "n", "", `"gpus":[{"count":"8"}]`)
	checkSettled(t, describeNodes, []settleCase{
		{"the latest version counts, and a later from ends it", []string{
			event("node", "n", "", `"from":"@05:00","gpus":[{"count":"4"}]`),
			event("node", "n", observed("@09:00"), `"gpus":[{"count":"7"}]`),
			event("node", "n", observed("@01:00"), `"gpus":[{"count":"8"}]`),
		}, "n -05:00 7, 05:00- 4"},
		{"a list holds only from when it was taken", []string{
			listedNode("n", "@01:00", "8", ""),
			listedNode("n", "@05:00", "4", ""),
		}, "n -05:00 8, 05:00- 4"},
		{"a node may say when it went down between two lists", []string{
			listedNode("n", "@01:00", "8", ""),
			listedNode("n", "@05:00", "8", `,"unavailable_gpus":"8","unavailable_since":"@03:00"`),
		}, "n -03:00 8, 03:00- 8 down"},
		{"lists that lack a node bound its life", slices.Concat(lists, []string{
			listedNode("early", "@01:00", "8", ""),
			listedNode("early", "@05:00", "8", ""),
			listedNode("late", "@09:00", "8", ""),
		}), "early -05:00 8; late 09:00- 8"},
		{"an outage with an end replaces the one without", []string{
			eightGPUs,
			event("outage", "n", "", `"from":"@02:00"`),
			event("outage", "n", "", `"from":"@02:00","to":"@03:00"`),
		}, "n -02:00 8, 02:00-03:00 8 down, 03:00- 8"},
		{"a node that is powered down has GPUs only while a job runs", []string{
			eightGPUs,
			event("outage", "n", "", `"from":"@02:00","to":"@06:00","powered_down":true`),
			job("1", "", `"nodes":"n","start":"@03:00","end":"@04:00"`),
		}, "n -02:00 8, 02:00-03:00 0, 03:00-04:00 8, 04:00-06:00 0, 06:00- 8"},
	})
}

func TestReportsOfOneFaultAreMerged(t *testing.T) {
	fault := func(id, body string) string { return event("fault", id, "", `"node":"n","uuid":"u",`+body) }
	describe := func(f *fleet.Fleet) string {
		var faults []string
		for _, fault := range f.Faults {
			faults = append(faults, fault.Name()+" "+describeSpan(fleet.Span{From: fault.Start, To: fault.End}))
		}
		return strings.Join(faults, "; ")
	}
	checkSettled(t, describe, []settleCase{
		{"the version with an end counts", []string{
			fault("a", `"kind":"xid","xid":48,"start":"@01:00"`),
			fault("a", `"kind":"xid","xid":48,"start":"@01:00","end":"@02:00"`),
		}, "Xid 48 01:00-02:00"},
		{"a lost GPU and Xid 79 within a minute are one", []string{
			fault("a", `"kind":"lost","start":"@01:00"`),
			fault("b", `"kind":"xid","xid":79,"start":"@01:01"`),
		}, "Xid 79 01:00-"},
		{"reports that are further apart are two", []string{
			fault("a", `"kind":"xid","xid":31,"start":"@01:00","end":"@01:00"`),
			fault("b", `"kind":"xid","xid":31,"start":"@01:02","end":"@01:02"`),
		}, "Xid 31 01:00-01:00; Xid 31 01:02-01:02"},
	})
}

func TestFeedExtendsOnlyTheJobsThatItsFollowerTracks(t *testing.T) {
	head := observed("@03:00") + `,"cluster":"a"`
	records := parseEvents(t,
		job("live", head, `"start":"@02:00","course":{"live":true}`),
		job("suspended", head, `"start":"@02:00","course":{"live":true,"paused_seconds":"3600"}`),
		job("dumped", head, `"start":"@02:00"`),
		job("elsewhere", observed("@03:00")+`,"cluster":"b"`, `"start":"@02:00","course":{"live":true}`),
		event("feed", "a", "", `"seen":"@08:00","period_seconds":"60"`),
	)
	settled := fleet.Settle(records).WithFeeds(records.Feeds, at("@09:00"))
	const want = "dumped 02:00-03:00; elsewhere 02:00-03:00; live 02:00-08:00; suspended 02:00-07:00"
	if got := describeJobs(settled); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
	if got := describeSpan(settled.Extent); got != "02:00-08:00" {
		t.Errorf("the extent is %s", got)
	}
}

func TestFeedIsStaleAfterThreePeriodsAndTenSeconds(t *testing.T) {
	seen := at("@08:00")
	for _, c := range []struct {
		silence   fleet.Millis
		feedError string
		wantStale bool
	}{
		{silence: 190 * fleet.Second, wantStale: false},
		{silence: 191 * fleet.Second, wantStale: true},
		{feedError: "forbidden", wantStale: true},
	} {
		feeds := []fleet.Feed{{Cluster: "a", Seen: seen, Period: fleet.Minute, Error: c.feedError}}
		settled := fleet.Settle(fleet.Records{}).WithFeeds(feeds, seen.Add(c.silence))
		if got := settled.FeedOf("a").Stale; got != c.wantStale {
			t.Errorf("%+v: stale is %v", c, got)
		}
	}
}

func TestCoveredLeavesOutLongGapsBetweenDumps(t *testing.T) {
	dump := func(from, to string) string {
		return event("coverage", "dump", "", fmt.Sprintf(`"of":"jobs","from":%q,"to":%q`, from, to))
	}
	describe := func(f *fleet.Fleet) string {
		var spans []string
		for _, span := range f.Covered() {
			spans = append(spans, describeSpan(span))
		}
		return strings.Join(spans, " ")
	}
	checkSettled(t, describe, []settleCase{
		{"a day apart", []string{dump("@00:00", "@10:00"), dump("@34:00", "@40:00")}, "00:00-40:00"},
		{"more than a day apart", []string{dump("@00:00", "@10:00"), dump("@34:01", "@40:00")}, "00:00-10:00 34:01-40:00"},
		{"jobs that are sent as they happen", []string{job("1", "", `"start":"@02:00","end":"@03:00"`)}, "02:00-"},
	})
}
