package workbook

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/xuri/excelize/v2"
)

// numberKind says what a cell's number stands for. Excel stores dates and durations as numbers of days, and only the
// cell's number format tells them from plain numbers.
type numberKind int

const (
	plainNumber numberKind = iota
	date
	duration
)

// formatCell writes dates and durations as text that the readers of tables take, and leaves other values as they are.
// The column and the row count from 0.
func (b *book) formatCell(sheet string, column, row int, value string) (string, error) {
	days, ok := parseDays(value)
	if !ok {
		return value, nil
	}
	cell, err := excelize.CoordinatesToCellName(column+1, row+1)
	if err != nil {
		return "", err
	}
	style, err := b.file.GetCellStyle(sheet, cell)
	if err != nil {
		return "", err
	}
	switch b.kindOf(style) {
	case date:
		at, err := excelize.ExcelDateToTime(days, b.countsFrom1904)
		return at.Round(time.Second).Format("2006-01-02T15:04:05"), err
	case duration:
		const secondsPerDay = 24 * 60 * 60
		seconds := int64(math.Round(days * secondsPerDay))
		return fmt.Sprintf("%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60), nil
	}
	return value, nil
}

// parseDays reports false for a value that cannot be a date or a duration.
func parseDays(value string) (float64, bool) {
	const maxDays = 1e6
	days, err := strconv.ParseFloat(value, 64)
	return days, err == nil && days >= 0 && days < maxDays
}

func (b *book) kindOf(styleID int) numberKind {
	if kind, ok := b.kindByStyle[styleID]; ok {
		return kind
	}
	kind := plainNumber
	if style, err := b.file.GetStyle(styleID); err == nil {
		kind = kindOfStyle(style)
	}
	b.kindByStyle[styleID] = kind
	return kind
}

var (
	// These are the ids of Excel's built-in number formats.
	builtInDates     = []int{14, 15, 16, 17, 22}
	builtInDurations = []int{18, 19, 20, 21, 45, 46, 47}

	// decoration matches the parts of a custom number format that are literal text, a colour or a locale.
	decoration = regexp.MustCompile(`"[^"]*"|\\.|\[[^hHmMsS\]][^\]]*\]`)
	dayCode    = regexp.MustCompile(`(?i)[dy]`)
	clockCode  = regexp.MustCompile(`(?i)[hs]`)
)

func kindOfStyle(style *excelize.Style) numberKind {
	var codes string
	if style.CustomNumFmt != nil {
		codes = decoration.ReplaceAllString(*style.CustomNumFmt, "")
	}
	switch {
	case slices.Contains(builtInDates, style.NumFmt) || dayCode.MatchString(codes):
		return date
	case slices.Contains(builtInDurations, style.NumFmt) || clockCode.MatchString(codes):
		return duration
	}
	return plainNumber
}
