# A project's postern.hcl for an agent that calls a model, installs packages,
# reads documentation and can read, but not change, an issue tracker.
version = 1

use = ["github", "pypi"]

credential "model" {
  hosts  = ["api.model.example"]
  paths  = ["/v1/**"]
  env    = "MODEL_API_KEY"
  secret = env("MODEL_API_KEY")
  header = "X-Api-Key"
}

credential "tracker" {
  hosts   = ["api.tracker.example"]
  methods = ["GET", "HEAD"]
  env     = "TRACKER_TOKEN"
  secret  = env("TRACKER_TOKEN")
}

allow "docs" {
  hosts      = [".docs.example"]
  hosts_file = "vendors.txt"
}

deny "telemetry" {
  hosts  = ["metrics.docs.example"]
  reason = "Usage data stays in the company."
}

filesystem {
  hide    = ["/private/"]
  protect = ["deploy/", "/.git/hooks/"]
}

environment {
  pass = ["CI", "NODE_*"]
}

test "the tracker is read-only" {
  request = "POST https://api.tracker.example/issues"
  expect  = "deny"
}

test "vendors are reachable" {
  request = "https://sdk.vendor.example/latest"
  expect  = "allow"
}

test "the agent can't push" {
  request = "POST https://github.com/acme/app.git/git-receive-pack"
  expect  = "deny"
}
