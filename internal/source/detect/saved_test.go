package detect_test

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/gputally/gputally/internal/source"
)

func wantSame(t *testing.T, name, original, saved string, flags source.Flags) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		if diff := cmp.Diff(clean(t, original, source.Flags{}), clean(t, saved, flags)); diff != "" {
			t.Errorf("(-clean +saved):\n%s\nin:\n%s", diff, saved)
		}
	})
}

func encoded(as encoding.Encoding) func(string) string {
	return func(text string) string {
		out, _ := as.NewEncoder().String(text)
		return out
	}
}

func TestEveryKindAsEditorsSaveIt(t *testing.T) {
	for way, save := range map[string]func(string) string{
		"BOM":                func(s string) string { return "\ufeff" + s },
		"CR LF":              strings.NewReplacer("\n", "\r\n").Replace,
		"CR":                 strings.NewReplacer("\n", "\r").Replace,
		"blank lines":        func(s string) string { return "\n" + strings.ReplaceAll(s, "\n", "\n\n") },
		"no last LF":         func(s string) string { return strings.TrimSuffix(s, "\n") },
		"title":              func(s string) string { return "GPU usage, November 2026\n\n" + s },
		"prompt":             func(s string) string { return "[me@login ~]$ some --command\n" + s },
		"code fence":         func(s string) string { return "```text\n" + s + "```\n" },
		"gzip":               gzipped,
		"two gzips":          func(s string) string { return gzipped(s[:40]) + gzipped(s[40:]) },
		"UTF-16":             encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16, no BOM":     encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
		"UTF-16, big-endian": encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
		"decomposed":         strings.NewReplacer("é", "e\u0301").Replace,
		"Windows-1252":       encoded(charmap.Windows1252),
	} {
		for kind, text := range samples {
			wantSame(t, kind+"/"+way, text, save(text), source.Flags{})
		}
	}
}

// No encoding is guessed from the start of a file, so it does not matter how late its first accent comes.
func TestALateAccentIsReadInEachEncoding(t *testing.T) {
	header, rows, _ := strings.Cut(jobTable, "\n")
	moreThanTheHead := strings.Repeat(strings.Repeat(" ", 1023)+"\n", 17<<10)
	text := header + "\n" + moreThanTheHead + rows
	want := clean(t, jobTable, source.Flags{})
	for name, saved := range map[string]string{"UTF-8": text, "Windows-1252": encoded(charmap.Windows1252)(text)} {
		if diff := cmp.Diff(want, clean(t, saved, source.Flags{})); diff != "" {
			t.Errorf("%s (-early +late):\n%s", name, diff)
		}
	}
}

type grid [][]string

func gridOf(text, separator string) (g grid) {
	for line := range strings.Lines(text) {
		g = append(g, strings.Split(strings.TrimSpace(line), separator))
	}
	return g
}

func (g grid) csv(separator rune) string {
	var out strings.Builder
	w := csv.NewWriter(&out)
	w.Comma = separator
	_ = w.WriteAll(g)
	return out.String()
}

func (g grid) joined(before, between, after string) string {
	var out strings.Builder
	for _, row := range g {
		out.WriteString(before + strings.Join(row, between) + after + "\n")
	}
	return out.String()
}

func (g grid) rows(change func(row int, cells []string) []string) grid {
	changed := make(grid, len(g))
	for i, row := range g {
		changed[i] = change(i, slices.Clone(row))
	}
	return changed
}

func (g grid) cells(change func(row int, cell string) string) grid {
	return g.rows(func(row int, cells []string) []string {
		for i, cell := range cells {
			cells[i] = change(row, cell)
		}
		return cells
	})
}

func (g grid) dates(spell func(time.Time) string) grid {
	return g.cells(func(_ int, cell string) string {
		if t, err := time.Parse("2006-01-02T15:04:05", cell); err == nil {
			return spell(t)
		}
		return cell
	})
}

func (g grid) numbers(spell func(float64) string) grid {
	return g.cells(func(_ int, cell string) string {
		if n, err := strconv.ParseFloat(cell, 64); err == nil {
			return spell(n)
		}
		return cell
	})
}

func (g grid) fixed() string {
	const width = 60
	padded := g.cells(func(_ int, cell string) string { return strings.Repeat(" ", width-len(cell)) + cell })
	rule := slices.Repeat([]string{strings.Repeat("-", width)}, len(g[0]))
	return slices.Insert(padded, 1, rule).joined("", " ", " ")
}

func TestTablesAsSpreadsheetsSaveThem(t *testing.T) {
	thousands := regexp.MustCompile(`^(\d+)(\d{3})$`)
	for kind, g := range map[string]grid{"sacct": gridOf(sacctDump, "|"), "jobs": gridOf(jobTable, ","), "nodes": gridOf(nodeTable, ",")} {
		blank := make([]string, len(g[0]))
		plain := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
		header := func(change func(string) string) string {
			return g.cells(func(row int, cell string) string {
				if row == 0 {
					return change(cell)
				}
				return cell
			}).csv(',')
		}
		ways := map[string]string{
			"commas": g.csv(','), "semicolons": g.csv(';'), "tabs": g.csv('\t'),
			"all quoted": g.joined(`"`, `","`, `"`), "trailing bar": g.joined("", "|", "|"), "long separator": g.joined("", "|#", ""),
			"odd separator": g.joined("", "^", ""), "padded": g.joined("", " ; ", " "), "fixed width": g.fixed(),
			"markdown":         slices.Insert(slices.Clone(g), 1, slices.Repeat([]string{"---"}, len(g[0]))).joined("| ", " | ", " |"),
			"upper-case names": header(strings.ToUpper), "names in words": header(strings.NewReplacer("_", " ", "ID", " Id").Replace),
			"reversed": g.rows(func(_ int, cells []string) []string { slices.Reverse(cells); return cells }).csv(','),
			"a column of notes": g.rows(func(row int, cells []string) []string {
				return slices.Insert(cells, 1, []string{"remarks", "one,\n\"two\"\nthree", "", `5" disk`}[row])
			}).csv(','),
			"clutter":        "sep=;\n# Exported: 2026-12-01\n" + slices.Concat(grid{blank}, g[:2], grid{blank}, g[:1], g[2:], grid{append([]string{"Total"}, blank[1:]...)}).csv(';'),
			"decimal commas": g.numbers(func(n float64) string { return strings.ReplaceAll(plain(n), ".", ",") }).csv(';'),
			"as floats":      g.numbers(func(n float64) string { return fmt.Sprintf("%.1f", n) }).csv(','),
			"as numbers":     g.numbers(plain).csv(','),
			"exponents":      g.numbers(func(n float64) string { return fmt.Sprintf("%.6E", n) }).csv(','),
			"thousands":      g.numbers(func(n float64) string { return thousands.ReplaceAllString(plain(n), "$1,$2") }).csv(','),
			"serial dates":   g.dates(func(t time.Time) string { return fmt.Sprintf("%.10f", float64(t.Unix())/86400+25569) }).csv(','),
			"Unix times":     g.dates(func(t time.Time) string { return fmt.Sprint(t.Unix()) }).csv(','),
		}
		for _, layout := range []string{"02/01/2006 15:04", "1/2/06 3:04 PM", "02.01.2006 15:04:05", "2 Jan 2006 15:04", time.RFC3339} {
			ways[layout] = g.dates(func(t time.Time) string { return t.Format(layout) }).csv(',')
		}
		for way, saved := range ways {
			wantSame(t, kind+"/"+way, samples[kind], saved, source.Flags{})
		}
	}
}

func TestSacctAsItPrints(t *testing.T) {
	g := gridOf(sacctDump, "|")
	columns := source.Flags{Columns: strings.Join(g[0], ",")}
	named := func(name string) string { return strings.Replace(sacctDump, "train", name, 1) }
	wantSame(t, "JSON", sacctDump, sacctJSON, source.Flags{})
	wantSame(t, "--delimiter=,", sacctDump, g.joined("", ",", ""), source.Flags{})
	wantSame(t, "bars in a name", sacctDump, named("a|b||c"), source.Flags{})
	wantSame(t, "lines in a name", sacctDump, named("a\n\nb|c"), source.Flags{})
	wantSame(t, "a quote in a name", sacctDump, strings.ReplaceAll(named(`"a`), "|", ";"), source.Flags{})
	wantSame(t, "no header", sacctDump, g[1:].joined("", "|", ""), columns)
	wantSame(t, "no header, trailing", sacctDump, g[1:].joined("", "|#", "|#"), columns)
	wantSame(t, "a header after all", sacctDump, sacctDump, columns)
	_, rows, _ := strings.Cut(g.fixed(), "- \n")
	wantSame(t, "no header, fixed", sacctDump, rows, source.Flags{Columns: strings.Join(g[0], "%60,") + "%60"})
	wantSame(t, "lines in the last column", sacctDump, g.rows(func(row int, cells []string) []string {
		return append(cells, []string{"SubmitLine", "sbatch --wrap 'a\nb'", "", "srun"}[row])
	}).joined("", "|", ""), source.Flags{})
}

// In `-o ALL`, billed columns stand between free ones that users fill with bars.
func TestFreeTextNeverMovesABill(t *testing.T) {
	const dump = "Account|AdminComment|AllocCPUS|AllocTRES|Cluster|Comment|Constraints|CPUTime|ElapsedRaw|End|JobID|JobName|Layout|NCPUS|NodeList|" +
		"Start|State|Submit|SubmitLine|Suspended|SystemComment|SystemCPU|User|UserCPU|WCKey|WorkDir\n"
	row := func(id int, free func() string) string {
		return fmt.Sprintf("nlp||8|cpu=8,gres/gpu=2|c|%s|a100|08:00:00|3600|1793703600|%d|%s||8|n1|1793700000|COMPLETED|1793700000|%s|00:00:00||00:01.5|bo|01:00||/home/bo\n",
			free(), id, free(), free())
	}
	random := rand.New(rand.NewPCG(1, 5))
	pieces := []string{"|", "||", "|", "a", " tee log", "5", "\n", "lr=3", `"`, ","}
	plain := dump
	messy := dump
	for id := range 2000 {
		plain += row(id, func() string { return "x" })
		messy += row(id, func() (text string) {
			for range random.IntN(6) {
				text += pieces[random.IntN(len(pieces))]
			}
			return text
		})
	}
	if diff := cmp.Diff(clean(t, plain, source.Flags{}), clean(t, messy, source.Flags{})); diff != "" {
		t.Error(diff)
	}
}

func TestNodeListsAgree(t *testing.T) {
	for way, text := range map[string]string{
		"scontrol": scontrolList, "one line each": strings.ReplaceAll(scontrolList, "\n   ", " "), "table": nodeTable,
		"header":   "PARTITION AVAIL NODES STATE GRES NODELIST\ngpu* up 1 mix gpu:a100:8 n1\ngpu* up 1 drain gpu:a100:8 n[2]\n",
		"bars":     "n1   |gpu:a100:8  |64 |0/64/0/64 |idle  |gpu\nn2   |gpu:a100:8  |64 |0/0/64/64 |down  |gpu\n",
		"commas":   "n1,gpu,gpu:a100:8,idle\nn2,gpu,gpu:a100:8,idle*\n",
		"JSON":     `{"nodes": [{"name": "n1", "gres": "gpu:a100:8", "state": ["IDLE"], "partitions": ["gpu"]}, {"name": "n2", "gres": "gpu:a100:8", "state": "idle", "state_flags": ["DRAIN"], "partitions": ["gpu"]}]}`,
		"sinfo 23": `{"sinfo": [{"node": {"state": ["IDLE"]}, "nodes": {"nodes": ["n1"]}, "gres": {"total": "gpu:a100:8"}, "partition": {"name": "gpu"}}, {"node": {"state": ["DOWN"]}, "nodes": {"nodes": ["n2"]}, "gres": {"total": "gpu:a100:8"}, "partition": {"name": "gpu"}}]}`,
	} {
		wantSame(t, way, sinfoList, text, source.Flags{})
	}
	counted, err := read(t, "3 gpu:a100:4 gpu:a100:2(IDX:0-1)\n2 gpu:(null):2 gpu:(null):0(IDX:N/A)\n9 (null) (null)\n", source.Flags{})
	if err != nil || counted.Report.Nodes != 14 || counted.GPUs != "16" {
		t.Errorf("grouped rows: %+v, %v", counted.Report, err)
	}
}

func TestPodListsAgree(t *testing.T) {
	wantSame(t, "YAML", podJSON, podYAML, source.Flags{})
	wantSame(t, "hand-edited", podJSON, "// pods\n"+strings.NewReplacer("}}\n  ]", "}},\n  ]", `"2"}}`, `"2",}}`, "phase", "Phase").Replace(podJSON), source.Flags{})
}
