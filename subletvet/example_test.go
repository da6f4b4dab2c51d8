package subletvet_test

import (
	"fmt"

	"github.com/sublet/sublet/subletvet"
)

// A vet tool of your own can have its allowed packages built in, and pass the
// analyzer to multichecker.Main with the others.
func ExampleNewAnalyzer() {
	analyzer := subletvet.NewAnalyzer()
	for _, pattern := range []string{"example.com/app/queue", "example.com/app/infra/..."} {
		if err := analyzer.Flags.Set("allow", pattern); err != nil {
			panic(err)
		}
	}
	fmt.Println(analyzer.Name, "allows", analyzer.Flags.Lookup("allow").Value)
	// Output: subletvet allows example.com/app/queue,example.com/app/infra/...
}
