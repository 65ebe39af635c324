// Package fleet holds the records that everything else is built from: job
// attempts, nodes, and the exact quantities they are measured in. It knows no
// scheduler, file format or database.
package fleet
