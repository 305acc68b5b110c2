//go:build linux

package containers

import "testing"

func TestAFailureInAContainerIsTheClientsExitStatus(t *testing.T) {
	w := engineWorld(t)
	const fail = " sh -c 'exit 7'"
	w.Write("Dockerfile", "FROM "+baseImage+"\nRUN exit 7\n")
	w.Write("compose.yaml", "services: {suite: {image: "+baseImage+", network_mode: none, command: "+fail+"}}")
	shell := w.StartShell(withEngine)
	shell.Do("docker run -dq --name idle --network none " + baseImage + " sleep 600").Succeeds()
	for _, command := range []string{
		dockerRun + baseImage + fail, dockerRun + "--network none " + baseImage + fail, "docker run --network none " + baseImage + fail,
		"echo exit 7 | " + dockerRun + "-i --network none " + baseImage,
		"podman run --rm --network none " + baseImage + fail, "docker exec idle" + fail, "podman exec idle" + fail,
		"docker-compose run --rm suite", "docker-compose up --exit-code-from suite",
	} {
		shell.Do(command).Exits(7)
	}
	shell.Do("(for i in 0 1 2 3; do (" + dockerRun + "--network none " + baseImage + ` sh -c "exit $i"; echo $i$?) & done; wait) | sort | xargs`).Prints("00 11 22 33")
	shell.Do(dockerRun + "--network none " + baseImage + " absent").Fails()
	for _, command := range []string{"docker build .", "podman build ."} {
		shell.Do(command).Fails().Says("exit status 7")
	}
}

func TestWorkThatIsCutShortWithTheEngineFails(t *testing.T) {
	w := engineWorld(t)
	w.Write("hidden", "")
	w.Policy(allowRegistry + `filesystem { hide = ["hidden"] }`)
	// If the engine dies before it has answered a start, podman's client asks the next engine, so work can begin twice.
	const options, work = `--network none -v "$PWD:/w" -w /w ` + baseImage, ` sh -c 'test ! -e $0.began && touch $0.began && sleep 600' `
	shell := w.StartShell(withEngine)
	shell.Do("docker run -dq --name idle " + options + " sleep 600").Succeeds()
	shell.Do("docker run -q --name done " + options + " true").Succeeds()
	for name, command := range map[string]string{
		"a": dockerRun + options, "b": "docker run " + options, "c": "docker exec idle", "d": "podman exec idle", "e": "podman run " + options,
	} {
		shell.Do("(" + command + work + name + "; echo " + name + "=$? >>statuses) </dev/null >/dev/null 2>&1 & until [ -e " + name + ".began ]; do sleep 0.01; done")
	}
	w.Outside("touch new; mv new hidden").Succeeds()
	shell.Do("wait; cat statuses").Says("a=", "b=", "c=", "d=", "e=").Omits("=0")
	shell.Do("docker wait idle").Fails().Says("killed along with its engine")
	shell.Do("docker wait done").Prints("0")
}
