//go:build integration

package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	neturl "net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	influxdb "github.com/influxdata/influxdb-client-go/v2"
	influxhttp "github.com/influxdata/influxdb-client-go/v2/api/http"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/log"
	"go.opentelemetry.io/otel/metric"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
)

// scrapeAndWriteBackConfig takes the address of a server, which Prometheus scrapes and also writes to.
const scrapeAndWriteBackConfig = `
global: {scrape_interval: 1s}
scrape_configs: [{job_name: tally, static_configs: [{targets: [%[1]s]}]}]
remote_write: [{url: http://%[1]s/api/v1/write, queue_config: {batch_send_deadline: 200ms}}]
`

// Prometheus scrapes our own metrics page, and writes all that it scraped back to us.
func TestPrometheusScrapesAndWrites(t *testing.T) {
	_, url := serve(t, "--data", t.TempDir())
	// The name of job 0 has quotes, a line break and invalid UTF-8, as in scenario I4.
	jobs := "id,name,state,start,end,gpus\n0,\"say \"\"hi\"\"\nand \xe2\x82\",RUNNING,2026-11-01,,2\n"
	for id := 1; id <= 100; id++ {
		jobs += fmt.Sprintf("%d,train,RUNNING,2026-11-01,,1\n", id)
	}
	output(t, jobs, binary, "import", "-", "--server", url)

	dir := t.TempDir()
	address := freeAddress(t)
	serverAddress := strings.TrimPrefix(url, "http://")
	config := writeFile(t, dir, "prometheus.yml", fmt.Sprintf(scrapeAndWriteBackConfig, serverAddress))
	start(t, io.Discard, "prometheus",
		"--web.listen-address", address, "--storage.tsdb.path", dir, "--config.file", config)
	queryURL := "http://" + address + "/api/v1/query?query="
	waitForAnswer(t, queryURL+"count(gputally_job_gpus)", `,"101"]`)
	waitForAnswer(t, queryURL+neturl.QueryEscape("count_over_time(up[1m]) > bool 3"), `,"1"]`)

	// Every sample of a changing series reads back as Prometheus has it.
	type rangeAnswer struct {
		Data struct {
			Result []struct{ Values [][2]json.Number }
		}
	}
	_, answer := request(t, queryURL+"go_memstats_alloc_bytes_total[1m]", "")
	var want []string
	for _, point := range fromJSON[rangeAnswer](t, answer).Data.Result[0].Values {
		seconds := number(t, point[0].String())
		value := point[1]
		want = append(want, fmt.Sprintf(`["tally",%.0f,%s]`, seconds*1000, value))
	}
	const firstSamples = "SELECT job, epoch_ms(ts), value FROM go_memstats_alloc_bytes_total ORDER BY ts LIMIT %d"
	sql := fmt.Sprintf(firstSamples, len(want))
	eventually(t, "the samples", func() bool { return strings.Count(rowsOf(t, url, sql), "tally") == len(want) })
	wantRows(t, url, sql, "["+strings.Join(want, ",")+"]")

	wantRows(t, url,
		`SELECT count(DISTINCT job_id), count(DISTINCT job_id) FILTER (name LIKE 'say "hi"' || chr(10) || '%')
		FROM gputally_job_gpus`,
		"[[101,1]]")
	_, page := request(t, "http://"+address+"/metrics", "")
	if !regexp.MustCompile(`remote_storage_samples_failed_total\S* 0\n`).MatchString(page) {
		t.Error("Prometheus counts failed samples")
	}
}

func TestInfluxClient(t *testing.T) {
	dir := t.TempDir()
	token := writeFile(t, dir, "token", "secret")
	_, url := serve(t, "--data", dir, "--token-file", token)
	at := time.Date(2026, 1, 1, 0, 0, 1, 234567000, time.UTC)
	fields := map[string]any{"f": 0.1, "i": -5, "u": uint64(1 << 63), "b": true, "s": "say \"hi\"\n\\"}

	for _, precision := range []time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond} {
		options := influxdb.DefaultOptions().SetPrecision(precision).SetUseGZip(precision == time.Second)
		client := influxdb.NewClientWithOptions(url, "secret", options)
		defer client.Close()
		up, err := client.Ping(t.Context())
		if !up {
			t.Error(err)
		}
		writer := client.WriteAPIBlocking("lab", "gpus")
		tags := map[string]string{"unit": precision.String(), "odd tag": "a,b=c d"}
		check(t, writer.WritePoint(t.Context(), influxdb.NewPoint("my gpu", tags, fields, at)))

		// The client understands our refusal of a text in a numeric field.
		err = writer.WriteRecord(t.Context(), `my\ gpu f="text"`)
		var refusal *influxhttp.Error
		isInvalid := errors.As(err, &refusal) &&
			refusal.StatusCode == http.StatusBadRequest && refusal.Code == "invalid"
		if !isInvalid || !strings.Contains(refusal.Message, `field type conflict: "f"`) {
			t.Error(err)
		}
	}

	got := cliOutput(t, "query", "--server", url, "--token-file", token, "--format", "json",
		`SELECT "odd tag", f, i, u, b, s, list(strftime(ts, '%S.%f') ORDER BY ts) FROM "my gpu" GROUP BY ALL`)
	const wantValues = `"a,b=c d",0.1,-5,9223372036854775808,true,"say \"hi\"\n\\"`
	const wantTimes = `["01.000000","01.234000","01.234567","01.234567"]`
	wantText(t, got, "[["+wantValues+","+wantTimes+"]]")
}

func TestOpenTelemetryExporters(t *testing.T) {
	_, url := serve(t, "--data", t.TempDir())
	sender := resource.NewSchemaless(
		attribute.String("service.name", "trainer"),
		attribute.String("k8s.pod.name", "train-0"),
	)
	checkOTLPMetrics(t, url, sender)
	checkOTLPLogs(t, url, sender)
}

func checkOTLPMetrics(t *testing.T, url string, sender *resource.Resource) {
	ctx := t.Context()
	exporter, err := otlpmetrichttp.New(ctx,
		otlpmetrichttp.WithEndpointURL(url+"/v1/metrics"),
		otlpmetrichttp.WithCompression(otlpmetrichttp.GzipCompression))
	check(t, err)
	provider := sdkmetric.NewMeterProvider(
		sdkmetric.WithResource(sender),
		sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	meter := provider.Meter("test")
	tokens, err := meter.Int64Counter("train.tokens")
	check(t, err)
	steps, err := meter.Float64Histogram("train.step", metric.WithExplicitBucketBoundaries(1, 2))
	check(t, err)

	for _, seconds := range []float64{0.5, 1.5, 1.75} {
		tokens.Add(ctx, 100, metric.WithAttributes(attribute.Int("rank", 5)))
		steps.Record(ctx, seconds)
		check(t, provider.ForceFlush(ctx))
	}
	wantRows(t, url,
		`SELECT "service.name", rank, list(value ORDER BY ts) FROM "train.tokens" GROUP BY ALL`,
		`[["trainer","5",[100,200,300]]]`)
	wantRows(t, url,
		`SELECT count, sum, min, max, bounds::DOUBLE[], buckets::INT[] FROM "train.step" ORDER BY count DESC LIMIT 1`,
		"[[3,3.75,0.5,1.75,[1.0,2.0],[1,2,0]]]")

	// A number cannot go into a column of text. The exporter is told so, as a partial success.
	write(t, url, `train.loss value="text"`)
	loss, err := meter.Float64Gauge("train.loss")
	check(t, err)
	loss.Record(ctx, 1)
	err = provider.Shutdown(ctx)
	wantText(t, fmt.Sprint(err), "field type conflict", "1 metric data points rejected")
}

func checkOTLPLogs(t *testing.T, url string, sender *resource.Resource) {
	ctx := t.Context()
	exporter, err := otlploghttp.New(ctx, otlploghttp.WithEndpointURL(url+"/v1/logs"))
	check(t, err)
	provider := sdklog.NewLoggerProvider(
		sdklog.WithResource(sender),
		sdklog.WithProcessor(sdklog.NewBatchProcessor(exporter)))
	for _, message := range []string{"NCCL timeout", "all is well"} {
		var record log.Record
		record.SetTimestamp(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
		record.SetBody(attribute.StringValue(message))
		provider.Logger("test").Emit(ctx, record)
	}
	check(t, provider.Shutdown(ctx))

	got := cliOutput(t, "logs", "nccl", "--server", url, "--tz", "UTC")
	if got != "2026-01-01T00:00:00.000Z train-0/trainer NCCL timeout\n" {
		t.Error(got)
	}
}
