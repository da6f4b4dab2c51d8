// Package subletvet is an analyzer that finds direct use of Redis clients, whose
// keys nothing ties to a tenant. The command subletvet runs it under go vet.
package subletvet

import (
	"go/ast"
	"go/types"
	"strconv"

	"golang.org/x/tools/go/analysis"
)

const doc = `report direct use of Redis clients

A key that is sent through go-redis, rueidis, valkey-go or redigo can lack its
tenant. Outside the packages given by -allow, subletvet reports each import of
these clients, and each use of their methods in a file that does not import them.`

const advice = "use a sublet cache, or add this package to -allow"

// NewAnalyzer returns the analyzer, with an -allow flag of its own.
func NewAnalyzer() *analysis.Analyzer {
	var allowed allowList
	analyzer := &analysis.Analyzer{Name: "subletvet", Doc: doc, Run: func(pass *analysis.Pass) (any, error) {
		if !allowed.covers(pass.Pkg.Path()) {
			for _, file := range pass.Files {
				check(pass, file)
			}
		}
		return nil, nil
	}}
	analyzer.Flags.Var(&allowed, "allow", "comma-separated import `paths` that may use a Redis client; path/... includes those below")
	return analyzer
}

func check(pass *analysis.Pass, file *ast.File) {
	imported := map[string]bool{}
	for _, spec := range file.Imports {
		path, _ := strconv.Unquote(spec.Path.Value) // It has been type-checked.
		if client := clientOf(path); client != "" {
			imported[client] = true
			pass.ReportRangef(spec, "import of the Redis client %s: %s", client, advice)
		}
	}
	// A client that another package hands out, or embeds, needs no import.
	reported := map[ast.Node]bool{}
	for node := range ast.Preorder(file) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok || reported[selector] {
			continue
		}
		if client := methodsClient(pass, selector); client != "" && !imported[client] {
			// In rdb.Get(ctx, key).Result(), the first method is the one to name.
			for inner := previous(selector); inner != nil && methodsClient(pass, inner) != ""; inner = previous(inner) {
				selector, reported[inner] = inner, true
			}
			pass.ReportRangef(selector.Sel, "use of %s from the Redis client %s: %s", selector.Sel.Name, client, advice)
		}
	}
}

// methodsClient returns the client that declares the selected method, or "".
func methodsClient(pass *analysis.Pass, selector *ast.SelectorExpr) string {
	if method, ok := pass.TypesInfo.Uses[selector.Sel].(*types.Func); ok && method.Pkg() != nil {
		return clientOf(method.Pkg().Path())
	}
	return ""
}

// previous returns x.A for x.A().B, and nil at the start of a chain.
func previous(selector *ast.SelectorExpr) *ast.SelectorExpr {
	call, ok := selector.X.(*ast.CallExpr)
	if !ok {
		return nil
	}
	inner, _ := call.Fun.(*ast.SelectorExpr)
	return inner
}
