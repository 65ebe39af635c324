//go:build integration

package integration

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/gputally/gputally/internal/sim"
)

// measuring times a change from its cause to the end of the frame that shows it.
const measuring = `window.median = (list) => list.toSorted((a, b) => a - b)[list.length >> 1],
window.timed = async (change) => {
  await frame();
  await frame();
  const began = performance.now();
  change();
  await frame();
  return performance.now() - began;
},
// The peer is the same number of cells as SVG elements, which is how panel plug-ins draw them.
window.besideSVG = async (cells, change) => {
  const make = (name, attributes) => Object.entries(attributes).reduce((e, a) => (e.setAttribute(...a), e), document.createElementNS("http://www.w3.org/2000/svg", name));
  const svg = make("svg", {width: 1152, height: 640});
  for (let i = 0; i < cells; i++) svg.append(make("rect", {x: 6 * (i %% 192), y: 6 * Math.floor(i / 192), width: 5, height: 5}));
  const [ours, theirs] = [[], []];
  for (let round = 0; round < 21; round++) {
    ours.push(await timed(() => change(round)));
    document.querySelector("main").prepend(svg);
    theirs.push(await timed(() => svg.childNodes.forEach((cell, i) => cell.setAttribute("fill", "rgb(0 90 " + ((i * round) %% 256) + ")"))));
    svg.remove();
  }
  return [median(ours), median(theirs), median(ours.map((ms, i) => ms / theirs[i]))];
},
// Moves the pointer over the heat map at each frame, and gives the times between frames.
window.pointing = async (seconds) => {
  const canvas = document.querySelector("canvas[role]"), box = canvas.getBoundingClientRect(), gaps = [];
  for (let last = await new Promise(requestAnimationFrame), end = last + 1000 * seconds; last < end; last += gaps.at(-1)) {
    canvas.dispatchEvent(new PointerEvent("pointermove", {clientX: box.x + box.width * Math.random(), clientY: box.y + box.height * Math.random()}));
    gaps.push(await new Promise(requestAnimationFrame) - last);
  }
  gaps.sort((a, b) => a - b);
  return [gaps.length / seconds, gaps[Math.floor(0.99 * gaps.length)], gaps.at(-1)];
},
window.replies = (path) => {
  const all = performance.getEntriesByType("resource").filter(({name}) => name.includes(path));
  return [all.length, median(all.map((r) => r.duration)), all.at(-1).encodedBodySize / 1024, all.at(-1).decodedBodySize / 1024];
}`

func report(b *testing.B, figures string, units ...string) {
	for i, text := range strings.Split(figures, ",") {
		value, err := strconv.ParseFloat(text, 64)
		check(b, err)
		b.ReportMetric(value, units[i])
	}
}

// measurePage loads a page with a heat map afresh. meanwhile is the fleet's or the run's life, which goes on as it is pointed at.
func measurePage(b *testing.B, url, query, route, shown string, cells int, redraw string, meanwhile func()) {
	tab := openBrowser(b, url+"/?page=setup")
	began := time.Now()
	tab.do(chromedp.Navigate(url + "/?" + query))
	tab.eval("settled()")
	tab.shows(shown)
	b.ReportMetric(float64(time.Since(began).Milliseconds()), "load-ms")
	tab.eval(measuring)
	report(b, tab.eval("besideSVG(%d, %s)", cells, redraw), "redraw-ms", "svg-ms", "redraw/svg")
	tab.eval("void (window.pointed = pointing(30))")
	for range 3 {
		next := time.After(10 * time.Second)
		meanwhile()
		<-next
	}
	report(b, tab.eval("pointed"), "frames/s", "p99-frame-ms", "worst-frame-ms")
	report(b, tab.eval("replies(%q)", route), "replies", "reply-ms", "sent-KiB", "json-KiB")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkDashboardFleet has 16,384 simulated GPUs on 2,048 nodes, which report every 10 seconds.
func BenchmarkDashboardFleet(b *testing.B) {
	const nodes, perNode, perJob = 2048, 8, 4
	_, url := serve(b, "--no-agent", "--rate", "2", "--data", b.TempDir())
	var events []string
	for n := range nodes {
		if events = append(events, fmt.Sprintf(`{"kind": "node", "id": "n%d", "node": {"pools": ["pool%d"], "gpus": [{"model": "h100", "count": "8"}]}}`, n, n/512)); n%perJob == 0 {
			events = append(events, fmt.Sprintf(`{"kind": "job", "id": "%d", "job": {"account": "team%d", "nodes": "n[%[1]d-%[3]d]", "gpus": [{"count": "32"}], "start": %q}}`,
				n, n%28, n+perJob-1, stamp(time.Now().Add(-time.Hour))))
		}
	}
	if status, answer := request(b, url+"/api/v1/events", `{"events": [`+strings.Join(events, ",")+`]}`); status != 200 {
		b.Fatal(answer)
	}
	random := rand.New(rand.NewPCG(8, 8))
	sample := func() {
		var lines strings.Builder
		for i := range nodes * perNode {
			busy := 40 + random.IntN(61)
			fmt.Fprintf(&lines, `gpu_readings,node=n%d,uuid=GPU-%d,model=h100 index=%d,utilization_percent=%d,memory_used_bytes=%de9,memory_total_bytes=80e9,temperature_celsius=%d,power_watts=%d,period_seconds=60,holders="job %d"`+"\n",
				i/perNode, i, i%perNode, busy, random.IntN(80), 40+random.IntN(45), 6*busy+random.IntN(99), i/perNode/perJob*perJob)
		}
		write(b, url, lines.String())
	}
	sample()
	measurePage(b, url, "page=fleet", "/fleet?", "16,384 of 16,384 GPUs", nodes*perNode, `(round) => named(".segments a", round % 2 ? "Activity" : "Temperature").click()`, sample)
}

// BenchmarkDashboardRun has 120 steps of 4,096 simulated ranks, of which one is slow, and then 10 more every 10 seconds.
func BenchmarkDashboardRun(b *testing.B) {
	_, url := serve(b, "--no-agent", "--rate", "2", "--data", b.TempDir())
	run := sim.NewRun(8, 4096)
	run.Slow = func(rank int, _ int64) float64 { return map[bool]float64{true: 1.3, false: 1}[rank == 2717] }
	tenSteps := func() {
		var lines []byte
		for range 10 {
			for line := range run.Step {
				line.Time = 0 // now
				lines = line.Append(lines)
			}
		}
		if status, answer := request(b, url+"/api/v1/steps", string(lines)); status != 200 {
			b.Fatal(answer)
		}
	}
	for range 12 {
		tenSteps()
	}
	measurePage(b, url, "page=runs&run=simulated", "/steps/heatmap?", "A row is the worst of 32 ranks", 128*120, `() => document.querySelector(".tools button").click()`, tenSteps)
}
