package tensord_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

// hidesStatement reports whether an if starts with a statement that is not there for its condition.
func hidesStatement(s *ast.IfStmt) bool {
	if s.Init == nil {
		return false
	}
	assignment, ok := s.Init.(*ast.AssignStmt)
	if !ok || assignment.Tok != token.DEFINE && assignment.Tok != token.ASSIGN {
		return true
	}
	inCondition := map[string]bool{}
	for node := range ast.Preorder(s.Cond) {
		if e, ok := node.(ast.Expr); ok {
			inCondition[types.ExprString(e)] = true
		}
	}
	tested, untested := false, false
	for _, target := range assignment.Lhs {
		name := types.ExprString(target)
		tested, untested = tested || inCondition[name], untested || !inCondition[name] && name != "_"
	}
	return !tested || untested && assignment.Tok == token.ASSIGN
}

func hiddenStatements(t *testing.T, name string, source any) (found []token.Position) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, name, source, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		if s, ok := node.(*ast.IfStmt); ok && hidesStatement(s) && !ast.IsGenerated(file) {
			found = append(found, files.Position(s.Pos()))
		}
	}
	return found
}

func TestNoStatementHidesInAnIf(t *testing.T) {
	for start, hides := range map[string]bool{
		"x, err := f(); err != nil": false, "_, err = f(); err != nil": false, "a.b = f(); a.b > 0": false,
		"x, err = f(); err != nil": true, "report(); err != nil": true, "x := f(); unrelated": true, "n++; n > 0": true,
	} {
		if found := hiddenStatements(t, "", "package p; func _() { if "+start+" {} }"); (found != nil) != hides {
			t.Errorf("if %s: found %v", start, found)
		}
	}
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "node_modules" || len(path) > 1 && path[0] == '.'):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go"):
			for _, at := range hiddenStatements(t, path, nil) {
				t.Errorf("%v: give the statement in this if a line of its own", at)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
