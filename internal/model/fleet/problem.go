package fleet

import "fmt"

// Problem describes a record, or a whole file, that could not be read. Its JSON is public.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line" doc:"From 1; 0 when the problem is with the whole file."`
	Message string `json:"message"`
}

func (p Problem) Error() string {
	if p.Line == 0 {
		return fmt.Sprintf("%s: %s", p.File, p.Message)
	}
	return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
}
