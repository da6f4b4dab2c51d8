package gateway_test

import (
	"testing"
)

func TestASeedGivesTheServersNumbers(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		const draw = `math.randomseed(ARGV[1]) local all = {}
for i = 1, 50 do all[i] = math.random() .. ' ' .. math.random(1000.5) .. ' ' .. math.random(-5, '70000') end return all`
		a := w.login("prod.auth")
		for _, seed := range []string{"0", "42", "-7", "3.9", "2147483647", "1700000000123"} {
			a.Send("EVAL", draw, "0", seed)
			a.Expect(w.direct.Do("EVAL", draw, "0", seed).String())
		}
		eval(a, "math.randomseed(1) return math.random(0)", "0", "-ERR...")
	})
}

func TestASeedDoesNotRepeatANeighboursNumbers(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, neighbour := w.login("prod.auth"), w.login("prod.shop")
		loadLibrary(a, "#!lua name=l\nredis.register_function('f', function() math.randomseed(1) end)", `"l"`)
		for _, seeding := range [][]string{
			{"EVAL", "math.randomseed(1)", "0"},
			{"EVAL", "math['random' .. 'seed'](1)", "0"},
			{"FCALL", "f", "0"},
		} {
			var drawn [2]string
			for i := range drawn {
				a.Send(seeding...)
				a.Expect("nil")
				drawn[i] = neighbour.Do("EVAL", "return math.random() .. ' ' .. math.random()", "0").Text
			}
			if drawn[0] == drawn[1] {
				t.Errorf("after %q, a neighbour drew %s twice", seeding, drawn[0])
			}
		}
	})
}
