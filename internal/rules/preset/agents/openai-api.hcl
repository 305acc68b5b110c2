# OpenAI's models, with OPENAI_API_KEY.
# Facts: https://platform.openai.com/docs/api-reference

# Files, batches and the administration of keys are left out.
allow "models" {
  hosts   = ["api.openai.com:443"]
  methods = ["GET", "POST"]
  paths   = ["/v1/responses", "/v1/responses/compact", "/v1/chat/completions", "/v1/models/**"]

  websocket = true # for the Responses API
}

credential "key" {
  hosts    = ["api.openai.com:443"]
  methods  = ["GET", "POST"]
  paths    = ["/v1/responses", "/v1/responses/compact", "/v1/chat/completions", "/v1/models/**"]

  websocket = true # for the Responses API

  env      = "OPENAI_API_KEY"
  secret   = env("OPENAI_API_KEY")
  foreign  = "replace" # an agent may have saved the placeholder of another run
  optional = true

  placeholder = "sk-proj-{alnum:48}"
}
