// Package damagetest damages stored files for tests, as a failing disk would.
package damagetest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

// Damage flips a bit of a file, or one time in four cuts it short. It says what it did, and
// returns a function that puts the file back.
func Damage(t testing.TB, random *rand.Rand, path string) (how string, mend func()) {
	t.Helper()
	whole, err := os.ReadFile(path)
	if err != nil || len(whole) == 0 {
		t.Fatalf("%s has nothing to damage: %v", path, err)
	}
	write := func(content []byte) {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}

	at := random.IntN(len(whole))
	if random.IntN(4) == 0 {
		if random.IntN(2) == 0 {
			at -= at % 4096 // a file system loses whole blocks
		}
		write(whole[:at])
		return fmt.Sprint("cut at ", at), func() { write(whole) }
	}
	// Much of a database is empty, and a flip there shows little.
	for tries := 0; whole[at] == 0 && tries < 5; tries++ {
		at = random.IntN(len(whole))
	}
	damaged := slices.Clone(whole)
	damaged[at] ^= 1 << random.IntN(8)
	write(damaged)
	return fmt.Sprint("a flip at ", at), func() { write(whole) }
}
