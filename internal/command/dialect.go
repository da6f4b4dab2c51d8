package command

// A Dialect is the part of the table that one backend speaks.
type Dialect struct {
	arity   []int
	noMulti []bool
	foreign []bool
}

// Dialect matches the table to the rows that a backend reported. With no rows,
// as when the backend blocks COMMAND, it takes the whole table to hold.
func (t *Table) Dialect(rows []Row) *Dialect {
	d := &Dialect{arity: make([]int, len(t.all)), noMulti: make([]bool, len(t.all)), foreign: make([]bool, len(t.all))}
	for _, spec := range t.all {
		// A host may remove commands that the gateway does not need it to have.
		if len(rows) == 0 || spec.Class == Refused || (spec.Class != Data && len(spec.Servers) == len(t.top["get"].Servers)) {
			d.arity[spec.ID] = spec.arity
		}
	}
	for _, row := range rows {
		if spec := t.Named(row.Name); spec != nil {
			d.arity[spec.ID] = row.Arity
			d.noMulti[spec.ID] = row.Flags&NoMulti != 0
			d.foreign[spec.ID] = row.Layout != spec.layout
		}
	}
	return d
}

// Knows reports whether the backend has the command.
func (d *Dialect) Knows(spec *Spec) bool { return d.arity[spec.ID] != 0 }

// Accepts reports whether the command may have n arguments, its name included.
func (d *Dialect) Accepts(spec *Spec, n int) bool {
	arity := d.arity[spec.ID]
	return n == arity || (arity < 0 && n >= -arity)
}

// Foreign reports whether the backend puts the command's keys somewhere other
// than the table says, as a module or a newer server might. Such a command
// cannot be scoped.
func (d *Dialect) Foreign(spec *Spec) bool { return d.foreign[spec.ID] }

// NoMulti reports whether the backend refuses to queue the command.
func (d *Dialect) NoMulti(spec *Spec) bool { return d.noMulti[spec.ID] }
