package fspath

import (
	"errors"
	"os"
	"reflect"
	"testing"
)

// Every path of up to three names gets the same answer from the kernel's single look-up as from the walk.
func TestResolveAgreesWithTheWalk(t *testing.T) {
	root, err := Real(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{root, root + "/dir"} {
		if err := errors.Join(os.Mkdir(dir+"/dir", 0o700), os.Mkdir(dir+"/closed", 0), os.WriteFile(dir+"/file", nil, 0),
			os.Symlink("dir", dir+"/link"), os.Symlink("missing", dir+"/dangling"), os.Symlink("loop", dir+"/loop")); err != nil {
			t.Fatal(err)
		}
	}
	names, direct := []string{"dir", "closed", "file", "link", "dangling", "loop", "missing", "..", ".", ""}, 0
	var check func(path string, depth int)
	check = func(path string, depth int) {
		got, err := Resolve(path)
		if want, wantErr := resolveByName(path); !reflect.DeepEqual(got, want) || (err == nil) != (wantErr == nil) {
			t.Errorf("%s: got %+v, %v; want %+v, %v", path, got, err, want, wantErr)
		}
		if _, ok := resolveDirect(path); ok {
			direct++
		}
		for i := 0; i < len(names) && depth > 0; i++ {
			check(path+"/"+names[i], depth-1)
		}
	}
	if check(root, 3); direct == 0 {
		t.Error("no path was resolved in a single look-up")
	}
}
