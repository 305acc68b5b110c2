# opencode, with OPENCODE_API_KEY, the key of a model's vendor, or a ChatGPT log-in.
# Facts: https://opencode.ai/docs/providers and https://opencode.ai/docs/cli

use = ["anthropic-api", "chatgpt", "gemini-api", "openai-api", "openrouter-api"]

allow "catalog" {
  hosts   = ["models.opencode.ai:443", "models.dev:443"]
  methods = ["GET"]
  paths   = ["/api.json"]
}

# The rest of this host publishes shared sessions.
allow "zen" {
  hosts   = ["opencode.ai:443"]
  methods = ["GET", "POST"]
  paths   = ["/zen/**", "/inference/**"]
}

credential "key" {
  hosts           = ["opencode.ai:443"]
  methods         = ["GET", "POST"]
  paths           = ["/zen/**", "/inference/**"]
  env             = "OPENCODE_API_KEY"
  secret          = env("OPENCODE_API_KEY")
  foreign         = "replace"
  foreign_headers = ["X-Api-Key", "X-Goog-Api-Key"]
  optional        = true
}

# opencode.json and auth.json can hold keys, and stay out.
filesystem {
  read = [
    "~/.config/opencode/AGENTS.md", "~/.config/opencode/agents", "~/.config/opencode/commands", "~/.config/opencode/skills",
    "~/.agents/skills",
  ]
}

environment {
  set = {
    OPENCODE_DISABLE_AUTOUPDATE   = "true"
    OPENCODE_DISABLE_LSP_DOWNLOAD = "true"
  }
}
