# Aider, with the key of Anthropic, OpenAI, Gemini or OpenRouter.
# Facts: https://aider.chat/docs/config/api-keys.html and https://aider.chat/docs/config/options.html

use = ["anthropic-api", "gemini-api", "openai-api", "openrouter-api"]

# An OpenRouter log-in ends by trading its code for a key.
allow "login" {
  hosts   = ["openrouter.ai:443"]
  methods = ["POST"]
  paths   = ["/api/v1/auth/keys"]
}

credential "login" {
  hosts   = ["openrouter.ai"]
  methods = ["GET", "POST"]
  paths = [
    "/api/v1/auth/keys", "/api/v1/chat/completions", "/api/v1/responses", "/api/v1/messages", "/api/v1/embeddings",
    "/api/v1/embeddings/models", "/api/v1/models/**", "/api/v1/generation", "/api/v1/key", "/api/v1/auth/key",
  ]
  inject_only = true
  foreign     = "replace" # as for the key

  capture {
    token_url = "https://openrouter.ai/api/v1/auth/keys"
    fields    = ["key"]
    shared    = false
  }
}

allow "model-prices" {
  hosts   = ["raw.githubusercontent.com:443"]
  methods = ["GET"]
  paths   = ["/BerriAI/litellm/main/model_prices_and_context_window.json"]
}

# .aider.conf.yml, .aider.model.settings.yml and .env can hold keys, and are not granted.
filesystem {
  read = ["~/.aider.model.metadata.json"]
}

environment {
  set = {
    AIDER_ANALYTICS          = "false"
    AIDER_CHECK_UPDATE       = "false"
    AIDER_SHOW_RELEASE_NOTES = "false"
  }
}
