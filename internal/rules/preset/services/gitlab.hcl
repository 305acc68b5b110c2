# Clone, fetch, read the REST API and download releases from GitLab.com.
# Facts: https://docs.gitlab.com/user/gitlab_com/#hostname-list

allow "read" {
  hosts   = ["gitlab.com"]
  methods = ["GET", "HEAD"]
}

# These lie behind a redirect to shared storage. A release's links are left out:
# they lead wherever a project's owner likes.
allow "downloads" {
  hosts   = ["gitlab.com"]
  methods = ["GET", "HEAD"]
  paths = [
    # With ** for the groups, a release's link could be named to match.
    "/*/*.git/gitlab-lfs/objects/*", "/*/*/*.git/gitlab-lfs/objects/*",
    "/*/*/*/*.git/gitlab-lfs/objects/*", "/*/*/*/*/*.git/gitlab-lfs/objects/*",
    "/api/v4/projects/*/packages/generic/**",
    "/api/v4/projects/*/jobs/*/artifacts/**", "/api/v4/projects/*/jobs/artifacts/**",
  ]
  encoded_slash    = "literal"
  follow_redirects = true
}

# A fetch is a POST. Groups nest, so ".git" is what tells these paths from the API's.
allow "fetch" {
  hosts   = ["gitlab.com"]
  methods = ["POST"]
  paths   = ["/*/**/*.git/git-upload-pack", "/*/**/*.git/info/lfs/objects/batch"]
}
