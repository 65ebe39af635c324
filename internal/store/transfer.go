package store

import "github.com/gputally/gputally/internal/model/sample"

// Outgoing is all that a sample store holds, on its way to another engine.
type Outgoing struct {
	Retention Retention // as it was set for all tables
	Tables    []OutgoingTable
}

// OutgoingTable is a table, in pieces that can be moved one at a time.
type OutgoingTable struct {
	sample.Table
	Retention Retention // as it was set for this one
	Pieces    []Piece
}

// Piece is whole hours of one day. No two of raw rows overlap, and a day has at most one
// that has expired.
type Piece struct {
	// Name is another whenever the rows may be.
	Name     string
	From, To int64
	// Expired is set if only roll-ups are left.
	Expired bool
	// HeldUntil is when a backfill's grace ends.
	HeldUntil int64
	// Bytes is what it takes where it is.
	Bytes int64
	// Read visits each key once, with values that are valid only during the call.
	//
	// A raw row has one for each column; a log line then has its digest and its order. A roll-up
	// starts with its count of rows and their first and last times. Then it has each tag, and each
	// number's least, most, last, sum and count, in the order of the columns.
	Read func(visit func(time int64, values []sample.Value) error) error
}
