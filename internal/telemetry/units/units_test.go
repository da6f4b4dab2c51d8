package units_test

import (
	"fmt"

	"github.com/sublet/sublet/internal/telemetry/units"
)

func Example() {
	fmt.Println(units.Number(999), units.Number(1_234_567), units.Count(1, "key"), units.Count(1000, "key"))
	fmt.Println(units.Bytes(1023), units.Bytes(1536), units.Bytes(1<<20-1), units.Bytes(5<<30))
	fmt.Println(units.Percent(0, 0), units.Percent(1, 1000), units.Percent(1, 2), units.Percent(999, 1000), units.Percent(3, 3))
	fmt.Println(units.Seconds(59), units.Seconds(250), units.Seconds(3600), units.Seconds(266_400))
	// Output:
	// 999 1,234,567 1 key 1,000 keys
	// 1023 B 1.5 KiB 1.0 MiB 5.0 GiB
	// 0% <1% 50% >99% 100%
	// 59s 4m10s 1h00m 3d02h
}
