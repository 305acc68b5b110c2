# For the gateway's policy: jobs on one repository's main branch get the tracker's key.
client "actions" {
  oidc {
    issuer   = "https://token.actions.githubusercontent.com"
    audience = "postern"
    # The form of sub differs from one repository to another, and these claims don't.
    # A name can pass to someone else, and an id can't.
    # To see the ids: gh api repos/OWNER/REPO --jq '.id, .owner.id'
    claims = {
      repository_id       = "123456789"
      repository_owner_id = "987654"
      ref                 = "refs/heads/main"
      # Other events have that ref too, such as pull_request_target, which a stranger can start.
      event_name = "workflow_dispatch"
    }
  }

  credential "tracker" {
    hosts  = ["api.tracker.example"]
    paths  = ["/v1/**"]
    secret = env("TRACKER_TOKEN")
  }
}
