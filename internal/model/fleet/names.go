package fleet

import "strings"

// Fold returns the form in which names are compared. "Vision" and "vision" are one account, as they are in Slurm.
func Fold(name string) string { return strings.ToLower(name) }

// HostKey returns the form in which the names of nodes are compared. Monitoring often has the domain that a
// scheduler leaves out, so "GPU01.example.org" becomes "gpu01". An IP address is kept whole.
func HostKey(name string) string {
	short, _, _ := strings.Cut(name, ".")
	isNumber := strings.Trim(short, decimalDigits) == ""
	if isNumber {
		return Fold(name)
	}
	return Fold(short)
}
