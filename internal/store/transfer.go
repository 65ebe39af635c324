package store

import "github.com/gputally/gputally/internal/model/sample"

// Outgoing is all that a sample store holds, in the form in which it is moved to another engine.
type Outgoing struct {
	// Retention is the setting for all tables.
	Retention Retention
	Tables    []OutgoingTable
}

// OutgoingTable is a table, in pieces that can be moved one at a time.
type OutgoingTable struct {
	sample.Table
	// Retention is the setting for this table alone.
	Retention Retention
	Pieces    []Piece
}

// Piece holds a table's rows for some whole hours of one day. Pieces of raw rows never overlap, and
// a day has at most one expired piece.
type Piece struct {
	// Name changes whenever the rows may have changed, so an interrupted move can skip the pieces
	// that it has already sent.
	Name     string
	From, To int64
	// Expired is set if the raw rows are gone, and the piece holds only their roll-up.
	Expired bool
	// HeldUntil is the time until which backfilled rows are kept, though they are past the retention.
	HeldUntil int64
	// Bytes is the size of the piece in the store that it comes from.
	Bytes int64
	// Read visits each series and time once. The values are valid only during the call.
	//
	// A raw row has one value for each column. A log line has its digest and its order after those.
	//
	// A roll-up row starts with the count of raw rows and their first and last times. Then, in the
	// order of the columns, it has each tag, and the min, max, last, sum and count of each number.
	Read func(visit func(time int64, values []sample.Value) error) error
}
