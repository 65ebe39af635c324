package table

import (
	"errors"
	"fmt"

	"github.com/gputally/gputally/internal/text/words"
)

// load splits a record into exactly one cell for each column, or says why it cannot.
func (l *Layout) load(r *Row, rec record, text []byte) error {
	r.Line = rec.line
	r.unterminated = rec.unterminated
	if len(text) > 0 && text[len(text)-1] == '\r' {
		text = text[:len(text)-1]
		r.unterminated = false
	}
	if err := l.split(r, text); err != nil {
		return err
	}
	if l.FixedWidth() && r.unterminated {
		return l.checkLastFixedRow(r, text)
	}
	columns := len(l.Names)
	if r.cellCount() == columns && l.trailing == 0 && !rec.joined {
		return nil // nearly every row ends here
	}

	dropped := r.dropEmptyEnd(columns, l.trailing)
	switch {
	case r.cellCount() < columns:
		return l.wrongCellCount(r)
	case dropped > 0:
		r.unterminated = false // the separator after the last cell shows that the cell is complete
	case l.trailing > 0 && r.unterminated && l.Shapes != nil:
		return ErrCutOff // `sacct -p` ends every row with a separator
	}
	if r.cellCount() == columns && !rec.joined {
		return nil
	}
	return l.repair(r)
}

// repair deals with a row that has too many cells, or that was joined from several lines.
func (l *Layout) repair(r *Row) error {
	err := l.realign(r)
	if err == nil {
		return nil
	}
	// A spreadsheet may have padded the row with empty cells.
	dropped := r.dropEmptyEnd(len(l.Names), r.cellCount())
	if dropped > 0 && r.cellCount() == len(l.Names) {
		return nil
	}
	return err
}

// checkLastFixedRow takes a fixed-width row that has no line end. The row is complete if it has its full width, and is
// cut off if it stops before its last value.
func (l *Layout) checkLastFixedRow(r *Row, text []byte) error {
	fullWidth := len(l.widths) - 1 // the spaces between the columns
	for _, width := range l.widths {
		fullWidth += width
	}
	r.unterminated = len(text) < fullWidth
	if r.unterminated && len(r.Cell(len(l.widths)-1)) == 0 {
		return ErrCutOff
	}
	return nil
}

// wrongCellCount returns the error for a row whose cells do not fit the columns.
func (l *Layout) wrongCellCount(r *Row) error {
	if r.unterminated && r.cellCount() < len(l.Names) {
		return ErrCutOff
	}
	if r.cellCount() == len(l.Names) {
		return errors.New("the record is torn: its lines do not fit the columns")
	}
	return fmt.Errorf("the row has %s, but there are %d columns: %.50q",
		words.Count(r.cellCount(), "cell"), len(l.Names), r.data)
}
