package storetest

import (
	"fmt"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

func rollUpsOutliveRows(s *SampleStore) {
	// Two tables get a row every ten minutes for 72 hours.
	var lines []string
	for i := range 72 * 6 {
		seconds := Noon - 72*secondsPerHour + i*600
		lines = append(lines, fmt.Sprintf(`m,k=a v=%d,note="n" %d`, i%6, seconds), fmt.Sprintf("kept v=1 %d", seconds))
	}
	s.Put(lines...)
	const rollUp = `SELECT count(*), min(samples), max(samples), avg(v_avg), max(v_min), min(v_max), min(v_last),
		sum(v_sum), sum(v_count), min(first_ts), max(last_ts) FROM m_hourly`
	const wholeRollUp = `[[72,6,6,2.5,0,5,5,1080,432,"2026-11-27T12:00:00Z","2026-11-30T11:50:00Z"]]`
	s.WantAlways(rollUp, wholeRollUp)

	before := s.Usage().RawBytes
	s.Retain("kept", sample.Forever)
	s.Retain("", 5)
	after := s.Usage().RawBytes
	if after >= before {
		s.T.Errorf("raw rows took %d bytes, and now %d", before, after)
	}
	s.WantAlways("SELECT count(*), min(ts), (SELECT count(*) FROM kept) FROM m", `[[30,"2026-11-30T07:00:00Z",432]]`)

	s.Seconds.Add(400 * secondsPerDay)
	s.compact()
	s.Want("SELECT count(*), (SELECT count(*) FROM kept) FROM m", "[[0,432]]")
	s.WantAlways(rollUp, wholeRollUp)

	oneYear := sample.Retention(365 * 24)
	s.Must(s.SetRetention(s.T.Context(), "m", store.RetentionChange{Hourly: &oneYear}))
	s.WantAlways("SELECT count(*), (SELECT count(*) FROM kept_hourly) FROM m_hourly", "[[0,72]]")
	wantError(s.T, s.SetRetention(s.T.Context(), "nothing", store.RetentionChange{}), store.ErrNoTable)
}

// backfillCountsOnce sends rows for an hour whose earlier rows have expired.
func backfillCountsOnce(s *SampleStore) {
	const longAgo = Noon - 100*secondsPerDay
	line := func(value, seconds int) string { return fmt.Sprintf("m,k=a v=%d %d", value, longAgo+seconds) }
	expire := func() {
		s.Seconds.Add(secondsPerDay)
		s.compact()
		s.Want("SELECT count(*) FROM m", "[[0]]")
	}
	s.Put(line(1, 0), line(2, 10), line(3, 20))
	s.WantAlways("SELECT count(*) FROM m", "[[3]]")
	expire()

	const rollUp = "SELECT samples, v_sum, v_last FROM m_hourly"
	for _, c := range []struct {
		lines []string
		want  string
	}{
		{[]string{line(1, 0), line(2, 10), line(3, 20)}, "[[3,6,3]]"}, // the same again
		{[]string{line(2, 10)}, "[[3,6,3]]"},                          // a straggler
		{[]string{line(1, 0), line(2, 10), line(4, 20)}, "[[3,7,4]]"}, // a correction
		{[]string{line(5, 30)}, "[[4,12,5]]"},                         // the rest of the hour
	} {
		s.Put(c.lines...)
		s.WantAlways(rollUp, c.want)
		expire()
		s.Want(rollUp, c.want)
	}
}

func dropFreesTheName(s *SampleStore) {
	s.Put("m v=1", "tf_gpu_usage extra=1")
	s.compact()
	s.Put("m v=2")
	s.Must(s.Drop(s.T.Context(), "m"))
	s.Must(s.Drop(s.T.Context(), "tf_gpu_usage"))
	want(s.T, s.Usage().Files, 0)
	want(s.T, s.Usage().Tables, 6) // The standard tables are still there.
	s.Put(`m v="text"`)
	s.WantAlways("SELECT v, (SELECT count(*) FROM tf_gpu_usage) FROM m", `[["text",0]]`)
}
