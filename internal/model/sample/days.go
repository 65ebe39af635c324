package sample

import (
	"strings"
	"time"
)

// A store has files for each day of each table, so a few rows that are scattered over many days
// would cost far more than their size. Writers therefore have an allowance of such days.
const (
	// maxDaysInAWrite is three years.
	maxDaysInAWrite = 1100
	// The allowance is daysAnHour, and one more for every rowsForADay rows that are backfilled.
	daysAnHour  = 2000
	rowsForADay = 24
	// recentDays are free, as is tomorrow.
	recentDays = 7
)

type tableDay struct {
	table string
	day   int64
}

// dayCounter keeps the days, other than recent ones, that tables were written to.
type dayCounter struct {
	recentFrom, recentTo int64
	paid                 map[tableDay]bool

	hour time.Time
	// A table's first day of an hour is free, so that one old scrape of many metrics fits.
	tables      map[string]bool
	rows, spent [familyCount]int
}

func (c *dayCounter) advance(now time.Time) {
	today := Floor(now.UnixNano(), Day)
	c.recentFrom = today - recentDays*Day
	c.recentTo = today + 2*Day

	if hour := now.Truncate(time.Hour); !hour.Equal(c.hour) {
		c.hour = hour
		c.tables = map[string]bool{}
		c.rows = [familyCount]int{}
		c.spent = [familyCount]int{}
	}
	const maxRemembered = 500_000
	if c.paid == nil || len(c.paid) > maxRemembered {
		c.paid = map[tableDay]bool{}
	}
}

func (c *dayCounter) isRecent(row *Row) bool {
	return row.Time >= c.recentFrom && row.Time < c.recentTo
}

// isScattered reports whether the rows of one write are of too many days.
func (c *dayCounter) isScattered(rows []Row) bool {
	days := map[int64]bool{}
	for i := 0; i < len(rows) && len(days) <= maxDaysInAWrite; i++ {
		if !c.isRecent(&rows[i]) {
			days[Floor(rows[i].Time, Day)] = true
		}
	}
	return len(days) > maxDaysInAWrite
}

func (c *dayCounter) hasRoom(row *Row, of family) bool {
	if c.isRecent(row) || !c.tables[row.Table] || c.paid[tableDay{row.Table, Floor(row.Time, Day)}] {
		return true
	}
	return c.spent[of] < daysAnHour+c.rows[of]/rowsForADay
}

func (c *dayCounter) add(row *Row, of family) {
	if c.isRecent(row) {
		return
	}
	c.rows[of]++
	day := tableDay{row.Table, Floor(row.Time, Day)}
	if c.paid[day] {
		return
	}
	if c.tables[row.Table] {
		c.spent[of]++
	}
	day.table = strings.Clone(day.table)
	c.paid[day] = true
	c.tables[day.table] = true
}
