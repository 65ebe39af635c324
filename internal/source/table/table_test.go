package table_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

func open(t *testing.T, text string) *stream.Text {
	t.Helper()
	opened, err := stream.Open(strings.NewReader(text), 0)
	if err != nil {
		t.Fatal(err)
	}
	return opened
}

func find(t *testing.T, text string) *table.Layout {
	t.Helper()
	layout, _ := table.Find(open(t, text), func(key string) bool {
		return slices.Contains([]string{"id", "name", "gpus"}, key)
	})
	if layout == nil {
		t.Fatalf("no header in %q", text)
	}
	return layout
}

// readAll returns each row with slashes between its cells, and then each problem.
func readAll(t *testing.T, layout *table.Layout) []string {
	t.Helper()
	var got []string
	out := source.NewResult("f")
	err := layout.Read(out, 0, func(*source.Result) table.Parser {
		return func(row *table.Row) error {
			var cells []string
			for column := range layout.Names {
				cells = append(cells, string(row.Cell(column)))
			}
			got = append(got, strings.Join(cells, "/"))
			return nil
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, problem := range out.Problems {
		got = append(got, problem.Error())
	}
	return got
}

func TestRows(t *testing.T) {
	for name, c := range map[string]struct {
		text string
		want []string
	}{
		"commas":         {"id,name,gpus\n1,a,2\n", []string{"1/a/2"}},
		"title":          {"Jobs of November\n\nid;name;gpus\r\n1; a ;2\r\n", []string{"1/a/2"}},
		"long separator": {"id|#name|#gpus|#\n1|#a|b|#2|#\n", []string{"1/a|b/2"}},
		"quotes":         {"id,name,gpus\n1,\"a,\n\"\"b\"\"\",2\n", []string{"1/a,\n\"b\"/2"}},
		"a stray quote":  {"id,name,gpus\n1,\"a,2\n3,b,4\n", []string{"1/\"a/2", "3/b/4"}},
		"fixed width":    {" id  name gpus\n--- ----- ----\n  1   a b    2\n", []string{"1/a b/2"}},
		"total":          {"id,name,gpus\n1,a,2\n,,\nTotal,,2\n", []string{"1/a/2"}},
		"short row": {
			"id,name,gpus\n1\n3,b,4\n",
			[]string{"3/b/4", `f:2: the row has 1 cell, but there are 3 columns: "1"`},
		},
		"cut off": {
			"id,name,gpus\n1,a,2\n3,b",
			[]string{"1/a/2", "f:3: " + table.ErrCutOff.Error()},
		},
	} {
		if got := readAll(t, find(t, c.text)); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestShapesRepairRows(t *testing.T) {
	isNumber := func(cell []byte) bool {
		_, ok := literal.Digits(cell)
		return ok
	}
	number := table.Shape{Fits: isNumber, AlwaysFilled: true, Billed: true}
	layout := find(t, "id|name|gpus\n1|a|b|2\n3|c\nd|4\n5|e|6\n")
	layout.Shapes = []table.Shape{number, {MayHoldSeparator: true, MayHoldLineBreak: true}, number}
	want := []string{"1/a|b/2", "3/c\nd/4", "5/e/6"}
	if got := readAll(t, layout); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHeaderless(t *testing.T) {
	columns := []string{"id%2", "name%3", "gpus"}
	defaultWidth := func(string) int { return 1 }
	for _, text := range []string{"1^a b^2\n", "1|#a b|#2|#\n", " 1 a b 2\n"} {
		layout := table.Headerless(open(t, text), columns, defaultWidth)
		if layout == nil {
			t.Errorf("%q: no layout", text)
			continue
		}
		if got := readAll(t, layout); !slices.Equal(got, []string{"1/a b/2"}) {
			t.Errorf("%q: got %q", text, got)
		}
	}
	if layout := table.Headerless(open(t, "1,a,b,2\n"), columns, defaultWidth); layout != nil {
		t.Errorf("four cells were split into three columns: %v", layout)
	}
}

// A rule of dashes makes the line above it a candidate for a fixed-width header, even if that line is empty.
func TestABlankLineAboveARuleIsNoHeader(t *testing.T) {
	layout, _ := table.Find(open(t, "\n--- ---\n  1   2\n"), func(string) bool { return false })
	if layout != nil {
		t.Errorf("got a header at line %d: %q", layout.Line, layout.Names)
	}
}
