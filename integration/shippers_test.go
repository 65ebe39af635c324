//go:build integration

package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

// Prometheus scrapes our own page, with scenario I4's job on it, and writes back
// all that it scraped.
func TestPrometheusScrapesAndWrites(t *testing.T) {
	_, url := serve(t, "--data", t.TempDir())
	jobs := "id,name,state,start,end,gpus\n0,\"say \"\"hi\"\"\nand \xe2\x82\",RUNNING,2026-11-01,,2\n"
	for id := range 100 {
		jobs += fmt.Sprintf("%d,train,RUNNING,2026-11-01,,1\n", id+1)
	}
	output(t, jobs, binary, "import", "-", "--server", url)
	dir, address := t.TempDir(), "127.0.0.1:"+freePort(t)
	start(t, io.Discard, "prometheus", "--web.listen-address", address, "--storage.tsdb.path", dir, "--config.file", writeFile(t, dir, "prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 1s}
scrape_configs: [{job_name: tally, static_configs: [{targets: [%s]}]}]
remote_write: [{url: %s/api/v1/write, queue_config: {batch_send_deadline: 200ms}}]
`, strings.TrimPrefix(url, "http://"), url)))
	prometheus := "http://" + address + "/api/v1/query?query="
	waitForAnswer(t, prometheus+"count(gputally_job_gpus)", `,"101"]`)
	waitForAnswer(t, prometheus+neturl.QueryEscape("count_over_time(up[1m]) > bool 3"), `,"1"]`)

	// Every sample of a changing series reads back as Prometheus has it.
	var theirs struct {
		Data struct {
			Result []struct{ Values [][2]json.Number }
		}
	}
	_, answer := request(t, prometheus+"go_memstats_alloc_bytes_total[1m]", "")
	check(t, json.Unmarshal([]byte(answer), &theirs))
	var want []string
	for _, point := range theirs.Data.Result[0].Values {
		seconds, _ := point[0].Float64()
		want = append(want, fmt.Sprintf(`["tally",%.0f,%s]`, seconds*1000, point[1]))
	}
	sql := fmt.Sprint("SELECT job, epoch_ms(ts), value FROM go_memstats_alloc_bytes_total ORDER BY ts LIMIT ", len(want))
	eventually(t, "the samples", func() bool { return strings.Count(rowsOf(t, url, sql), "tally") == len(want) })
	wantRows(t, url, sql, "["+strings.Join(want, ",")+"]")
	wantRows(t, url, `SELECT count(DISTINCT job_id), count(DISTINCT job_id) FILTER (name LIKE 'say "hi"' || chr(10) || '%') FROM gputally_job_gpus`, "[[101,1]]")
	if _, page := request(t, "http://"+address+"/metrics", ""); !regexp.MustCompile(`remote_storage_samples_failed_total\S* 0\n`).MatchString(page) {
		t.Error("Prometheus counts failed samples")
	}
}

func TestInfluxClient(t *testing.T) {
	dir := t.TempDir()
	token := writeFile(t, dir, "token", "secret")
	_, url := serve(t, "--data", dir, "--token-file", token)
	at := time.Date(2026, 1, 1, 0, 0, 1, 234567000, time.UTC)
	for _, precision := range []time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond} {
		client := influxdb.NewClientWithOptions(url, "secret", influxdb.DefaultOptions().SetPrecision(precision).SetUseGZip(precision == time.Second))
		defer client.Close()
		if up, err := client.Ping(t.Context()); !up {
			t.Error(err)
		}
		writer := client.WriteAPIBlocking("lab", "gpus")
		check(t, writer.WritePoint(t.Context(), influxdb.NewPoint("my gpu", map[string]string{"unit": precision.String(), "odd tag": "a,b=c d"},
			map[string]any{"f": 0.1, "i": -5, "u": uint64(1 << 63), "b": true, "s": "say \"hi\"\n\\"}, at)))

		var refusal *influxhttp.Error
		err := writer.WriteRecord(t.Context(), `my\ gpu f="text"`)
		if !errors.As(err, &refusal) || refusal.StatusCode != 400 || refusal.Code != "invalid" || !strings.Contains(refusal.Message, `field type conflict: "f"`) {
			t.Error(err)
		}
	}
	got := output(t, "", binary, "query", "--server", url, "--token-file", token, "--format", "json",
		`SELECT "odd tag", f, i, u, b, s, list(strftime(ts, '%S.%f') ORDER BY ts) FROM "my gpu" GROUP BY ALL`)
	if !strings.Contains(got, `[["a,b=c d",0.1,-5,9223372036854775808,true,"say \"hi\"\n\\",["01.000000","01.234000","01.234567","01.234567"]]]`) {
		t.Error(got)
	}
}

func TestOpenTelemetryExporters(t *testing.T) {
	_, url := serve(t, "--data", t.TempDir())
	ctx, from := t.Context(), resource.NewSchemaless(attribute.String("service.name", "trainer"), attribute.String("k8s.pod.name", "train-0"))
	exporter, err := otlpmetrichttp.New(ctx, otlpmetrichttp.WithEndpointURL(url+"/v1/metrics"), otlpmetrichttp.WithCompression(otlpmetrichttp.GzipCompression))
	check(t, err)
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithResource(from), sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	tokens, errTokens := meters.Meter("test").Int64Counter("train.tokens")
	steps, errSteps := meters.Meter("test").Float64Histogram("train.step", metric.WithExplicitBucketBoundaries(1, 2))
	check(t, errors.Join(errTokens, errSteps))
	for _, step := range []float64{0.5, 1.5, 1.75} {
		tokens.Add(ctx, 100, metric.WithAttributes(attribute.Int("rank", 5)))
		steps.Record(ctx, step)
		check(t, meters.ForceFlush(ctx))
	}
	wantRows(t, url, `SELECT "service.name", rank, list(value ORDER BY ts) FROM "train.tokens" GROUP BY ALL`, `[["trainer","5",[100,200,300]]]`)
	wantRows(t, url, `SELECT count, sum, min, max, bounds::DOUBLE[], buckets::INT[] FROM "train.step" ORDER BY count DESC LIMIT 1`, "[[3,3.75,0.5,1.75,[1.0,2.0],[1,2,0]]]")

	write(t, url, `train.loss value="text"`)
	loss, err := meters.Meter("test").Float64Gauge("train.loss")
	check(t, err)
	loss.Record(ctx, 1)
	if err := meters.Shutdown(ctx); !strings.Contains(fmt.Sprint(err), "field type conflict") || !strings.Contains(fmt.Sprint(err), "1 metric data points rejected") {
		t.Error("the exporter saw no partial success:", err)
	}

	logExporter, err := otlploghttp.New(ctx, otlploghttp.WithEndpointURL(url+"/v1/logs"))
	check(t, err)
	loggers := sdklog.NewLoggerProvider(sdklog.WithResource(from), sdklog.WithProcessor(sdklog.NewBatchProcessor(logExporter)))
	for _, message := range []string{"NCCL timeout", "all is well"} {
		var record log.Record
		record.SetTimestamp(time.UnixMilli(1767225600000))
		record.SetBody(attribute.StringValue(message))
		loggers.Logger("test").Emit(ctx, record)
	}
	check(t, loggers.Shutdown(ctx))
	if got := output(t, "", binary, "logs", "nccl", "--server", url, "--tz", "UTC"); got != "2026-01-01T00:00:00.000Z train-0/trainer NCCL timeout\n" {
		t.Error(got)
	}
}
