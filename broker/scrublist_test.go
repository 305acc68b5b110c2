package broker

import (
	"fmt"
	"testing"

	"github.com/postern/postern/internal/secret"
)

func TestAHeldSecretOutlastsAnyNumberOfOthers(t *testing.T) {
	const token = "made-up-token-in-a-long-reply"
	list, c, n := &New(Config{}).scrubList, new(credential), 0
	listedAfterOthers := func() bool {
		for range 2 * maxRecent {
			n++
			list.add(c, secret.NewValue(fmt.Sprint("made-up-other-token-", n)), "placeholder")
		}
		return list.current().String(token) != token
	}
	release := list.hold(c, secret.NewValue(token), "placeholder")
	if !listedAfterOthers() {
		t.Error("it was forgotten while it was held")
	}
	if release(); listedAfterOthers() || len(list.held) > 0 {
		t.Error("it is still listed after its release")
	}
}
