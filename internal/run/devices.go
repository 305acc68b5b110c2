package run

import (
	"os"
	"slices"

	"github.com/postern/postern/internal/rules/describe"
)

// addDevices gives the sandbox the policy's devices, and says why a GPU won't work.
func (r *runner) addDevices() error {
	devices := r.settings.Filesystem.Devices
	if len(devices) > 0 && r.opts.Posture == Landlock {
		return landlockError(describe.Where(r.Initial, "filesystem.devices", devices)[0], "grant "+devices[0],
			"it refuses the ioctl requests that a device needs", "take it out of devices")
	}
	r.layout.Devices = devices
	note := func(text string) { r.plan.Notes = append(r.plan.Notes, text) }
	if len(devices) == 0 && slices.Contains(r.settings.Presets, "gpu") {
		note("the gpu preset grants no device here, so the command has no GPU")
	}
	if slices.Contains(devices, "/dev/nvidiactl") {
		// The driver's library makes this node on first use, with a setuid program that has no power inside.
		if _, err := os.Stat("/dev/nvidia-uvm"); err != nil {
			note("CUDA needs /dev/nvidia-uvm, which can't be made inside\n  to make it, before the next run: nvidia-modprobe -u -c 0")
		}
		if os.Geteuid() == 0 {
			note("recent versions of CUDA write to /proc as they start, which root can't do inside\n  if CUDA fails with error 304, run postern as another user")
		}
	}
	return nil
}
