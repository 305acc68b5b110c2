# Install Ruby gems from RubyGems.org.
# Facts: https://guides.rubygems.org/rubygems-org-compact-index-api and https://guides.rubygems.org/rubygems-org-api

# The paths leave out the account's API, where a GET can fetch a key.
allow "install" {
  hosts   = ["rubygems.org", "index.rubygems.org"]
  methods = ["GET", "HEAD"]
  paths = [
    "/", "/versions", "/names", "/info/*", "/gems/*", "/quick/**", "/*specs.4.8.gz",
    "/api/v1/dependencies", "/api/v1/gems/*", "/api/v1/versions/**", "/api/v1/search.*", "/api/v2/rubygems/**",
  ]
}
