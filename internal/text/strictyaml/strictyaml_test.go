package strictyaml_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

type site struct {
	Name   string                     `yaml:"site_name" suggestFor:"title,label"`
	Racks  []strictyaml.Located[rack] `yaml:"racks"`
	Owners strictyaml.Pairs[string]   `yaml:"owners"`
}

func (site) AdviseOnKey(key, value string) string {
	if key == "gpus" {
		return "put " + value + " in a rack"
	}
	return ""
}

type rack struct {
	GPUs   count    `yaml:"gpus"`
	Models []string `yaml:"models"`
}

type count int

func (c *count) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil {
		return errors.New("use a whole number")
	}
	*c = count(n)
	return nil
}

// load returns what a file says, on one line. It refuses a rack with no GPUs.
func load(text string) (string, error) {
	return strictyaml.Load("site.yaml", []byte(text), func(file strictyaml.Located[site]) (string, error) {
		summary := file.Value.Name
		for _, rack := range file.Value.Racks {
			if rack.Value.GPUs == 0 {
				return "", rack.Errorf("each rack needs GPUs")
			}
			summary += fmt.Sprintf(" %d%v", rack.Value.GPUs, rack.Value.Models)
		}
		for _, owner := range file.Value.Owners {
			summary += " " + owner.Key + "=" + owner.Value
		}
		return summary, nil
	})
}

func TestFilesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"site_name: a":                                "a",
		"Site Name: a":                                "a",
		"siteName: ' a '":                             "a",
		"site_name: 2.50":                             "2.50",
		"site_name: 2026-01-01":                       "2026-01-01",
		"site_name: 'null'":                           "null",
		"site_name:\u00a0a":                           "a",
		"\ufeffsite_name: a\r\n":                      "a",
		"site_name: caf\xe9":                          "café",
		"```yaml\nsite_name: a\n```\n":                "a",
		"---\nsite_name: a\n---\n":                    "a",
		`{"racks": [{"GPUs": "08"}]}`:                 " 8[]",
		"racks: [&r {gpus: 4, models: [t4]}, *r]":     " 4[t4] 4[t4]",
		"owners: {Zoe: z, adam: a, 'a-dam': b, 1: c}": " Zoe=z adam=a a-dam=b 1=c",
	} {
		if got, err := load(text); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestErrorsNameFileLineAndCause(t *testing.T) {
	manyModels := "[" + strings.Repeat("a,", 1000) + "]"
	for _, c := range []struct{ text, want string }{
		{"# nothing", "site.yaml: the file is empty"},
		{strings.Repeat("#", strictyaml.MaxSize+1), "site.yaml: the file is larger than 256 KiB"},
		{"racks:\n\t- gpus: 1", "site.yaml:2: YAML cannot be indented with a tab; use spaces"},
		{"site_name: a\nowners: b: c", "site.yaml:2: not valid YAML: mapping values are not allowed in this context"},
		{"site_name: a\n---\nsite_name: b", "site.yaml:2: a second YAML document starts here; keep everything in one"},
		{"hello", `site.yaml:1: the file: expected "key: value" pairs`},
		{"\nrakcs: []", `site.yaml:2: unknown key "rakcs"; did you mean "racks"?`},
		{"Label: a", `site.yaml:1: unknown key "Label"; did you mean "site_name"?`},
		{"colour: red", `site.yaml:1: unknown key "colour"; use one of site_name, racks, owners`},
		{"racks: [{<<: {gpus: 1}}]", `site.yaml:1: unknown key "<<"; use one of gpus, models`},
		{"GPUs: 8", "site.yaml:1: GPUs: put 8 in a rack"},
		{"site_name: a\nSiteName: b", `site.yaml:2: "site_name" is given twice`},
		{"owners:\n  ann: a\n  Ann: b", `site.yaml:3: "Ann" is given twice`},
		{"Site_Name:", "site.yaml:1: Site_Name: the value is missing"},
		{"site_name: ' '", "site.yaml:1: site_name: the value is missing"},
		{"owners:\n  ann: ~", "site.yaml:2: ann: the value is missing"},
		{"site_name: [a]", "site.yaml:1: site_name: expected a single value"},
		{"racks:", `site.yaml:1: racks: expected a list, with "- " before each item`},
		{"owners: [a]", `site.yaml:1: owners: expected "key: value" pairs`},
		{"racks: &r [*r]", `site.yaml:1: racks: expected "key: value" pairs`},
		{"racks:\n- models: []\n  gpus: many", "site.yaml:3: gpus: use a whole number"},
		{"racks:\n- gpus: 1\n- models: []", "site.yaml:3: racks: each rack needs GPUs"},
		{
			"racks: [&r {models: " + manyModels + "}" + strings.Repeat(",*r", 1000) + "]",
			"site.yaml:1: models: aliases repeat too many values",
		},
	} {
		_, err := load(c.text)
		if problem, ok := errors.AsType[fleet.Problem](err); !ok || problem.Error() != c.want {
			t.Errorf("%.40q:\n got %v\nwant %s", c.text, err, c.want)
		}
	}
}
