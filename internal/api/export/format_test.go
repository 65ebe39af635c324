package export

import (
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/store"
)

func TestFormats(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{formatHours("0"), "0.00"},
		{formatHours("0.001"), "<0.01"},
		{formatHours("5400"), "1.50"},
		{formatHours("3600000"), "1,000.00"},
		{secondsToHours("-1200", 6), "-0.333333"},
		{formatDuration(nil), "-"},
		{formatDuration(new("59.4")), "59s"},
		{formatDuration(new("59.5")), "1m00s"},
		{formatDuration(new("7500")), "2h05m"},
		{formatDuration(new("183600")), "2d03h"},
		{formatEnergy("99.5"), "99.500 kWh"},
		{formatEnergy("1234.4"), "1,234 kWh"},
		{formatTime("2026-11-03T00:00:00+01:00"), "2026-11-03"},
		{formatTime("2026-11-03T09:30:00.5+01:00"), "2026-11-03 09:30:00"},
		{formatCost(nil), "unpriced"},
		{drawBar(0), ""},
		{drawBar(0.0001), "▏"},
		{drawBar(3.5 / 16), "███▌"},
		{focusColumnOf("label:cost-centre"), "x_LabelCostCentre"},
		{withFocusKeys(""), "account,model"},
		{withFocusKeys("day, Model"), "day, Model,account"},
	} {
		if c.got != c.want {
			t.Errorf("%q, want %q", c.got, c.want)
		}
	}
}

func TestTextThatCouldBeAFormulaIsEscaped(t *testing.T) {
	for _, text := range []string{"=1+1", "+1", "-1", "@SUM(A1)", "＝1", "\t=1", " =1", "\r\n=1"} {
		if got := escapeFormula(text); got != "'"+text {
			t.Errorf("%q became %q", text, got)
		}
	}
	for _, text := range []string{"", "vision", "a=b", "1-2", "视觉"} {
		if got := escapeFormula(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestAGridAlignsByWidthOnTheScreen(t *testing.T) {
	var out strings.Builder
	err := Grid(&out, []string{"name", ">n"}, [][]string{{"视觉组", "5"}, {"a", "1,000"}}, "2 rows")
	const want = "NAME        N\n" +
		"视觉组      5\n" +
		"a       1,000\n" +
		"2 rows\n"
	if err != nil || out.String() != want {
		t.Errorf("%v\n%s\nwant\n%s", err, out.String(), want)
	}
}

func TestAGridTamesLongAndHostileCells(t *testing.T) {
	var out strings.Builder
	err := Grid(&out, []string{"name"}, [][]string{{"a\x1b[2J\nb"}, {strings.Repeat("x", 100)}}, "")
	text := out.String()
	if err != nil || strings.Contains(text, "\x1b") || strings.Count(text, "\n") != 3 {
		t.Errorf("%q: %v", text, err)
	}
	if !strings.HasSuffix(text, "\n"+strings.Repeat("x", 63)+"…\n") {
		t.Errorf("the long cell is not cut to 64 columns: %q", text)
	}
}

func TestTheCSVOfAQueryEscapesTextButNotNumbers(t *testing.T) {
	var out strings.Builder
	err := ResultCSV(&out, &store.Result{
		Columns: []string{"=name", "n", "cost", "list"},
		Types:   []string{"VARCHAR", "BIGINT", "DECIMAL(18,2)", "INTEGER[]"},
		Rows:    []byte(`[["-1", -1, "-2.50", [1,2]], [null, null, null, null]]`),
	})
	const want = "'=name,n,cost,list\n'-1,-1,-2.50,\"[1,2]\"\n,,,\n"
	if err != nil || out.String() != want {
		t.Errorf("%q (%v), want %q", out.String(), err, want)
	}
}
