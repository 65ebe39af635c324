package fleet

import (
	"slices"
	"strings"
)

// Scope is the set of accounts that a reader may see. The zero Scope sees none.
type Scope struct {
	all      bool
	accounts []string
}

// AllAccounts is the scope that sees everything, nodes included.
func AllAccounts() Scope { return Scope{all: true} }

// Accounts is the scope that sees the jobs of the named accounts alone.
func Accounts(names ...string) Scope {
	var scope Scope
	for _, name := range names {
		scope.accounts = append(scope.accounts, Fold(name))
	}
	return scope
}

// All reports whether s sees everything.
func (s Scope) All() bool { return s.all }

// List returns the folded names of a scope that is not All.
func (s Scope) List() []string { return s.accounts }

// Allows reports whether s sees the jobs of account.
func (s Scope) Allows(account string) bool {
	return s.all || slices.Contains(s.accounts, Fold(account))
}

// Fold is the form in which names are compared: "Vision" and "vision" are one
// account, as they are in Slurm.
func Fold(name string) string { return strings.ToLower(name) }
