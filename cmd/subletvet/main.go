// Subletvet reports direct use of Redis clients outside the packages that may have one:
//
//	go vet -vettool="$(command -v subletvet)" -allow=example.com/app/queue/... ./...
package main

import (
	"golang.org/x/tools/go/analysis/singlechecker"

	"github.com/sublet/sublet/subletvet"
)

func main() { singlechecker.Main(subletvet.NewAnalyzer()) }
