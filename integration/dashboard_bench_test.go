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

// measuringTools defines the functions with which the benchmarks measure a page. It is a format, so %% is a remainder.
const measuringTools = `
const median = (list) => list.toSorted((a, b) => a - b)[Math.floor(list.length / 2)];

// timed returns the milliseconds from a change to the end of the frame that shows it.
const timed = async (change) => {
  await frame();
  await frame();
  const began = performance.now();
  change();
  await frame();
  return performance.now() - began;
};

const svgElement = (name, attributes) => {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
};

// besideSVG times redraws of the heat map in turns with a peer, and returns both medians and the median ratio.
// The peer is the same number of cells as SVG elements, which is how panel plug-ins draw them.
window.besideSVG = async (cells, redraw) => {
  const columns = 192;
  const svg = svgElement("svg", {width: 1152, height: 640});
  for (let i = 0; i < cells; i++) {
    svg.append(svgElement("rect", {x: 6 * (i %% columns), y: 6 * Math.floor(i / columns), width: 5, height: 5}));
  }
  const recolourSVG = (round) =>
    svg.childNodes.forEach((cell, i) => cell.setAttribute("fill", "rgb(0 90 " + ((i * round) %% 256) + ")"));

  const ours = [];
  const theirs = [];
  for (let round = 0; round < 21; round++) {
    ours.push(await timed(() => redraw(round)));
    document.querySelector("main").prepend(svg);
    theirs.push(await timed(() => recolourSVG(round)));
    svg.remove();
  }
  const ratios = ours.map((ms, round) => ms / theirs[round]);
  return [median(ours), median(theirs), median(ratios)];
};

// pointing moves the pointer over the heat map at each frame. It returns the frames per second, and the 99th
// percentile and the longest of the times between frames.
window.pointing = async (seconds) => {
  const canvas = document.querySelector("canvas[role]");
  const box = canvas.getBoundingClientRect();
  const gaps = [];
  let lastFrame = await new Promise(requestAnimationFrame);
  const end = lastFrame + 1000 * seconds;
  while (lastFrame < end) {
    const clientX = box.x + box.width * Math.random();
    const clientY = box.y + box.height * Math.random();
    canvas.dispatchEvent(new PointerEvent("pointermove", {clientX, clientY}));
    const thisFrame = await new Promise(requestAnimationFrame);
    gaps.push(thisFrame - lastFrame);
    lastFrame = thisFrame;
  }
  gaps.sort((a, b) => a - b);
  return [gaps.length / seconds, gaps[Math.floor(0.99 * gaps.length)], gaps.at(-1)];
};

// replies returns how many replies a route has given, their median time, and the KiB of the last as sent and as JSON.
window.replies = (route) => {
  const all = performance.getEntriesByType("resource").filter(({name}) => name.includes(route));
  const durations = all.map((reply) => reply.duration);
  const last = all.at(-1);
  return [all.length, median(durations), last.encodedBodySize / 1024, last.decodedBodySize / 1024];
};`

// reportFigures reports each of some comma-separated figures in its own unit.
func reportFigures(b *testing.B, figures string, units ...string) {
	for i, text := range strings.Split(figures, ",") {
		value, err := strconv.ParseFloat(text, 64)
		check(b, err)
		b.ReportMetric(value, units[i])
	}
}

// heatMapPage is a page to measure.
type heatMapPage struct {
	query string
	// route is part of the URL from which the page gets the heat map's data.
	route string
	// loadedText is on the page once it has loaded.
	loadedText string
	cells      int
	// redraw is a JavaScript function that takes the number of a round and makes the page draw all its cells again.
	redraw string
	// sendUpdate gives the server the next ten seconds of data.
	sendUpdate func()
}

// measure loads the page afresh, redraws it, and then points at it while new data arrives.
func (p heatMapPage) measure(b *testing.B, url string) {
	const (
		updates      = 3
		updatePeriod = 10 * time.Second
	)
	tab := openBrowser(b, url+"/?page=setup")
	began := time.Now()
	tab.do(chromedp.Navigate(url + "/?" + p.query))
	tab.settle()
	tab.shows(p.loadedText)
	b.ReportMetric(float64(time.Since(began).Milliseconds()), "load-ms")

	tab.script(measuringTools)
	reportFigures(b, tab.eval("besideSVG(%d, %s)", p.cells, p.redraw), "redraw-ms", "svg-ms", "redraw/svg")

	// The pointer moves in the background, while the data arrives at the pace of a real fleet or run.
	tab.script("window.pointed = pointing(%.0f);", updates*updatePeriod.Seconds())
	for range updates {
		nextUpdate := time.After(updatePeriod)
		p.sendUpdate()
		<-nextUpdate
	}
	reportFigures(b, tab.eval("pointed"), "frames/s", "p99-frame-ms", "worst-frame-ms")
	reportFigures(b, tab.eval("replies(%q)", p.route), "replies", "reply-ms", "sent-KiB", "json-KiB")
	b.ReportMetric(0, "ns/op") // Zero hides this figure, which means nothing here.
}

// BenchmarkDashboardFleet has 16,384 simulated GPUs on 2,048 nodes, which report every 10 seconds.
func BenchmarkDashboardFleet(b *testing.B) {
	const (
		nodes        = 2048
		gpusPerNode  = 8
		nodesPerJob  = 4
		nodesPerPool = 512
		teams        = 28

		nodeEvent = `{"kind": "node", "id": "n%d", "node": {
			"pools": ["pool%d"], "gpus": [{"model": "h100", "count": "8"}]}}`
		jobEvent = `{"kind": "job", "id": "%d", "job": {
			"account": "team%d", "nodes": "n[%d-%d]", "gpus": [{"count": "32"}], "start": %q}}`
		reading = "gpu_readings,node=n%d,uuid=GPU-%d,model=h100 " +
			"index=%d,utilization_percent=%d,memory_used_bytes=%de9,memory_total_bytes=80e9," +
			`temperature_celsius=%d,power_watts=%d,period_seconds=60,holders="job %d"` + "\n"
	)
	_, url := serve(b, "--no-agent", "--rate", "2", "--data", b.TempDir())

	// A job's id is the number of its first node.
	hourAgo := stamp(time.Now().Add(-time.Hour))
	var events []string
	for node := range nodes {
		events = append(events, fmt.Sprintf(nodeEvent, node, node/nodesPerPool))
		if node%nodesPerJob == 0 {
			lastNode := node + nodesPerJob - 1
			events = append(events, fmt.Sprintf(jobEvent, node, node%teams, node, lastNode, hourAgo))
		}
	}
	postEventList(b, url, events...)

	random := rand.New(rand.NewPCG(8, 8))
	sendReadings := func() {
		var lines strings.Builder
		for gpu := range nodes * gpusPerNode {
			node := gpu / gpusPerNode
			job := node - node%nodesPerJob
			busyPercent := 40 + random.IntN(61)
			memoryGB := random.IntN(80)
			celsius := 40 + random.IntN(45)
			watts := 6*busyPercent + random.IntN(99)
			fmt.Fprintf(&lines, reading, node, gpu, gpu%gpusPerNode, busyPercent, memoryGB, celsius, watts, job)
		}
		write(b, url, lines.String())
	}
	sendReadings()

	heatMapPage{
		query:      "page=fleet",
		route:      "/fleet?",
		loadedText: "16,384 of 16,384 GPUs",
		cells:      nodes * gpusPerNode,
		redraw:     `(round) => named(".segments a", round % 2 ? "Activity" : "Temperature").click()`,
		sendUpdate: sendReadings,
	}.measure(b, url)
}

// BenchmarkDashboardRun has 120 steps of 4,096 simulated ranks, of which one is slow. Ten more steps arrive every
// 10 seconds.
func BenchmarkDashboardRun(b *testing.B) {
	const (
		ranks          = 4096
		ranksPerRow    = 32
		slowRank       = 2717
		initialSteps   = 120
		stepsPerUpdate = 10
	)
	_, url := serve(b, "--no-agent", "--rate", "2", "--data", b.TempDir())
	run := sim.NewRun(8, ranks)
	run.Slow = func(rank int, _ int64) float64 {
		if rank == slowRank {
			return 1.3
		}
		return 1
	}
	sendSteps := func() {
		var lines []byte
		for range stepsPerUpdate {
			for line := range run.Step {
				line.Time = 0 // The server then uses the time of arrival.
				lines = line.Append(lines)
			}
		}
		postWantingOK(b, url+"/api/v1/steps", string(lines))
	}
	for range initialSteps / stepsPerUpdate {
		sendSteps()
	}

	heatMapPage{
		query:      "page=runs&run=simulated",
		route:      "/steps/heatmap?",
		loadedText: "A row is the worst of 32 ranks",
		cells:      ranks / ranksPerRow * initialSteps,
		redraw:     `() => document.querySelector(".tools button").click()`,
		sendUpdate: sendSteps,
	}.measure(b, url)
}
