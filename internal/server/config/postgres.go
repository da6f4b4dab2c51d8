package config

import (
	"go.yaml.in/yaml/v4"

	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/postgres"
)

// postgresSource reads a URL, or {url: ..., table: ...}.
func (v value) postgresSource() (_ source.Spec, err error) {
	spec, url := postgres.Spec{Table: outboxsql.Name{Table: outboxsql.DefaultTable}}, v
	if v.node.Kind == yaml.MappingNode {
		if err := v.fields(fields{"url": later(&url), "table": into(&spec.Table, value.tableName)}, "url"); err != nil {
			return nil, err
		}
	}
	if spec.URL, err = url.text(); err != nil {
		return nil, err
	}
	place, err := spec.Locate()
	if err != nil {
		return nil, url.errorf("%v", err)
	}
	if line, taken := v.doc.outboxes[place]; taken {
		return nil, v.errorf("names the same database and table as line %d, and each would take the other's events; give each app its own `table`", line)
	}
	if v.doc.outboxes == nil {
		v.doc.outboxes = map[postgres.Location]int{}
	}
	v.doc.outboxes[place] = v.line
	return spec, nil
}

func (v value) tableName() (outboxsql.Name, error) {
	text, err := v.text()
	if err != nil {
		return outboxsql.Name{}, err
	}
	name, err := outboxsql.ParseName(text)
	if err != nil {
		return name, v.errorf("%v", err)
	}
	return name, nil
}
