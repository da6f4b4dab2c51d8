//go:build !unix

package doctor

import (
	"math"
	"os"
)

func peakMiB(*os.ProcessState) float64 { return math.NaN() }
