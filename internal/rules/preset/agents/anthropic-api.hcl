# Anthropic's models, with ANTHROPIC_API_KEY.
# Facts: https://code.claude.com/docs/en/network-config

# Files, batches and the administration of keys are left out.
allow "models" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["GET", "POST"]
  paths   = ["/v1/messages", "/v1/messages/count_tokens", "/v1/models/**"]
}

credential "key" {
  hosts   = ["api.anthropic.com:443"]
  methods = ["GET", "POST"]
  paths = [
    "/v1/messages", "/v1/messages/count_tokens", "/v1/models/**",
    # Claude Code asks what the key's organization lets it do.
    "/api/claude_code/settings", "/api/claude_code/policy_limits", "/api/claude_code_penguin_mode", "/api/claude_cli/bootstrap",
  ]
  env      = "ANTHROPIC_API_KEY"
  secret   = env("ANTHROPIC_API_KEY")
  header   = "X-Api-Key"
  optional = true

  # Claude Code remembers a key by its last 20 characters.
  placeholder = "sk-ant-api03-{alnum:75}-postern-placeholder"
}
