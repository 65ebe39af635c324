package fleet

import "slices"

// Scope is the set of accounts that a reader may see. The zero Scope sees none.
type Scope struct {
	all      bool
	accounts []string
}

// AllAccounts returns the scope that sees everything, including nodes.
func AllAccounts() Scope { return Scope{all: true} }

// Accounts returns the scope that sees only the jobs of the named accounts.
func Accounts(names ...string) Scope {
	var scope Scope
	for _, name := range names {
		scope.accounts = append(scope.accounts, Fold(name))
	}
	return scope
}

// All reports whether s sees everything.
func (s Scope) All() bool { return s.all }

// List returns the accounts that s is limited to, as Fold returns them. It is nil if s sees everything.
func (s Scope) List() []string { return s.accounts }

// Allows reports whether s sees the jobs of account.
func (s Scope) Allows(account string) bool {
	return s.all || slices.Contains(s.accounts, Fold(account))
}
