# Claude Code, with ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or a log-in.
# Facts: https://code.claude.com/docs/en/network-config

use = ["anthropic-api"]

# The token that `claude setup-token` prints: a subscription that stays outside.
credential "subscription" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["GET", "POST"]
  paths = [
    "/v1/messages", "/v1/messages/count_tokens", "/v1/models/**", "/api/oauth/profile", "/api/oauth/usage",
    "/api/oauth/validate", "/api/oauth/org",
    "/api/claude_code/settings", "/api/claude_code/policy_limits", "/api/claude_code_penguin_mode", "/api/claude_cli/bootstrap",
  ]
  env      = "CLAUDE_CODE_OAUTH_TOKEN"
  secret   = env("CLAUDE_CODE_OAUTH_TOKEN")
  optional = true

  placeholder = "sk-ant-oat01-{alnum:95}"
}

allow "account" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["GET", "HEAD"]
  paths = [
    "/api/hello", "/api/web/domain_info", "/api/claude_code/**", "/api/claude_code_*", "/api/claude_cli/*", "/api/claude_cli_profile",
    "/api/oauth/profile", "/api/oauth/usage", "/api/oauth/account/settings", "/api/oauth/claude_cli/roles",
    "/api/organization/claude_code_first_token_date",
  ]
}

# With forceLoginOrgUUID, Claude Code asks which organization a token belongs to.
allow "organization" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["POST"]
  paths   = ["/api/oauth/validate", "/api/oauth/org"]
}

# The public directory of plugins and MCP servers, for /plugin and /mcp.
allow "directory" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["GET"]
  paths   = ["/api/directory/**"]
}

# The rest of this host is Claude Code's own releases.
allow "catalogs" {
  hosts   = ["downloads.claude.ai:443"]
  methods = ["GET"]
  paths   = ["/model-catalog/**", "/claude-code-releases/plugins/**"]
}

# This one bucket is Anthropic's.
allow "plugin-details" {
  hosts   = ["storage.googleapis.com:443"]
  methods = ["GET"]
  paths   = ["/claude-code-dist-86c565f3-f756-42ad-8dfa-d59b1c096819/plugin-stats/*"]
}

allow "release-notes" {
  hosts   = ["raw.githubusercontent.com:443"]
  methods = ["GET"]
  paths   = ["/anthropics/claude-code/refs/heads/main/CHANGELOG.md"]
}

allow "login" {
  hosts   = ["platform.claude.com:443"]
  methods = ["GET", "POST"]
  paths   = ["/v1/oauth/hello", "/v1/oauth/token", "/v1/oauth/token/revoke"]
}

# A Console log-in ends by trading its token for a key.
allow "console-login" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["POST"]
  paths   = ["/api/oauth/claude_cli/create_api_key"]
}

credential "login" {
  hosts   = ["platform.claude.com", "api.anthropic.com"]
  methods = ["GET", "HEAD", "POST"]
  paths = [
    "/v1/oauth/token", "/v1/oauth/token/revoke", "/api/oauth/claude_cli/create_api_key",
    "/v1/messages", "/v1/messages/count_tokens", "/v1/models/**",
    "/api/hello", "/api/web/domain_info", "/api/claude_code/**", "/api/claude_code_*", "/api/claude_cli/*", "/api/claude_cli_profile",
    "/api/oauth/profile", "/api/oauth/usage", "/api/oauth/account/settings", "/api/oauth/claude_cli/roles",
    "/api/organization/claude_code_first_token_date", "/api/oauth/validate", "/api/oauth/org",
  ]
  inject_only     = true
  foreign_headers = ["X-Api-Key"]

  capture {
    token_url  = "https://platform.claude.com/v1/oauth/token"
    revoke_url = "https://platform.claude.com/v1/oauth/token/revoke"
    key_urls   = ["https://api.anthropic.com/api/oauth/claude_cli/create_api_key"]
    fields     = ["raw_key"]

    authorize_urls = ["https://claude.com/cai/oauth/authorize", "https://claude.ai/oauth/authorize", "https://platform.claude.com/oauth/authorize"]
    callback_ports = ["32768-60999"] # whichever the kernel gives it
  }
}

# The variables below turn most of this off, unless a settings file turns it on again.
quiet "telemetry" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["POST"]
  paths   = ["/api/event_logging/**", "/api/claude_code/metrics", "/api/eval/*", "/api/eval-authed/*"]
}

quiet "error-reports" {
  hosts = ["http-intake.logs.us5.datadoghq.com:443", "browser-intake-us5-datadoghq.com:443"]
}

# Claude Code asks these at its start, only to choose which offers to show.
quiet "offers" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["GET"]
  paths = [
    "/api/oauth/organizations/*/referral/eligibility", "/api/oauth/organizations/*/overage_credit_grant",
    "/api/oauth/organizations/*/sync/github/auth",
  ]
}

# settings.json and ~/.claude.json can hold keys, and are not granted.
filesystem {
  read = [
    "~/.claude/CLAUDE.md", "~/.claude/rules", "~/.claude/skills", "~/.claude/commands", "~/.claude/agents",
    "~/.claude/output-styles", "~/.claude/keybindings.json",
    "~/.agents/skills", # skills are often links to here
  ]
}

environment {
  pass = [
    # This one also turns off /usage, /fast and other commands, so it is left to the user.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    # These choose Bedrock or Vertex AI, which postern lend aws and postern lend google give access to.
    "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION", "VERTEX_REGION_*",
    "ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_*_MODEL", "ANTHROPIC_SMALL_FAST_MODEL",
  ]

  set = {
    DISABLE_AUTOUPDATER     = "1"
    DISABLE_ERROR_REPORTING = "1"
    DISABLE_TELEMETRY       = "1"

    # These publish pages at claude.ai, and reach the account's connectors.
    CLAUDE_CODE_DISABLE_ARTIFACT = "1"
    ENABLE_CLAUDEAI_MCP_SERVERS  = "false"
  }
}
