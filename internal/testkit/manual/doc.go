// Package manual has only tests. They hold the documentation to the code, and with -update
// they write docs/reference.
package manual
