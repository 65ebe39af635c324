package part

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/parquet-go/parquet-go"
)

// CheckPages reads every page of a file, which makes the library verify the page's checksum.
func CheckPages(path string, size int64) (err error) {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// The library trusts the footer, and may panic if that is damaged.
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	content, err := parquet.OpenFile(file, size)
	if err != nil {
		return err
	}
	for _, group := range content.RowGroups() {
		for _, column := range group.ColumnChunks() {
			if err := readAllPages(column.Pages()); err != nil {
				return err
			}
		}
	}
	return nil
}

func readAllPages(pages parquet.Pages) error {
	defer pages.Close()
	for {
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		parquet.Release(page)
	}
}
