# Cursor's CLI, with CURSOR_API_KEY or a log-in.
# Facts: https://cursor.com/docs/enterprise/network-configuration and https://cursor.com/docs/cli/reference/authentication

# Cursor doesn't publish its paths, so these hosts are allowed whole.
allow "api" {
  hosts = ["api2.cursor.sh:443", ".api5.cursor.sh:443"]
}

# The CLI trades the key for a short-lived token, which is kept like that of a log-in.
credential "key" {
  hosts    = ["api2.cursor.sh:443"]
  methods  = ["POST"]
  paths    = ["/auth/exchange_user_api_key"]
  env      = "CURSOR_API_KEY"
  secret   = env("CURSOR_API_KEY")
  optional = true
}

credential "login" {
  hosts       = ["api2.cursor.sh", ".api5.cursor.sh:443"]
  inject_only = true

  capture {
    token_url = "https://api2.cursor.sh/auth/exchange_user_api_key"
    poll_url  = "https://api2.cursor.sh/auth/poll"
    shared    = false
  }
}

# cli-config.json and mcp.json can hold keys, and are not granted.
filesystem {
  read = [
    "~/.cursor/commands", "~/.cursor/skills", "~/.agents/skills",
    "~/.local/share/cursor-agent/versions", # where its installer puts it
  ]
}
