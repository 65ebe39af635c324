package literal_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

// outcome words a result so that one table can hold values and errors.
func outcome(value string, err error) string {
	if literal.IsAmbiguous(err) {
		return "ambiguous"
	}
	if err != nil {
		return "error"
	}
	return value
}

func zone(t testing.TB, name string) *time.Location {
	t.Helper()
	zone, err := literal.Zone(name)
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

func TestTimes(t *testing.T) {
	for want, spellings := range map[string]string{
		"2026-11-13T14:30:00Z": "2026-11-13T15:30:00|2026-11-13 15:30|2026-11-13T14:30:00Z|2026-11-13T20:00:00+05:30|2026-11-13 09:30:00-0500|" +
			"2026-11-13 15:30:00+01|2026-11-13 14:30:00 +0000 UTC|2026-11-13 15:30:00 CET|2026/11/13 15:30:00|13/11/2026 15:30|11/13/2026 3:30 PM|" +
			"11/13/26 3:30:00 pm|13.11.2026 15:30:00|13 Nov 2026 15:30|13-NOV-26 15:30|November 13th, 2026 at 3:30 PM|Fri, 13 Nov 2026 14:30:00 GMT|" +
			"Fri Nov 13 15:30:00 2026|Fri Nov 13 14:30:00 UTC 2026|2026年11月13日 15:30|20261113T143000Z|20261113153000|1794580200|1794580200.0|" +
			"1.7945802e9|1,794,580,200|1794580200000|1794580200000000|1794580200000000000|２０２６-11-13 15:30",
		"2026-11-13T14:30:00.25Z": "2026-11-13T14:30:00.250999Z|1794580200.25|2026-11-13 15:30:00,25",
		"2026-02-01T23:00:00Z":    "02/02/2026|2.2.2026|2026-02-02|02/02/2026 12:00 AM",
		"1970-01-01T00:00:00Z":    "0",
		"none":                    "|Unknown|None|N/A|NaT",
		"ambiguous":               "01/02/2026|1-2-26 10:00",
		"error":                   "soon|2026-02-29|2026-11-13T25:00:00|13/13/2026|2026-11-13 15:30 PST|1899-01-01|2300-01-01T00:00:00|-5|2026-11-13T1",
	} {
		for text := range strings.SplitSeq(spellings, "|") {
			moment, err := (&literal.Clock{Zone: zone(t, "Europe/Paris")}).Parse([]byte(text))
			got := "none"
			if moment.Known() {
				got = moment.Early.Format(time.UTC)
			}
			got = outcome(got, err)
			if got != want {
				t.Errorf("%q: %s (%v), want %s", text, got, err, want)
			}
		}
	}
}

// The clock's own arithmetic and cache must agree with the standard library.
func TestClockReadsBackWhatTimePrints(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 3))
	for _, name := range []string{"UTC", "Europe/Paris", "America/Santiago", "Australia/Lord_Howe", "Pacific/Kiritimati", "-03:30"} {
		clock := literal.Clock{Zone: zone(t, name)}
		for range 20_000 {
			want := fleet.Time(1e9+random.Int64N(4e9)) * 1000
			if _, change := want.In(clock.Zone).ZoneBounds(); !change.IsZero() && random.IntN(2) == 0 {
				want = fleet.At(change).Add(fleet.Millis(random.IntN(4*3600)-2*3600) * 1000)
			}
			text := want.In(clock.Zone).Format("2006-01-02T15:04:05")
			if got, err := clock.Parse([]byte(text)); err != nil || got.Early != want && got.Late != want {
				t.Fatalf("%s in %s: %v, %v; want %d", text, name, got, err, want)
			}
		}
	}
}

func TestNumbers(t *testing.T) {
	for want, spellings := range map[string]string{
		"1234.5":    "1234.5|1234,5|1,234.5|1.234,5|1 234,5|1\u00a0234,50|1'234.5|1.2345e3|1,2345E+03|+1234.5|１２３４.５|1234.5000009",
		"1234567":   "1234567|1,234,567|1.234.567|12,34,567|1234567.0|1 234 567",
		"0.125":     "0.125|0,125|.125",
		"ambiguous": "1,234|12.500",
		"error":     "|-1|NaN|inf|1,2,3|1.2.3|0x10|1e999|about 5|1/2|99999999999999999999|1,23.4",
	} {
		for text := range strings.SplitSeq(spellings, "|") {
			n, err := literal.Numbers{}.Scaled([]byte(text), int64(fleet.OneGPU))
			if got := outcome(fleet.Share(n).String(), err); got != want {
				t.Errorf("%q: %s (%v), want %s", text, got, err, want)
			}
		}
	}
}

func TestDurations(t *testing.T) {
	for want, spellings := range map[string]string{
		"93784":     "93784|1-02:03:04|26:03:04|1 days 02:03:04|1 day, 2:03:04|1d2h3m4s|26 hours 3 min 4 sec|P1DT2H3M4S|93784.0",
		"5400.5":    "5400.5|1:30:00.500|90m 0.5s",
		"ambiguous": "1:30",
		"error":     "|long|1:75:00|-60|1 fortnight|40000-00:00:00|99999999999",
	} {
		for text := range strings.SplitSeq(spellings, "|") {
			d, err := literal.Numbers{}.Duration([]byte(text), 0)
			if got := outcome(d.Seconds(), err); got != want {
				t.Errorf("%q: %s (%v), want %s", text, got, err, want)
			}
		}
	}
}

func TestText(t *testing.T) {
	for _, text := range []string{"José", "Jose\u0301", "Jos\xe9", " José\x00", "\x1b[31mJosé\x1b[0m", "\u00a0José"} {
		if got := literal.Text([]byte(text)); got != "José" {
			t.Errorf("%q: %q", text, got)
		}
	}
}

func TestUTF8(t *testing.T) {
	late := strings.Repeat("x", 100_000)
	for name, c := range map[string]struct{ in, want string }{
		"empty":                   {"", ""},
		"UTF-8":                   {"5 € José", "5 € José"},
		"UTF-8 with a BOM":        {"\xef\xbb\xbfJosé", "José"},
		"UTF-16, little-endian":   {"\xff\xfeJ\x00\xe9\x00\xac\x20", "Jé€"},
		"UTF-16, big-endian":      {"\xfe\xff\x00J\x00\xe9\x20\xac", "Jé€"},
		"Windows-1252":            {"5 \x80 Jos\xe9", "5 € José"},
		"late UTF-8":              {late + "é", late + "é"},
		"late Windows-1252":       {late + "\xe9", late + "é"},
		"two files joined":        {"José Ren\xe9e", "José Renée"},
		"a replacement character": {"a\ufffd", "a\ufffd"},
	} {
		if got := string(literal.UTF8([]byte(c.in))); got != c.want {
			t.Errorf("%s: got %q, want %q", name, strings.TrimPrefix(got, late), strings.TrimPrefix(c.want, late))
		}
	}
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"2026-11-13T15:30:00+01:00", "13 Nov 2026 3:30 PM", "1.234,5", "1-02:03:04.5", "1h30m", "46339.5"} {
		f.Add(seed)
	}
	clock := literal.Clock{Zone: zone(f, "Europe/Paris"), Style: func() literal.DateStyle { return literal.Serial }}
	f.Fuzz(func(t *testing.T, text string) {
		if moment, err := clock.Parse([]byte(text)); err == nil && moment.Known() && !moment.Early.InRange() {
			t.Errorf("time %d", moment.Early)
		}
		if d, err := literal.Typed.Duration([]byte(text), fleet.Hour); err == nil && (d < 0 || d > fleet.MaxMillis) {
			t.Errorf("duration %d", d)
		}
		if n, err := literal.Counts.Scaled([]byte(text), 1e6); err == nil && n < 0 {
			t.Errorf("number %d", n)
		}
	})
}
