//go:build !linux && !darwin

package columnar

func diskSpace(string) (free, total int64) { return 0, 0 }
